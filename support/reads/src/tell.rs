//! The one way from a watched call to the ledger. It keeps our own work out of the program's sight, and skips repeated events.

use crate::cost::Stopwatch;
use crate::{environment, errno};
use cere_footprint::{LEDGER_VARIABLE, Ledger};
use libc::c_char;
use std::cell::Cell;
use std::ffi::{CStr, OsStr};
use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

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

/// We remember the ledger's folder, since a program may clear its environment.
fn ledger() -> Option<Ledger> {
    static FOLDER: AtomicPtr<c_char> = AtomicPtr::new(std::ptr::null_mut());
    if FOLDER.load(Relaxed).is_null() {
        FOLDER.store(environment::value_of(LEDGER_VARIABLE.to_bytes()), Relaxed);
    }
    // SAFETY: the strings of the first environment stay for the life of the process.
    let folder = unsafe { CStr::from_ptr(FOLDER.load(Relaxed).as_ref()?) };
    Some(Ledger::at(OsStr::from_bytes(folder.to_bytes())))
}
