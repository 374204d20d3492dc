//! A lock that signal handlers may take, since it needs neither the C library nor thread-local storage.

use crate::sys;
use core::cell::UnsafeCell;
use core::mem::ManuallyDrop;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

/// The lock spins, so it is for short or rare sections. A thread that takes it twice waits for ever.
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
        // SAFETY: this thread has just taken the lock.
        unsafe { self.run_and_unlock(action) }
    }

    /// Returns `None` at once if the lock is held.
    pub fn try_with<R>(&self, action: impl FnOnce(&mut T) -> R) -> Option<R> {
        if self.held.swap(true, Acquire) {
            return None;
        }
        // SAFETY: this thread has just taken the lock.
        Some(unsafe { self.run_and_unlock(action) })
    }

    /// # Safety
    /// The calling thread must hold the lock.
    unsafe fn run_and_unlock<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: only the holder of the lock reaches the value.
        let result = action(unsafe { &mut *self.value.get() });
        self.held.store(false, Release);
        result
    }

    /// Gives the lock a new value after a `fork`, which may have left its holder behind. Returns the old value if it is whole.
    ///
    /// # Safety
    /// The caller must be the process's only thread, and must not hold the lock.
    pub unsafe fn replace_after_fork(&self, value: T) -> Option<T> {
        // SAFETY: no other thread exists. A value that one of them was changing is never looked at, or dropped.
        let old = ManuallyDrop::new(unsafe { self.value.get().replace(value) });
        let was_held = self.held.swap(false, Release);
        if was_held { None } else { Some(ManuallyDrop::into_inner(old)) }
    }
}
