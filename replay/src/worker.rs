//! The life of a worker: it restores one invocation, verifies it, and then answers its parent's requests.

use crate::parent::{self, Mode, end_with};
use crate::replay::Replay;
use crate::space::{Space, huge_pages};
use crate::steps::Steps;
use crate::team::{BindingSettings, ReplayTeam};
use crate::variant::{Bench, SliceBench};
use crate::warm::Warmer;
use crate::watch::Watcher;
use crate::{arch, blanking, options, own_file, symbols, traps};
use anyhow::{Context, Result, ensure};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::Record;
use cere_machine::Stopwatch;
use cere_process::{heap, sys};
use cere_replay_protocol::{Fault, Finding, Order, Reply, Request, Threads, Timing, Turn};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

/// How often a worker starts again because its own libraries lie where the application's memory belongs.
const PLACEMENT_ATTEMPTS: u64 = 12;
const STACK_BYTES: u64 = 1 << 20;
/// The reply to a request that asks for no times.
const DONE: Reply = Reply::Times(Vec::new());

/// What a worker's command line asks of it.
pub struct Job {
    /// The codelet's member to replay.
    pub position: usize,
    /// How often this worker has started again.
    pub attempt: u64,
    /// A call is stopped after ten times this many seconds.
    pub timeout: u32,
    /// The codelet that holds the member.
    pub dumps: PathBuf,
    pub is_marked: bool,
    pub binding: BindingSettings,
}

struct Worker {
    job: Job,
    mode: Mode,
    watcher: Option<Watcher>,
    /// The variables that this process was started with. It needs them if it has to start again.
    environment: Vec<(OsString, OsString)>,
}

/// Turns this process into a worker.
pub fn run(job: Job) -> ! {
    extern "C" fn on_new_stack(mut worker: Box<Worker>) -> ! {
        if let Err(error) = worker.work() {
            end_with(Fault::Failed(format!("{error:#}")));
        }
        sys::exit(0)
    }

    // The application's stack may belong exactly where ours is. So ours will be unmapped, and the environment with it.
    own_file::read_cache_setting();
    huge_pages::read_setting();
    let _ = nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL);
    let environment = std::env::vars_os().collect();
    let watcher = Watcher::from_environment();
    if watcher.is_none() {
        // SAFETY: This process has one thread, and holds no reference into the environment.
        unsafe { libc::clearenv() };
    }

    let mode = if job.is_marked {
        Mode::Marked
    } else if watcher.is_some() {
        Mode::Watched
    } else {
        Mode::Serving
    };
    parent::set_mode(mode);
    // The captured OpenMP runtime runs on this stack too, so the answers to its system calls may be written here.
    match heap::pages(STACK_BYTES) {
        Ok(stack) => arch::continue_on(stack, on_new_stack, Box::new(Worker { job, mode, watcher, environment })),
        Err(errno) => end_with(Fault::Failed(format!("out of memory: {errno}"))),
    }
}

impl Worker {
    fn work(&mut self) -> Result<()> {
        let stopwatch = Stopwatch::start();
        let codelet = Codelet::open(&self.job.dumps).map_err(own_file::unreadable)?;
        // Signal handlers refer to the dump until the process ends.
        let codelet: &'static Codelet = Box::leak(Box::new(codelet));
        let dump = &codelet.index.members.get(self.job.position).context("no such member")?.dump;
        let Some(space) = Space::restore(codelet, dump)? else { return self.start_elsewhere() };
        let mut replay = self.enter_sandbox(codelet, dump, space, &stopwatch)?;

        if self.mode == Mode::Marked {
            return replay.make_marked_call(self.job.timeout);
        }
        replay.make_first_calls()?;
        match &self.watcher {
            Some(watcher) => watcher.watch_and_exit(&mut replay, &codelet.index.region),
            None => serve_requests(&mut replay, codelet),
        }
    }

    /// Does all that needs files or the kernel's help, and then shuts the process in.
    fn enter_sandbox(
        &mut self,
        codelet: &Codelet,
        dump: &'static Dump,
        mut space: Space,
        stopwatch: &Stopwatch,
    ) -> Result<Replay> {
        let memory = space.memory();
        let is_exported = !own_file::extras().objects.is_empty();
        if is_exported || self.watcher.is_some() {
            let objects = symbols::map_from_files(&dump.snapshot, memory);
            if let Some(watcher) = &mut self.watcher {
                watcher.prepare(&objects, memory)?;
            }
        }
        arch::allow_optional_registers();
        let team = ReplayTeam::new(codelet, dump, &mut space, &self.job.binding)?;
        // The time-stamp counter is the only clock that is sure to work in the sandbox.
        let cycles_per_second = stopwatch.ticks_per_second() as f64;
        let warmer = Warmer::new(dump, memory, dump.snapshot.working_set.clone());
        traps::install(dump, &space, Duration::from_secs(10 * u64::from(self.job.timeout)), self.mode)?;

        let mut replay = Replay::new(dump, space, team, warmer, cycles_per_second);
        replay.steps = dump.slice.as_ref().map(|slice| Steps::install(slice, memory)).transpose()?;
        replay.is_debugged = self.watcher.as_ref().is_some_and(Watcher::is_debugger);
        Ok(replay)
    }

