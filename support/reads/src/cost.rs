//! Measures this library's own time, so that `cere` can tell when a watched run is too slow to take times from.

use cere_footprint::{COST_UNIT, Ledger};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Where a thread stood when it began some work on the ledger.
pub struct Start {
    instant: Instant,
    processor_time: Duration,
    waits: i64,
}

impl Start {
    pub fn now() -> Self {
        // SAFETY: both structures are plain numbers, and each call fills in the one that it is given.
        let (time, usage) = unsafe {
            let mut time: libc::timespec = std::mem::zeroed();
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time);
            libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
            (time, usage)
        };
        let processor_time = Duration::new(time.tv_sec as u64, time.tv_nsec as u32);
        Self { instant: Instant::now(), processor_time, waits: usage.ru_nvcsw }
    }

    /// Waiting for a disk or a file server is our cost. Losing the core to another program is not.
    pub fn charge(self, ledger: &Ledger) {
        static NANOSECONDS: AtomicU64 = AtomicU64::new(0);
        let end = Self::now();
        let has_waited = end.waits > self.waits;
        let spent = if has_waited { end.instant - self.instant } else { end.processor_time - self.processor_time };
        let spent = spent.as_nanos() as u64;
        let before = NANOSECONDS.fetch_add(spent, Relaxed);
        let unit = COST_UNIT.as_nanos() as u64;
        let units = (before + spent) / unit - before / unit;
        if units > 0 {
            let _ = crate::processes::program().and_then(|program| ledger.note_cost(&program, units));
        }
    }
}
