//! What each thread owns, and the hooks that instrumented code calls. [`cere_count::abi::Hook`] has their arguments.

use crate::blocks::Blocks;
use crate::memory::{List, Words, add_own};
use crate::process::{self, ScopeNumber};
use crate::reuse::Reuse;
use crate::shadow::{Cache, Footprint, View};
use cere_count::abi::{CONTEXT_OFFSET, HOOKS, Hook, STRIDE_BINS, STRIDE_SLOTS, TALLY_CACHES_OFFSET};
use cere_count::cost::BlockLine;
use cere_count::table::FunctionId;
use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Mutex, MutexGuard};

/// Whether the hooks record. Slots always count, and what they gained during a pause is subtracted.
pub static COUNTING: AtomicBool = AtomicBool::new(true);

#[repr(C)]
pub struct Thread {
    hooks: [usize; HOOKS],
    context: AtomicPtr<Context>,
    pub footprint: Footprint,
    pub number: usize,
    root: &'static Context,
    /// Its figures depend on the order of events, so no later thread may carry on with them.
    pub has_history: AtomicBool,
    /// Only the report contends for this.
    history: Mutex<History>,
}
const _: () = assert!(offset_of!(Thread, context) == CONTEXT_OFFSET);
const _: () = assert!(offset_of!(Thread, footprint) == TALLY_CACHES_OFFSET);

#[derive(Default)]
pub struct History {
    pub reuse: Reuse,
    pub blocks: Blocks,
}

/// One copy of a function's code.
#[derive(Clone, Copy, PartialEq)]
pub struct Code {
    /// The address of its slots in their section.
    pub slots: usize,
    pub slot_count: usize,
    pub function: FunctionId,
}

/// A call path in one thread.
#[repr(C)]
struct Context {
    /// Instrumented code reads this.
    first_slot: usize,
    scope: ScopeNumber,
    /// The last call: its code, and its caller.
    call: Option<(Code, &'static Context)>,
    callees: List<(Code, &'static Context)>,
}

impl Context {
    fn leak(slots: Words, scope: ScopeNumber, call: Option<(Code, &'static Self)>) -> &'static Self {
        Box::leak(Box::new(Self { first_slot: slots.as_ptr() as usize, scope, call, callees: List::default() }))
    }
}

impl Thread {
    pub fn leak(number: usize) -> &'static Self {
        let mut hooks = [0; HOOKS];
        for (hook, function) in [
            (Hook::Enter, enter as *const ()),
            (Hook::View, view as *const ()),
            (Hook::Mark, mark as *const ()),
            (Hook::Tally, tally as *const ()),
            (Hook::Reuse, reuse as *const ()),
            (Hook::Stride, stride as *const ()),
            (Hook::Block, block as *const ()),
        ] {
            hooks[hook as usize] = function as usize;
        }
        // In place: the footprint is too large for a small stack, and its pages should stay untouched.
        let thread = Box::leak(Box::<Self>::new_zeroed()).as_mut_ptr();
        // SAFETY: the fields that are not written here are valid as zeros.
        let thread = unsafe {
            (&raw mut (*thread).hooks).write(hooks);
            (&raw mut (*thread).number).write(number);
            (&raw mut (*thread).root).write(Context::leak(&[], process::WHOLE_PROGRAM, None));
            (&raw mut (*thread).history).write(Mutex::default());
            &*thread
        };
        thread.leave_all_calls();
        thread
    }

    fn context(&self) -> &'static Context {
        // SAFETY: this module and instrumented code store only leaked contexts there.
        unsafe { &*self.context.load(Relaxed) }
    }

    fn set_context(&self, context: &'static Context) {
        self.context.store(std::ptr::from_ref(context).cast_mut(), Relaxed);
    }

    pub fn leave_all_calls(&self) {
        self.set_context(self.root);
    }

    /// `None` in a signal handler that has interrupted a hook, or while the report reads it.
    pub fn history(&self) -> Option<MutexGuard<'_, History>> {
        self.history.try_lock().ok()
    }

    fn record(&self, event: impl FnOnce(&mut History)) {
        self.has_history.store(true, Relaxed);
        if let Some(mut history) = COUNTING.load(Relaxed).then(|| self.history()).flatten() {
            event(&mut history);
        }
    }
}

extern "C" fn enter(thread: &Thread, slots: usize, slot_count: usize, function: u64) {
    let (code, caller) = (Code { slots, slot_count, function: FunctionId(function) }, thread.context());
    let make = || {
        // A recursive call goes back to the path on which the function first appeared.
        let mut path = std::iter::successors(Some(caller), |context| Some(context.call?.1));
        let context = path.find(|context| context.call.is_some_and(|call| call.0 == code)).unwrap_or_else(|| {
            let (slots, scope) = process::lock().add_call_path(caller.scope, code);
            Context::leak(slots, scope, Some((code, caller)))
        });
        (code, context)
    };
    thread.set_context(caller.callees.find_or_add(|callee| callee.0 == code, make).1);
}

extern "C" fn view(thread: &Thread, slot: &AtomicU64, function: u64, has_context: u64) {
    let mut process = process::lock();
    let scope = match function {
        0 => process::WHOLE_PROGRAM,
        _ if has_context != 0 => thread.context().scope,
        _ => process.scope(process::WHOLE_PROGRAM, FunctionId(function)),
    };
    slot.store(std::ptr::from_ref(process.view(thread, scope)) as u64, Relaxed);
}

extern "C" fn mark(_: &Thread, address: usize, bytes: usize, view: &View) {
    if COUNTING.load(Relaxed) {
        view.mark(address..address.saturating_add(bytes));
    }
}

extern "C" fn tally(thread: &Thread, address: usize, bytes: usize, plane: usize) {
    if COUNTING.load(Relaxed) {
        thread.footprint.tally(address..address.saturating_add(bytes), plane);
        // A pause that began meanwhile has emptied the caches too early.
        if !COUNTING.load(SeqCst) {
            thread.footprint.caches.iter().for_each(Cache::clear);
        }
    }
}

extern "C" fn reuse(thread: &Thread, address: usize, bytes: usize, _: usize) {
    thread.record(|history| history.reuse.access(address..address.saturating_add(bytes)));
}

extern "C" fn stride(thread: &Thread, address: u64, bytes: u64, slots: &[AtomicU64; STRIDE_SLOTS]) {
    const OTHER: usize = STRIDE_BINS - 2;
    const BACKWARD: usize = STRIDE_BINS - 1;
    thread.has_history.store(true, Relaxed);
    let last = slots[STRIDE_BINS].load(Relaxed);
    slots[STRIDE_BINS].store(address, Relaxed);
    if last != 0 {
        let bin = match (address.abs_diff(last) / bytes, address.abs_diff(last) % bytes) {
            (0, 0) => 0,
            (steps @ ..=64, 0) if steps.is_power_of_two() => 1 + steps.ilog2() as usize,
            _ => OTHER,
        };
        add_own(&slots[bin], 1);
        add_own(&slots[BACKWARD], u64::from(address < last));
    }
}

#[repr(C)]
struct BlockCosts {
    line: BlockLine,
    blocks_per_line: u64,
}

extern "C" fn block(thread: &Thread, costs: &BlockCosts, loaded: u64, stored: u64) {
    let mut line = costs.line;
    line[0] += loaded;
    line[1] += stored;
    thread.record(|history| history.blocks.add(line, costs.blocks_per_line));
}
