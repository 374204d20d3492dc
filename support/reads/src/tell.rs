//! The one way from a watched call to the ledger. It keeps our own work out of the program's sight, and skips repeated events.

use crate::cost::{self, Stopwatch};
use crate::{environment, errno};
use cere_footprint::{LEDGER_VARIABLE, Ledger};
use std::cell::Cell;
use std::ffi::{CStr, OsString};
use std::io::Result;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};

thread_local! {
    /// The ledger's own calls to the C library come back to this library, and are not the program's.
    static IS_NOTING: Cell<bool> = const { Cell::new(false) };
}

/// The keys of the events that have been told. Each key has one place, and pushes out the key that was there.
static TOLD: [AtomicU64; 2048] = [const { AtomicU64::new(0) }; _];

fn place_of(key: u64) -> &'static AtomicU64 {
    &TOLD[key as usize % TOLD.len()]
}

/// Calls `note` with the ledger, if this process has one.
///
/// `key` stands for the event, so that a program that repeats one in a loop pays only the first time. An event without a key is
/// always told.
pub fn tell(key: Option<u64>, note: impl FnOnce(&Ledger) -> Result<()>) -> Result<()> {
    let is_repeated = key.is_some_and(|key| place_of(key).load(Relaxed) == key);
    if is_repeated || IS_NOTING.replace(true) {
        return Ok(());
    }
    let program_errno = errno::get();
    let stopwatch = Stopwatch::start();
    let mut told = Ok(());
    if let Some(ledger) = ledger() {
        // A process that outlives its command finds the ledger gone, and goes on unwatched.
        told = note(&ledger).or_else(|error| ledger.unless_closed(error));
        stopwatch.charge(&ledger);
    }
    if let Some(key) = key
        && told.is_ok()
    {
        place_of(key).store(key, Relaxed);
    }
    errno::set(program_errno);
    IS_NOTING.set(false);
    told
}

/// Does `work` that even a repeated event pays for, and counts its time as a cost of watching. It goes by the wall clock,
/// since the system calls of a [`Stopwatch`] would take longer than the work.
pub fn at_a_cost<T>(work: impl FnOnce() -> T) -> T {
    // The ledger's own calls are already being timed.
    if IS_NOTING.get() {
        return work();
    }
    let started = std::time::Instant::now();
    let outcome = work();
    let units = cost::add_to_total(started.elapsed());
    if units > 0 {
        let _ = tell(None, |ledger| {
            cost::report(ledger, units);
            Ok(())
        });
    }
    outcome
}

/// Makes a call that changes a file, unless the ledger could not save that file. Then it returns `failure`, with the same error.
pub fn if_saved<T>(told: Result<()>, failure: T, call: impl FnOnce() -> T) -> T {
    match told {
        Ok(()) => call(),
        Err(error) => {
            errno::set(error.raw_os_error().unwrap_or(libc::EIO));
            failure
        }
    }
}

/// Returns the ledger that the environment named at this process's first call.
///
/// We keep a copy of the path, because a program may clear its environment, or write over the strings to change its title in `ps`.
/// Threads that race for the first call write the same bytes, so no lock is needed.
fn ledger() -> Option<Ledger> {
    static FOLDER: [AtomicU8; libc::PATH_MAX as usize] = [const { AtomicU8::new(0) }; _];
    static LENGTH: AtomicUsize = AtomicUsize::new(0);
    if LENGTH.load(Acquire) == 0 {
        let value = environment::value_of(LEDGER_VARIABLE.to_bytes());
        if value.is_null() {
            return None;
        }
        // SAFETY: a value in the environment is a C string.
        let path = unsafe { CStr::from_ptr(value) }.to_bytes();
        if path.is_empty() || path.len() > FOLDER.len() {
            return None;
        }
        for (place, &byte) in FOLDER.iter().zip(path) {
            place.store(byte, Relaxed);
        }
        LENGTH.store(path.len(), Release);
    }
    let path = FOLDER[..LENGTH.load(Acquire)].iter().map(|byte| byte.load(Relaxed)).collect();
    Some(Ledger::at(OsString::from_vec(path)))
}
