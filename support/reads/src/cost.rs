//! Measures this library's own time, so that `cere` can tell when a watched run is too slow to take times from.

use crate::environment::program;
use cere_footprint::{COST_UNIT, Ledger};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Holds the calling thread's clocks, as they were when it began some work on the ledger.
pub struct Stopwatch {
    instant: Instant,
    processor_time: Duration,
    /// How often the thread had given up its core to wait for something.
    waits: i64,
}

impl Stopwatch {
    pub fn start() -> Self {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the structure consists of plain numbers.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: each call fills in the structure that it is given.
        unsafe {
            libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time);
            libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
        }
        let processor_time = Duration::new(time.tv_sec as u64, time.tv_nsec as u32);
        Self { instant: Instant::now(), processor_time, waits: usage.ru_nvcsw }
    }

    /// Waiting for a disk or a file server is our cost. Losing the core to another program is not.
    fn cost(self) -> Duration {
        let now = Self::start();
        let has_waited = now.waits > self.waits;
        if has_waited { now.instant - self.instant } else { now.processor_time - self.processor_time }
    }

    pub fn charge(self, ledger: &Ledger) {
        report(ledger, add_to_total(self.cost()));
    }
}

/// Adds `spent` to this process's total, and returns how many whole units that completes.
pub fn add_to_total(spent: Duration) -> u64 {
    static TOTAL_NANOSECONDS: AtomicU64 = AtomicU64::new(0);
    let spent = spent.as_nanos() as u64;
    let before = TOTAL_NANOSECONDS.fetch_add(spent, Relaxed);
    let unit = COST_UNIT.as_nanos() as u64;
    (before + spent) / unit - before / unit
}

pub fn report(ledger: &Ledger, units: u64) {
    if units > 0
        && let Ok(program) = program()
    {
        let _ = ledger.note_cost(&program, units);
    }
}
