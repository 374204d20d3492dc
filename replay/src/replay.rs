//! Calls, verifies and times a restored region, inside the sandbox.
//!
//! A call may start only from the memory as it was at the region's entry, so every call after the first follows a
//! reset.

use crate::parent::end_with;
use crate::space::Space;
use crate::steps::Steps;
use crate::team::heaps::{self, FreeWatch};
use crate::team::{ReplayTeam, owners};
use crate::warm::Warmer;
use crate::{arch, traps};
use anyhow::{Context, Result};
use cere_dumps_format::Cycles;
use cere_dumps_format::dump::{Dump, Entry};
use cere_dumps_format::replay::Warmup;
use cere_process::arch::clock;
use cere_process::{Addr, SpanSet, sys};
use cere_replay_protocol::Fault;
use std::cell::{Cell, OnceCell};
use std::time::Duration;

/// With another number of threads, a call is taken to hang after this many seconds, plus [`HANG_FACTOR`] times the
/// first call.
const HANG_SECONDS: u64 = 4;
const HANG_FACTOR: f64 = 100.0;
/// New heaps must stop growing within this many calls. A dynamic schedule may make them grow once or twice after the
/// first.
const CALLS_TO_SETTLE: usize = 4;
/// A short call's time depends on how often the core has seen it, and on how many scrubs have come since. After this long of
/// untimed calls it no longer does, so a codelet alone takes the time that it took beside the application.
pub const REHEARSAL: Duration = Duration::from_millis(3);

pub struct Replay {
    pub dump: &'static Dump,
    pub space: Space,
    /// A serial region has no team.
    pub team: Option<ReplayTeam>,
    /// Only a slice has steps.
    pub steps: Option<Steps>,
    /// The time of the call that verified the replay.
    pub first_call: Cycles,
    /// Whether a time leaves out the part in which another process had the core. The application cannot do that, so
    /// times that are compared with its own must not either.
    pub discounts_waiting: bool,
    pub is_debugged: bool,
    /// The first near miss that a verification has found.
    near_miss: OnceCell<Fault>,
    /// Whether the pages next to the dump's are in memory yet. See [`Space::add_neighbouring_pages`].
    has_neighbouring_pages: bool,
    /// The fewest cycles that any call has taken. The first one alone may have been disturbed.
    shortest_call: Cell<u64>,
    /// This is false after a scrub.
    is_rehearsed: bool,
    warmer: Warmer,
    cycles_per_second: f64,
}

/// The time of one call.
pub struct CallTime {
    pub cycles: Cycles,
    /// The part of that in which another process had the core.
    pub waiting: Cycles,
}

/// What the kernel has counted for this process so far.
struct Usage {
    preemptions: u64,
    processor_time: Duration,
}

impl Replay {
    pub fn new(
        dump: &'static Dump,
        space: Space,
        team: Option<ReplayTeam>,
        warmer: Warmer,
        cycles_per_second: f64,
    ) -> Self {
        Self {
            dump,
            space,
            team,
            steps: None,
            first_call: Cycles(0),
            discounts_waiting: false,
            is_debugged: false,
            near_miss: OnceCell::new(),
            has_neighbouring_pages: false,
            shortest_call: Cell::new(u64::MAX),
            is_rehearsed: false,
            warmer,
            cycles_per_second,
        }
    }

    /// Returns the function that calls the application's own code for the region, or that runs the slice.
    pub fn thunk(&self) -> Addr {
        if self.steps.is_some() { arch::slice_thunk() } else { self.dump.snapshot.entry.thunk }
    }

    /// Verifies the restored region, and gets ready to time it.
    pub fn make_first_calls(&mut self) -> Result<()> {
        if let Some(team) = &self.team {
            team.resume()?;
        }
        self.first_call = self.call(self.thunk())?;
        self.verify();
        match &self.dump.team {
            Some(captured) => self.use_threads(captured.threads, None),
            None => self.space.prepare_for_timing(),
        }
    }

    /// Makes and verifies one call between marks. A parallel region gets one thread, since the marks count one thread's
    /// work.
    pub fn make_marked_call(&mut self, timeout_seconds: u32) -> Result<()> {
        if let Some(team) = &mut self.team {
            traps::expect_hangs(HANG_SECONDS + u64::from(timeout_seconds));
            team.ask_for(1)?;
        }
        self.first_call = self.call(arch::between_marks(self.thunk()))?;
        self.verify();
        Ok(())
    }

    /// Parks a team's threads until the next [`Self::wake`].
    pub fn park(&self) {
        if let Some(team) = &self.team {
            team.park();
        }
    }

    /// Wakes a team's threads, and moves to `core` if one is given.
    pub fn wake(&self, core: Option<u32>) -> Result<()> {
        if let Some(team) = &self.team {
            return team.wake(core);
        }
        if let Some(core) = core {
            // A core that this process may not use is no error. Our time is then only less comparable to the
            // application's.
            let _ = sys::move_to_core(core);
        }
        Ok(())
    }

