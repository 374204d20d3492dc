//! The functions that instrumented code calls while it runs. [`Hook`] says what their arguments are.
//!
//! These are the runtime's hot path. They take the process's lock only the first time that a thread meets a call path
//! or a set of bytes.

use crate::cache::Cache;
use crate::call_paths::{FunctionCopy, Scope};
use crate::guards::SavedErrno;
use crate::process::{self, IS_COUNTING};
use crate::shadow::SetView;
use crate::shared;
use crate::structures::{StructureId, Structures};
use crate::thread::{History, Thread};
use cere_count::abi::{BlockEntry, HOOKS, Hook, Label};
use cere_count::cache::Shape;
use cere_count::structures::Usage;
use cere_count::table::FunctionId;
use std::ffi::CStr;
use std::sync::MutexGuard;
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
        (Hook::Cache, cache as *const ()),
        (Hook::Load, load as *const ()),
        (Hook::Store, store as *const ()),
        (Hook::Allocate, allocate as *const ()),
        (Hook::Reallocate, reallocate as *const ()),
        (Hook::AllocateArray, allocate_array as *const ()),
        (Hook::Release, release as *const ()),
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

extern "C" fn cache(thread: &Thread, address: usize, bytes: usize, shape: u64) {
    if bytes == 0 {
        return;
    }
    record(thread, |history| {
        let _errno = SavedErrno::new();
        let Some(mut shared) = shared::lock() else { return };
        for cache in [&mut history.cache, &mut shared.cache] {
            let cache = cache.get_or_insert_with(|| Cache::new(Shape::from_word(shape)));
            cache.access(address..address.saturating_add(bytes), thread.number as u32);
        }
    });
}

extern "C" fn load(thread: &Thread, address: usize, bytes: u64, unknown: *const Label) {
    use_structure(thread, address, bytes, unknown, |usage| {
        usage.loads += 1;
        usage.bytes_loaded += bytes;
    });
}

extern "C" fn store(thread: &Thread, address: usize, bytes: u64, unknown: *const Label) {
    use_structure(thread, address, bytes, unknown, |usage| {
        usage.stores += 1;
        usage.bytes_stored += bytes;
    });
}

fn use_structure(thread: &Thread, address: usize, bytes: u64, unknown: *const Label, count: impl FnOnce(&mut Usage)) {
    if bytes == 0 || !IS_COUNTING.load(Relaxed) {
        return;
    }
    with_structures(thread, |structures, _| {
        // SAFETY: instrumented code passes a label of its own object.
        let structure = structures.structure_at(address).unwrap_or_else(|| unsafe { structures.labelled(unknown) });
        count(structures.access(structure));
    });
}

extern "C" fn allocate(thread: &Thread, address: usize, bytes: usize, label: *const Label) {
    add_block(thread, address, bytes, label, false);
}

extern "C" fn reallocate(thread: &Thread, address: usize, bytes: usize, label: *const Label) {
    add_block(thread, address, bytes, label, true);
}

/// The start of a descriptor of Fortran, as `ISO_Fortran_binding.h` has it.
#[repr(C)]
struct Descriptor {
    address: usize,
    element_bytes: usize,
    version: i32,
    rank: u8,
    /// Each dimension has its first index, its count and its stride.
    dimensions: [[usize; 3]; 0],
}

extern "C" fn allocate_array(thread: &Thread, array: *const Descriptor, _: usize, label: *const Label) {
    // SAFETY: the pointer is null, or the runtime of Fortran has just filled that descriptor and all its dimensions.
    let Some(descriptor) = (unsafe { array.as_ref() }) else { return };
    // SAFETY: the same holds here.
    let dimensions = unsafe {
        std::slice::from_raw_parts((&raw const (*array).dimensions).cast::<[usize; 3]>(), descriptor.rank.into())
    };
    let elements: usize = dimensions.iter().map(|&[_, count, _]| count).product();
    add_block(thread, descriptor.address, elements * descriptor.element_bytes, label, false);
}

fn add_block(thread: &Thread, address: usize, bytes: usize, label: *const Label, keeps_structure: bool) {
    if address == 0 || address == libc::MAP_FAILED as usize {
        return;
    }
    with_structures(thread, |structures, released| {
        // SAFETY: instrumented code passes a label of its own object.
        let structure = released.filter(|_| keeps_structure).unwrap_or_else(|| unsafe { structures.labelled(label) });
        structures.allocate(address, bytes, structure);
    });
}

extern "C" fn release(thread: &Thread, address: usize, _: usize, _: usize) {
    with_structures(thread, |structures, released| *released = structures.release(address));
}

/// `event` also gets the structure of the block that the thread has released last.
fn with_structures(thread: &Thread, event: impl FnOnce(&mut Structures, &mut Option<StructureId>)) {
    let Some(mut history) = history_of(thread) else { return };
    // Waiting for the lock may set `errno`.
    let _errno = SavedErrno::new();
    if let Some(mut shared) = shared::lock() {
        event(&mut shared.structures, &mut history.released);
    }
}

extern "C" fn block(thread: &Thread, entry: &BlockEntry, more_loaded: u64, more_stored: u64) {
    let mut counts = entry.counts;
    counts.bytes_loaded += more_loaded;
    counts.bytes_stored += more_stored;
    record(thread, |history| {
        let category = entry.categorize.map(|categorize| categorize()).filter(|name| !name.is_null());
        // SAFETY: the program's function returns a C string.
        let category = category.map(|name| unsafe { CStr::from_ptr(name) }.to_string_lossy());
        let place = (FunctionId(entry.function), entry.line as u32);
        history.blocks.add(&counts, place, category.as_deref(), entry.blocks_per_line);
    });
}

fn record(thread: &Thread, event: impl FnOnce(&mut History)) {
    thread.has_history.store(true, Relaxed);
    if IS_COUNTING.load(Relaxed)
        && let Some(mut history) = history_of(thread)
    {
        event(&mut history);
    }
}

/// A signal handler that has interrupted a hook gets no history, and its event counts as lost.
fn history_of(thread: &Thread) -> Option<MutexGuard<'_, History>> {
    let history = thread.try_lock_history();
    if history.is_none() && IS_COUNTING.load(Relaxed) {
        thread.lost_events.fetch_add(1, Relaxed);
    }
    history
}
