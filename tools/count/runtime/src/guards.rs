//! Guards that keep the runtime's work out of the program's sight.

use std::ffi::c_int;
use std::ptr::null_mut;

/// Restores `errno` when it is dropped.
pub struct SavedErrno(c_int);

impl SavedErrno {
    pub fn new() -> Self {
        // SAFETY: every thread has an `errno`.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for SavedErrno {
    fn drop(&mut self) {
        // SAFETY: every thread has an `errno`.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

/// While this lives, no signal handler runs on this thread. A handler may be instrumented, and want a lock that we hold.
pub struct BlockedSignals {
    previous_mask: libc::sigset_t,
}

impl BlockedSignals {
    pub fn new() -> Self {
        // SAFETY: a set of signals is plain bits, and both sets are ours.
        unsafe {
            let mut all = std::mem::zeroed();
            let mut previous_mask = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut previous_mask);
            Self { previous_mask }
        }
    }

    /// Takes away the signals that a failed write of ours has raised, which must not end the program.
    pub fn discard_write_signals(&self) {
        // SAFETY: a set of signals and a time are plain bits, and both are ours.
        unsafe {
            let mut signals = std::mem::zeroed();
            let no_wait = std::mem::zeroed();
            libc::sigaddset(&mut signals, libc::SIGPIPE);
            libc::sigaddset(&mut signals, libc::SIGXFSZ);
            while libc::sigtimedwait(&signals, null_mut(), &no_wait) > 0 {}
        }
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        // SAFETY: the set is the one that was saved.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.previous_mask, null_mut()) };
    }
}