    /// Becomes a new process, whose libraries lie at other addresses. It returns only if that fails.
    fn start_elsewhere(&self) -> Result<()> {
        let job = &self.job;
        ensure!(
            job.attempt != PLACEMENT_ATTEMPTS,
            "the addresses that the program used are taken in every new process here"
        );
        let attempt = job.attempt + 1;
        // The kernel puts libraries below the stack's limit, so a new limit moves them even where randomisation is off.
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_STACK)?;
        setrlimit(Resource::RLIMIT_STACK, hard_limit.min(attempt << 40), hard_limit)?;

        let mut command = Command::new(own_file::PATH);
        command.envs(self.environment.iter().cloned());
        command.arg(format!("--worker={}", job.position));
        command.arg(format!("--attempt={attempt}"));
        command.arg("--dumps").arg(&job.dumps);
        command.args(options::worker_options(&job.binding, job.timeout));
        if job.is_marked {
            command.arg("--marked");
        }
        Err(command.exec().into())
    }
}

/// Sends `reply`, and waits for the next message. Idle threads are parked meanwhile, since they would spin on the cores
/// that another process is about to be timed on.
fn exchange<T: Record>(replay: &Replay, reply: Reply) -> Option<T> {
    replay.park();
    parent::exchange(&reply)
}

/// Returns when the parent has gone.
fn serve_requests(replay: &mut Replay, codelet: &Codelet) -> Result<()> {
    let mut reply = DONE;
    while let Some(request) = exchange(replay, reply) {
        reply = match request {
            Request::TimeInEach(states, core) => {
                replay.wake(core)?;
                Reply::Times(replay.time(states, None)?)
            }
            Request::Turn(Timing { warmup, repetitions, budget }) => {
                replay.wake(None)?;
                let before = replay.crowding()?;
                let times = replay.time(vec![warmup; repetitions as usize], budget)?;
                let after = replay.crowding()?;
                Reply::Turn(Turn { times, crowding: [before, after].concat() })
            }
            Request::Verify => {
                replay.verify_with_remark(", on a later repetition");
                if let Some(near_miss) = replay.near_miss() {
                    end_with(near_miss);
                }
                DONE
            }
            Request::Threads(Threads { threads, tolerance }) => {
                replay.use_threads(threads, tolerance)?;
                match replay.near_miss() {
                    Some(near_miss) => Reply::Finding(Finding::Rejected(near_miss)),
                    None => Reply::Finding(Finding::Passed(Vec::new())),
                }
            }
            Request::OwnHeaps => {
                replay.use_own_heaps()?;
                DONE
            }
            Request::TryWithout(places) => {
                replay.wake(None)?;
                Reply::Blanked(blanking::try_without(replay, &places)?)
            }
            Request::TryVariants if replay.steps.is_some() => return serve_comparisons(replay),
            Request::TryVariants => return serve_orders(replay, codelet),
        };
    }
    Ok(())
}

/// Tries variants until the parent has gone.
fn serve_orders(replay: &mut Replay, codelet: &Codelet) -> Result<()> {
    replay.discounts_waiting = replay.team.is_none();
    let Some(Order::Setup(setup)) = exchange(replay, DONE) else { return Ok(()) };
    replay.wake(None)?;
    let mut bench = Bench::new(replay, codelet, setup)?;
    let mut finding = Finding::Passed(Vec::new());
    loop {
        let order = exchange(bench.replay, Reply::Finding(finding));
        bench.replay.wake(None)?;
        finding = match order {
            Some(Order::Verify(object)) => bench.admit(object)?,
            Some(Order::Time(sampling)) => bench.time(&sampling)?,
            Some(Order::Count { object, runtime }) => bench.count(object, &runtime)?,
            Some(Order::Setup(_) | Order::Prepare(_) | Order::Check(_) | Order::Compare(_)) | None => return Ok(()),
        };
    }
}

/// Compares units on a slice until the parent has gone.
fn serve_comparisons(replay: &mut Replay) -> Result<()> {
    replay.wake(None)?;
    let mut bench = SliceBench::new(replay)?;
    let mut reply = DONE;
    while let Some(order) = exchange(bench.replay, reply) {
        bench.replay.wake(None)?;
        reply = Reply::Finding(match order {
            Order::Prepare(conditions) => bench.prepare(conditions).map(|()| Finding::Passed(Vec::new()))?,
            Order::Check(check) => bench.check(&check)?,
            Order::Compare(comparison) => bench.compare(&comparison)?,
            Order::Setup(_) | Order::Verify(_) | Order::Time(_) | Order::Count { .. } => break,
        });
    }
    Ok(())
}