    /// Measures how busy each of a team's cores is. A serial region gets an empty list.
    pub fn crowding(&self) -> Result<Vec<f64>> {
        match &self.team {
            Some(team) => team.crowding(),
            None => Ok(Vec::new()),
        }
    }

    /// Shortens the time limit if `threads` is not the application's number, since the region may then wait for ever.
    fn expect_hangs_with(&self, threads: u32) {
        if self.dump.team.as_ref().is_some_and(|captured| captured.threads != threads) {
            let seconds = HANG_SECONDS + (HANG_FACTOR * self.first_call.float() / self.cycles_per_second) as u64;
            traps::expect_hangs(seconds + u64::from(threads) * seconds / 8);
        }
    }

    /// Forms a team of that size for a parallel region, and verifies a call with it. That call also shows which thread
    /// uses which pages.
    pub fn use_threads(&mut self, threads: u32, tolerance: Option<f64>) -> Result<()> {
        self.reset_whole()?;
        self.expect_hangs_with(threads);
        let memory = self.space.memory();
        let Some(team) = &mut self.team else { return Ok(()) };
        team.user_tolerance = tolerance.unwrap_or(0.0);
        traps::rewind();
        team.form(threads, &self.space)?;

        // Owners are learnt from page faults, and a debugger would stop at each of them.
        let learns_owners = threads > 1 && !self.is_debugged;
        let pages = if learns_owners { team.shared_pages(&self.space) } else { SpanSet::new() };
        let free_watch = team.borrows_heaps().then(|| FreeWatch::start(self.dump, memory));
        let (called, first_uses) = owners::learn(memory, &pages, || self.call(self.thunk()));
        drop(free_watch);
        called?;
        self.verify();

        if let Some(team) = &mut self.team {
            team.share_out(&first_uses);
        }
        self.space.prepare_for_timing()
    }

    /// Gives each thread a heap of its own. The team must be the application's, because its call then shows which words
    /// of the captured result were the allocator's.
    pub fn use_own_heaps(&mut self) -> Result<()> {
        self.reset_whole()?;
        let team = self.team.as_mut().context("the region has no threads")?;
        traps::serve_own_heaps();
        traps::rewind();
        team.use_own_heaps(&mut self.space)?;
        self.call(self.thunk())?;
        if let Some(team) = &mut self.team {
            team.expect_only_what_changed(&self.space);
        }
        self.verify();

        for _ in 0..CALLS_TO_SETTLE {
            let before = heaps::extent();
            self.reset_whole()?;
            self.call(self.thunk())?;
            if heaps::extent() <= before {
                return Ok(());
            }
        }
        end_with(Fault::Wrong("takes more memory in every call".into()))
    }

    /// Returns the number of threads that the next call gets.
    pub fn threads(&self) -> u32 {
        self.team.as_ref().map_or(1, ReplayTeam::threads)
    }

    /// Runs `calls` with one thread, and then goes back to the present number.
    pub fn with_one_thread<T>(&mut self, calls: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let threads = self.threads();
        if threads <= 1 {
            return calls(self);
        }
        self.ask_for(1)?;
        let result = calls(self);
        self.ask_for(threads)?;
        result
    }

    fn ask_for(&mut self, threads: u32) -> Result<()> {
        match &mut self.team {
            Some(team) => team.ask_for(threads),
            None => Ok(()),
        }
    }

    /// Goes back to the state at entry, after code that may have written anywhere.
    pub fn reset_whole(&self) -> Result<()> {
        if let Some(team) = &self.team {
            team.reset();
        }
        self.space.reset_whole()
    }

    /// Goes back to the state at entry, after code that writes only what the application's does.
    fn reset(&self) -> Result<()> {
        if let Some(team) = &self.team {
            team.reset();
        }
        self.space.reset()
    }

    /// Calls `thunk` in the region's place, and returns its time. The memory must just have been restored or reset.
    pub fn call(&self, thunk: Addr) -> Result<Cycles> {
        self.enter(&Entry { thunk, ..self.dump.snapshot.entry })
    }

    /// Does the same, and tells the waiting apart. A team's threads also wait for each other, so it has none that can be told.
    pub fn call_and_count_waiting(&self, thunk: Addr) -> Result<CallTime> {
        self.enter_and_count(&Entry { thunk, ..self.dump.snapshot.entry }, self.team.is_none())
    }

    fn enter(&self, entry: &Entry) -> Result<Cycles> {
        let CallTime { cycles, waiting } = self.enter_and_count(entry, self.discounts_waiting)?;
        Ok(Cycles(cycles.0.saturating_sub(waiting.0).max(1)))
    }

