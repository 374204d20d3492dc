//! The OpenMP runtime's threads in the child.
//!
//! The clone has left them behind, so we start them again from the registers at which they were parked. That happens when the
//! region first calls the runtime, which we notice by making the runtime's code fault. A region that never calls it is captured as
//! a serial one.

use super::failure::failed_to;
use super::tracker::Tracker;
use crate::team::TeamAtEntry;
use cere_dumps_format::dump::Failure;
use cere_process::arch::Context;
use cere_process::calls::{self, WAITS};
use cere_process::threads::Starter;
use cere_process::{Access, Addr, ForeignMemory, signal, sys};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// This is outside [`CapturedTeam`] so that [`perform_wait`] can read it without the recorder's lock.
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

pub struct CapturedTeam {
    pub at_entry: TeamAtEntry,
    memory: ForeignMemory,
    starter: Starter,
}

impl CapturedTeam {
    /// Makes the runtime's code fault.
    pub fn new(at_entry: TeamAtEntry, memory: ForeignMemory) -> Result<Self, Failure> {
        let failure = failed_to("watch the OpenMP runtime");
        memory.protect(at_entry.runtime_code, Access::READ).map_err(&failure)?;
        let starter = Starter::new().map_err(failure)?;
        Ok(Self { at_entry, memory, starter })
    }

    pub fn has_started(&self) -> bool {
        HAS_STARTED.load(Relaxed)
    }

    /// Whether a fault at `address` is the sign to start the threads.
    pub fn is_first_call_of_runtime(&self, address: Addr) -> bool {
        !self.has_started() && self.at_entry.runtime_code.contains(address)
    }

    /// Opens the runtime's code, and starts its workers with that mask of signals.
    pub fn start(&self, tracker: &mut Tracker, blocked_signals: u64) -> Result<(), Failure> {
        let TeamAtEntry { team, runtime_code, always_saved, allocator } = &self.at_entry;
        if let Some(name) = allocator {
            return Err(Failure::Other(format!(
                "the program gets memory from the OpenMP runtime by `{name}`, and a replay can neither reset nor verify that"
            )));
        }
        // A thread that was asleep goes back to sleep on a word that only the kernel reads, and that causes no fault for us.
        for span in always_saved.iter().flat_map(|span| team.runtime.within(span)) {
            tracker.load(span)?;
        }
        tracker.expect_threads().map_err(failed_to("open its own memory"))?;
        self.memory.protect(*runtime_code, Access::READ_EXECUTE).map_err(failed_to("open the OpenMP runtime"))?;
        HAS_STARTED.store(true, Relaxed);
        for (worker, number) in team.workers.iter().zip(1..) {
            // SAFETY: the clone left that thread behind, and has its stack and its storage.
            unsafe { self.starter.start(number, &worker.registers, worker.thread_pointer, blocked_signals) }
                .map_err(failed_to("start the OpenMP runtime's threads"))?;
        }
        Ok(())
    }

    /// Returns the number in the team of the thread that a signal has interrupted.
    pub fn number_of(&self, context: &Context) -> u32 {
        self.starter.number_of(context) as u32
    }
}

/// Carries out a trapped call by which the team's threads wait for each other, or take their places. Returns false for any other
/// call. A wait may take long, so the caller must hold no lock.
pub fn perform_wait(context: &mut Context) -> bool {
    if !HAS_STARTED.load(Relaxed) {
        return false;
    }
    let (number, arguments) = context.trapped_call();
    let result = match number as i64 {
        // The loader places the threads itself.
        libc::SYS_sched_setaffinity => Ok(0),
        wait if WAITS.contains(&wait) => {
            // The timeout must still be able to end a wait.
            signal::set_blocked(signal::all_but(&[libc::SIGALRM]));
            // SAFETY: these calls touch only the application's words.
            unsafe { sys::call(wait, arguments) }
        }
        _ => return false,
    };
    context.return_from_call(calls::raw(result));
    true
}
