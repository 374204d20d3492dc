//! A lock that signal handlers may take, since it needs neither the C library nor thread-local storage.

use crate::sys;
use core::cell::UnsafeCell;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

/// Spins, so it is for short or rare sections. A thread that takes it twice waits for ever.
#[repr(C)]
pub struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that set `held` reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        while self.held.swap(true, Acquire) {
            sys::give_way();
        }
        self.finish(action)
    }

    pub fn try_with<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        (!self.held.swap(true, Acquire)).then(|| self.finish(action))
    }

    fn finish<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: both callers have just taken the lock.
        let result = action(unsafe { &mut *self.value.get() });
        self.held.store(false, Release);
        result
    }

    /// After a `fork`, the holder may be gone. Returns the old value if it is whole.
    ///
    /// # Safety
    /// This is the process's only thread, and it does not hold the lock.
    pub unsafe fn replace_after_fork(&self, value: T) -> Option<T> {
        // SAFETY: the caller's promise. A value that was being changed is never looked at, or dropped.
        let old = core::mem::ManuallyDrop::new(unsafe { self.value.get().replace(value) });
        (!self.held.swap(false, Release)).then(|| core::mem::ManuallyDrop::into_inner(old))
    }
}
