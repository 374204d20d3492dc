//! One run of every program, in turns.
//!
//! Programs with one thread share one core, since each core drifts in its own way, and their time is processor time,
//! which leaves out whoever else had that core. Programs with more threads keep all of their cores, and their time is
//! the length of their turns.

use crate::{Habits, Programs, family};
use anyhow::Result;
use nix::errno::Errno;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::Pid;
use std::process::{Child, ExitStatus};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

/// A program must refill its caches after each pause. A shorter turn would be spent on that, and a longer one would
/// let the machine's speed change between two programs' turns.
const SHORTEST_TURN_SECONDS: f64 = 0.02;
const LONGEST_TURN_SECONDS: f64 = 0.2;
/// This many turns in a run average the drift out, so a longer run takes longer turns and not more of them.
const ENOUGH_TURNS: f64 = 200.0;
/// A program may run this share of its time after the others have ended.
const MAX_SHARE_ALONE: f64 = 0.05;

/// Where the programs run, and how long each one's turn is.
pub struct Pace {
    /// The core that they share, if each has one thread.
    core: Option<usize>,
    shortest_turn_seconds: f64,
    /// Each program's expected time over the fastest one's. Turns in this proportion make them all end together.
    lengths: Vec<f64>,
}

impl Pace {
    pub fn of(habits: &[Habits]) -> Result<Self> {
        let core = if habits.iter().any(Habits::is_parallel) { None } else { Some(sched_getcpu()?) };
        let fastest = habits.iter().map(Habits::seconds).fold(f64::INFINITY, f64::min);
        let shortest_turn_seconds = (fastest / ENOUGH_TURNS).clamp(SHORTEST_TURN_SECONDS, LONGEST_TURN_SECONDS);
        Ok(Self { core, shortest_turn_seconds, lengths: vec![1.0; habits.len()] })
    }

    /// Whether programs that took these times have ended together.
    pub fn suits(&self, seconds: &[f64]) -> bool {
        let turns = || seconds.iter().zip(&self.lengths).map(|(time, length)| time / length);
        turns().fold(f64::INFINITY, f64::min) >= (1.0 - MAX_SHARE_ALONE) * turns().fold(0.0, f64::max)
    }

    pub fn adapt(&mut self, seconds: &[f64]) {
        let fastest = seconds.iter().copied().fold(f64::INFINITY, f64::min);
        self.lengths = seconds.iter().map(|time| time / fastest).collect();
    }

    fn turn(&self, program: usize) -> Duration {
        Duration::from_secs_f64(self.shortest_turn_seconds * self.lengths[program])
    }
}

/// Returns each program's seconds, by its number. They take their turns in `order`.
pub fn run(programs: &mut impl Programs, order: &[usize], pace: &Pace) -> Result<Vec<f64>> {
    programs.begin_round()?;
    let seconds = take_turns(programs, order, pace);
    programs.end_round()?;
    seconds
}

fn take_turns(programs: &mut impl Programs, order: &[usize], pace: &Pace) -> Result<Vec<f64>> {
    let mut runs: Vec<Option<Run>> = order.iter().map(|_| None).collect();
    let mut seconds = vec![0.0; order.len()];
    let mut unfinished = std::collections::VecDeque::from(order.to_vec());
    while let Some(program) = unfinished.pop_front() {
        programs.begin_turn(program)?;
        let started = Instant::now();
        let run = match &mut runs[program] {
            Some(run) => run,
            none => none.insert(Run::of(on_core(pace.core, || programs.start(program))?)),
        };
        let has_ended = run.take_turn(pace.turn(program));
        seconds[program] += started.elapsed().as_secs_f64();
        if !has_ended {
            unfinished.push_back(program);
            continue;
        }
        let (status, processor_seconds) = run.collect()?;
        programs.conclude(program, status)?;
        if pace.core.is_some() {
            seconds[program] = processor_seconds;
        }
    }
    Ok(seconds)
}

/// A process keeps the cores of the thread that starts it.
fn on_core(core: Option<usize>, start: impl FnOnce() -> Result<Child>) -> Result<Child> {
    let Some(core) = core else { return start() };
    let this_thread = Pid::from_raw(0);
    let allowed = sched_getaffinity(this_thread)?;
    let mut only = CpuSet::new();
    only.set(core)?;
    sched_setaffinity(this_thread, &only)?;
    let child = start();
    sched_setaffinity(this_thread, &allowed)?;
    child
}

/// A program that has been started. Dropping it kills what is left of it.
struct Run {
    parent: Child,
    stopped: Vec<Pid>,
    /// Its sender is dropped when the parent has ended.
    ended: Receiver<()>,
    is_collected: bool,
}

impl Run {
    fn of(parent: Child) -> Self {
        let (running, ended) = channel();
        let id = Pid::from_raw(parent.id() as i32);
        std::thread::spawn(move || {
            while waitid(Id::Pid(id), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT) == Err(Errno::EINTR) {}
            drop(running);
        });
        Self { parent, stopped: Vec::new(), ended, is_collected: false }
    }

    fn id(&self) -> Pid {
        Pid::from_raw(self.parent.id() as i32)
    }

    /// Returns whether the program has ended. If it has not, it is stopped.
    fn take_turn(&mut self, length: Duration) -> bool {
        family::resume(&self.stopped);
        let has_ended = self.ended.recv_timeout(length) != Err(RecvTimeoutError::Timeout);
        self.stopped = family::stop(self.id());
        has_ended
    }

    /// The kernel adds a child's processor time, with that of its descendants, to our account when we collect it.
    fn collect(&mut self) -> Result<(ExitStatus, f64)> {
        let before = seconds_of_children()?;
        let status = self.parent.wait()?;
        self.is_collected = true;
        Ok((status, seconds_of_children()? - before))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        if !self.is_collected {
            family::end(self.id());
            let _ = self.parent.kill();
            let _ = self.parent.wait();
        }
    }
}

fn seconds_of_children() -> Result<f64> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
}
