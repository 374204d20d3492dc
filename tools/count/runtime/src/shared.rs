//! What depends on the order of all threads' accesses. Each such access takes this one lock, so those options make threads take turns.

use crate::cache::Cache;
use crate::structures::Structures;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A thread lets go of a lock of the hooks soon, unless a signal handler that has interrupted it is the one that waits.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Shared {
    pub structures: Structures,
    pub cache: Option<Cache>,
}

static SHARED: Mutex<Shared> = Mutex::new(Shared { structures: Structures::new(), cache: None });

/// A hook calls this while it holds its thread's history, which keeps the thread's signal handlers out.
pub fn lock_in_hook() -> MutexGuard<'static, Shared> {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// All others call this with their signals blocked.
pub fn lock() -> Option<MutexGuard<'static, Shared>> {
    patiently(|| SHARED.try_lock().ok())
}

/// Tries to take a lock of the hooks, for as long as that has any hope.
pub fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        if let Some(taken) = attempt() {
            return Some(taken);
        }
        std::thread::yield_now();
    }
    None
}
