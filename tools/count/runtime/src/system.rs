//! Guards that keep the runtime's work out of the program's sight.

use std::ffi::c_int;
use std::ptr::null_mut;

pub struct KeptErrno(c_int);

impl KeptErrno {
    pub fn new() -> Self {
        // SAFETY: every thread has an `errno`.
        Self(unsafe { *libc::__errno_location() })
    }
}

impl Drop for KeptErrno {
    fn drop(&mut self) {
        // SAFETY: as above.
        unsafe { *libc::__errno_location() = self.0 };
    }
}

/// No handler runs on this thread while it lives: a handler's code may be instrumented, and want what we hold.
pub struct NoSignals(libc::sigset_t);

impl NoSignals {
    pub fn new() -> Self {
        // SAFETY: a set is plain bits, and both are ours.
        unsafe {
            let [mut all, mut before] = std::mem::zeroed();
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut before);
            Self(before)
        }
    }

    /// After a failed write of ours, which must not end the program.
    pub fn forget_write_signals(&self) {
        // SAFETY: as above.
        unsafe {
            let (mut set, at_once) = std::mem::zeroed();
            libc::sigaddset(&mut set, libc::SIGPIPE);
            libc::sigaddset(&mut set, libc::SIGXFSZ);
            while libc::sigtimedwait(&set, null_mut(), &at_once) > 0 {}
        }
    }
}

impl Drop for NoSignals {
    fn drop(&mut self) {
        // SAFETY: the set is the one that was saved.
        unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &self.0, null_mut()) };
    }
}
