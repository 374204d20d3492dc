//! The functions that instrumented code calls while it runs. [`Hook`] says what their arguments are.
//!
//! These are the runtime's hot path. They take the process's lock only the first time that a thread meets a call path
//! or a set of bytes.

use crate::call_paths::{FunctionCopy, Scope};
use crate::memory::add_to_own;
use crate::process::{self, IS_COUNTING};
use crate::shadow::SetView;
use crate::thread::{History, Thread};
use cere_count::abi::{HOOKS, Hook, STRIDE_BINS, STRIDE_SLOTS};
use cere_count::cost::BlockLine;
use cere_count::table::FunctionId;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Returns the table through which instrumented code calls the hooks.
pub fn addresses() -> [usize; HOOKS] {
    let mut table = [0; HOOKS];
    for (hook, function) in [
        (Hook::Enter, enter as *const ()),
        (Hook::View, view as *const ()),
        (Hook::Mark, mark as *const ()),
        (Hook::Tally, tally as *const ()),
        (Hook::Reuse, reuse as *const ()),
        (Hook::Stride, stride as *const ()),
        (Hook::Block, block as *const ()),
    ] {
        table[hook as usize] = function as usize;
    }
    table
}

extern "C" fn enter(thread: &Thread, slots: usize, slot_count: usize, function: u64) {
    let callee = FunctionCopy { slots, slot_count, function: FunctionId(function) };
    let caller = thread.context();
    thread.set_context(caller.enter(callee, || process::lock().add_call_path(caller.scope, callee)));
}

extern "C" fn view(thread: &Thread, slot: &AtomicU64, function: u64, has_context: u64) {
    let mut process = process::lock();
    let scope = if function == 0 {
        Scope::WHOLE_PROGRAM
    } else if has_context != 0 {
        thread.context().scope
    } else {
        process.scopes.find_or_add(Scope::WHOLE_PROGRAM, FunctionId(function))
    };
    let view = process.view(thread, scope);
    slot.store(std::ptr::from_ref(view) as u64, Relaxed);
}

extern "C" fn mark(_: &Thread, address: usize, bytes: usize, view: &SetView) {
    if IS_COUNTING.load(Relaxed) {
        view.mark(address..address.saturating_add(bytes));
    }
}

extern "C" fn tally(thread: &Thread, address: usize, bytes: usize, plane: usize) {
    if IS_COUNTING.load(Relaxed) {
        thread.footprint.count_access(address..address.saturating_add(bytes), plane);
        // A pause that began meanwhile has emptied the caches too early.
        if !IS_COUNTING.load(SeqCst) {
            thread.footprint.clear_caches();
        }
    }
}

extern "C" fn reuse(thread: &Thread, address: usize, bytes: usize, _: usize) {
    record(thread, |history| history.reuse.access(address..address.saturating_add(bytes)));
}

extern "C" fn stride(thread: &Thread, address: u64, bytes: u64, slots: &[AtomicU64; STRIDE_SLOTS]) {
    const OTHER: usize = STRIDE_BINS - 2;
    const BACKWARD: usize = STRIDE_BINS - 1;
    const LAST_ADDRESS: usize = STRIDE_BINS;

    thread.has_history.store(true, Relaxed);
    let last = slots[LAST_ADDRESS].load(Relaxed);
    slots[LAST_ADDRESS].store(address, Relaxed);
    if last == 0 {
        return;
    }
    let distance = address.abs_diff(last);
    let bin = match (distance / bytes, distance % bytes) {
        (0, 0) => 0,
        (steps @ ..=64, 0) if steps.is_power_of_two() => 1 + steps.ilog2() as usize,
        _ => OTHER,
    };
    add_to_own(&slots[bin], 1);
    add_to_own(&slots[BACKWARD], u64::from(address < last));
}

/// The constant that the plugin makes for each block.
#[repr(C)]
struct BlockCosts {
    line: BlockLine,
    blocks_per_line: u64,
}

extern "C" fn block(thread: &Thread, costs: &BlockCosts, more_loaded: u64, more_stored: u64) {
    let mut line = costs.line;
    let [bytes_loaded, bytes_stored, ..] = &mut line;
    *bytes_loaded += more_loaded;
    *bytes_stored += more_stored;
    record(thread, |history| history.blocks.add(line, costs.blocks_per_line));
}

fn record(thread: &Thread, event: impl FnOnce(&mut History)) {
    thread.has_history.store(true, Relaxed);
    if IS_COUNTING.load(Relaxed)
        && let Some(mut history) = thread.try_lock_history()
    {
        event(&mut history);
    }
}
