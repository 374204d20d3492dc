//! What depends on the order of all threads' accesses. Each such access takes this one lock, so those options make threads take turns.

use crate::cache::Cache;
use crate::structures::Structures;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

/// A thread lets go of a lock of the hooks soon, unless a signal handler has interrupted it and does not return. We count our
/// waits and not the time, since the whole process may be stopped meanwhile. They add up to two seconds.
const WAITS: u32 = 20_000;
const WAIT: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 100_000 };

pub struct Shared {
    pub structures: Structures,
    pub cache: Option<Cache>,
}

static SHARED: Mutex<Shared> = Mutex::new(Shared { structures: Structures::new(), cache: None });

/// Some thread has waited for the lock in vain, so what it guards is incomplete.
static IS_ABANDONED: AtomicBool = AtomicBool::new(false);

/// A hook calls this while it holds its thread's history, which keeps the thread's signal handlers out. All others call it with
/// their signals blocked.
pub fn lock() -> Option<MutexGuard<'static, Shared>> {
    if IS_ABANDONED.load(Relaxed) {
        return None;
    }
    let shared = patiently(|| SHARED.try_lock().ok());
    if shared.is_none() {
        IS_ABANDONED.store(true, Relaxed);
    }
    shared
}

/// Tries to take a lock of the hooks, for as long as that has any hope.
pub fn patiently<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    for _ in 0..WAITS {
        if let Some(taken) = attempt() {
            return Some(taken);
        }
        // SAFETY: it only reads the time. The C library's function would let the thread be cancelled here.
        unsafe { libc::syscall(libc::SYS_nanosleep, &WAIT, 0usize) };
    }
    None
}
