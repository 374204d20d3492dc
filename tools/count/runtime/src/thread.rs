//! What the runtime keeps for each thread. Instrumented code reads the first fields directly.

use crate::blocks::Blocks;
use crate::cache::Cache;
use crate::call_paths::Context;
use crate::reuse::ReuseDistances;
use crate::shadow::Footprint;
use crate::structures::StructureId;
use cere_count::abi::{CONTEXT_OFFSET, HOOKS, TALLY_CACHES_OFFSET};
use std::mem::offset_of;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

#[repr(C)]
pub struct Thread {
    hooks: [usize; HOOKS],
    context: AtomicPtr<Context>,
    pub footprint: Footprint,
    pub number: usize,
    root_context: &'static Context,
    /// The thread has figures that depend on the order of its events, so no later thread may carry on with them.
    pub has_history: AtomicBool,
    /// How many of its events came from a signal handler that had interrupted a hook, and so are not in the history.
    pub lost_events: AtomicU64,
    /// Only the report contends for this lock.
    history: Mutex<History>,
}
const _: () = assert!(offset_of!(Thread, context) == CONTEXT_OFFSET);
const _: () = assert!(offset_of!(Thread, footprint) == TALLY_CACHES_OFFSET);

/// The figures that depend on the order of a thread's events.
#[derive(Default)]
pub struct History {
    pub reuse: ReuseDistances,
    pub blocks: Blocks,
    pub cache: Option<Cache>,
    /// The structure of the block that the thread has released last.
    pub released: Option<StructureId>,
}

impl Thread {
    pub fn leak(number: usize, hooks: [usize; HOOKS]) -> &'static Self {
        // We build it in place: the footprint is too large for a small stack, and its pages should stay untouched.
        let thread = Box::leak(Box::<Self>::new_zeroed()).as_mut_ptr();
        // SAFETY: the fields that are not written here are valid as zeros.
        let thread = unsafe {
            (&raw mut (*thread).hooks).write(hooks);
            (&raw mut (*thread).number).write(number);
            (&raw mut (*thread).root_context).write(Context::leak_root());
            (&raw mut (*thread).history).write(Mutex::default());
            &*thread
        };
        thread.leave_all_calls();
        thread
    }

    pub fn context(&self) -> &'static Context {
        // SAFETY: this module and instrumented code store only leaked contexts there.
        unsafe { &*self.context.load(Relaxed) }
    }

    pub fn set_context(&self, context: &'static Context) {
        self.context.store(std::ptr::from_ref(context).cast_mut(), Relaxed);
    }

    pub fn leave_all_calls(&self) {
        self.set_context(self.root_context);
    }

    /// Returns `None` in a signal handler that has interrupted a hook, and while the report reads the history.
    pub fn try_lock_history(&self) -> Option<MutexGuard<'_, History>> {
        self.history.try_lock().ok()
    }
}