    fn enter_and_count(&self, entry: &Entry, counts_waiting: bool) -> Result<CallTime> {
        traps::rewind();
        if let Some(steps) = &self.steps {
            steps.rewind();
        }
        if let Some(team) = &self.team {
            team.hand_out_heaps();
        }
        let before =
            counts_waiting.then(|| Usage { preemptions: sys::preemptions(), processor_time: sys::processor_time() });
        // SAFETY: The memory is as it was at entry, and the handlers in `traps` use no thread-local storage.
        let Cycles(cycles) = unsafe { arch::call_region(entry) }.map_err(anyhow::Error::msg)?;
        self.shortest_call.update(|shortest| shortest.min(cycles));
        let preempted = before.filter(|before| sys::preemptions() > before.preemptions);
        let running = preempted.map_or(cycles, |before| self.cycles_in(sys::processor_time() - before.processor_time));
        let delay = traps::end_call().unwrap_or_else(|fault| end_with(fault));
        Ok(CallTime {
            cycles: Cycles(cycles.saturating_sub_signed(delay)),
            waiting: Cycles(cycles.saturating_sub(running)),
        })
    }

    /// Resets the memory, and puts the caches in the state `warmup`.
    pub fn prepare(&mut self, warmup: Warmup) -> Result<()> {
        self.reset()?;
        match &self.team {
            Some(team) => team.warm(&self.space, warmup),
            None => self.warmer.warm(warmup).map_err(anyhow::Error::msg).context("no memory for the warm-up"),
        }
    }

    /// Makes untimed calls for that long. A call that is longer than [`REHEARSAL`] needs none.
    pub fn rehearse(&mut self, thunk: Addr, time: Duration) -> Result<()> {
        let deadline = clock() + self.cycles_in(time);
        while self.shortest_call.get() < self.cycles_in(REHEARSAL) && clock() < deadline {
            self.prepare(Warmup::Workload)?;
            self.call(thunk)?;
        }
        self.is_rehearsed = true;
        Ok(())
    }

    /// Rehearses first if a scrub has come since the last rehearsal. Of a slice, only the steps count that it stands for.
    pub fn timed_call(&mut self, thunk: Addr, warmup: Warmup) -> Result<Cycles> {
        if !self.is_rehearsed {
            self.rehearse(thunk, REHEARSAL)?;
        }
        self.is_rehearsed = !warmup.scrubs();
        self.prepare(warmup)?;
        let cycles = self.call(thunk)?;
        Ok(self.steps.as_ref().map_or(cycles, Steps::own_time))
    }

    /// Times the application's own code once in each of the `states`. It returns at least one time, however small the budget is.
    pub fn time(&mut self, states: Vec<Warmup>, budget: Option<Duration>) -> Result<Vec<Cycles>> {
        if !self.has_neighbouring_pages {
            self.has_neighbouring_pages = true;
            self.space.add_neighbouring_pages();
        }
        let thunk = self.thunk();
        let budget = budget.map_or(u64::MAX, |time| self.cycles_in(time));
        self.rehearse(thunk, REHEARSAL)?;
        let started = clock();
        let mut times = Vec::with_capacity(states.len());
        for warmup in states {
            times.push(self.timed_call(thunk, warmup)?);
            if clock() - started >= budget {
                break;
            }
        }
        Ok(times)
    }

    pub fn cycles_in(&self, time: Duration) -> u64 {
        (time.as_secs_f64() * self.cycles_per_second) as u64
    }

    /// Compares what the last call left with the application's result. The fault is `Wrong` or `NearMiss`.
    fn check(&self) -> Result<(), Fault> {
        let Some(team) = &self.team else {
            return self.space.check_result().map_err(Fault::Wrong);
        };
        team.check(&self.space, &|threads, rounding| {
            self.expect_hangs_with(threads);
            self.reset_whole()?;
            let entry = Entry { thunk: self.thunk(), ..self.dump.snapshot.entry };
            self.enter(&Entry { float_control: entry.float_control.rounding(rounding), ..entry })?;
            Ok(())
        })
    }

    /// Describes how the last call's result is wrong, if it is. A near miss counts as wrong here.
    pub fn wrong_result(&self) -> Option<String> {
        match self.check() {
            Ok(()) => None,
            Err(Fault::Wrong(how) | Fault::NearMiss(how)) => Some(how),
            Err(_) => unreachable!("`check` returns no other fault"),
        }
    }

    /// Ends the worker if the last call's result is wrong. A near miss is only noted, so that the call is timed all the
    /// same.
    pub fn verify(&self) {
        self.verify_with_remark("");
    }

    /// Does the same, and ends the message with a remark on the circumstances of the call.
    pub fn verify_with_remark(&self, remark: &str) {
        match self.check() {
            Ok(()) => {}
            Err(Fault::Wrong(how)) => end_with(Fault::Wrong(how + remark)),
            Err(near_miss) => {
                self.near_miss.get_or_init(|| near_miss);
            }
        }
    }

    /// Returns the first near miss that [`Self::verify`] has noted.
    pub fn near_miss(&self) -> Option<Fault> {
        self.near_miss.get().cloned()
    }
}
