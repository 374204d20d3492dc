//! The list of the application's living threads. The module `lifecycle` keeps it up to date.

use crate::thread_state::ThreadState;
use cere_process::Lock;
use cere_process::signal::Held;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The threads by the kernel's id. Whoever takes this lock holds back its signals first, since a handler may want it too.
static LIVING: Lock<BTreeMap<u64, &'static ThreadState>> = Lock::new(BTreeMap::new());

/// How many threads the OpenMP runtime has started that are still alive.
pub static WORKERS: AtomicU64 = AtomicU64::new(0);

/// Calls `action` with each thread. None of them ends meanwhile.
pub fn each(mut action: impl FnMut(&'static ThreadState)) {
    let held = Held::all();
    with_living(&held, |living| {
        for thread in living.values() {
            action(thread);
        }
    });
}

pub fn add(thread: &'static ThreadState, held: &Held) {
    with_living(held, |living| living.insert(thread.id.load(Relaxed), thread));
}

pub fn remove(thread: &ThreadState, held: &Held) {
    with_living(held, |living| living.remove(&thread.id.load(Relaxed)));
}

fn with_living<T>(_held: &Held, action: impl FnOnce(&mut BTreeMap<u64, &'static ThreadState>) -> T) -> T {
    LIVING.with(action)
}

/// Empties the list in a forked child.
///
/// # Safety
/// The caller must be the process's only thread.
pub unsafe fn forget_after_fork() {
    // SAFETY: the caller is alone. It does not hold the lock, because no signal handler that could fork runs under it.
    drop(unsafe { LIVING.replace_after_fork(BTreeMap::new()) });
    WORKERS.store(0, Relaxed);
}
