//! Everything that the process's threads have counted.
//!
//! It is needed only for rare events: loading an object, a thread's start and end, a pause, `fork`, and the report.
//! None of those is on the hot path, so one lock serves.

use crate::call_paths::{FunctionCopy, Scope, Scopes};
use crate::guards::{BlockedSignals, SavedErrno};
use crate::memory::{self, Words};
use crate::shadow::{SetView, Shadow};
use crate::shared;
use crate::thread::{History, Thread};
use cere_count::abi::{ObjectEntry, UnitEntry};
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

const SLOT_BYTES: usize = size_of::<u64>();

/// Says whether the hooks record. Slots always count, and what they have gained during a pause is subtracted.
pub static IS_COUNTING: AtomicBool = AtomicBool::new(true);

/// An executable or a shared library.
pub struct Object {
    /// The addresses of its section of slots.
    pub section: Range<usize>,
    pub units: Vec<SealedUnit>,
    pub is_loaded: bool,
    /// Whether its slots hold addresses, which no later thread may carry on with.
    pub has_history: bool,
    /// Whether the program has a `bf_categorize_counters`.
    pub has_categories: bool,
}

impl Object {
    pub fn slot_count(&self) -> usize {
        self.section.len() / SLOT_BYTES
    }
}

/// One compiled file of an object.
pub struct SealedUnit {
    /// The position of its slots among the object's.
    pub first_slot: usize,
    /// A copy of its table of costs, since `dlclose` may unmap the original before the report.
    pub table: Vec<u8>,
}

/// One thread's slots for a whole object, or for one function on one call path.
pub struct SlotBlock {
    pub object: usize,
    pub call_path: Option<PathSlots>,
    /// Instrumented code adds to these, and nothing else writes them.
    live: Words,
    /// While counting, these are what must be added to `live` to get the counts. During a pause, they are the counts
    /// themselves. An empty vector stands for all zeros.
    pub offsets: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct PathSlots {
    /// The position of the function's slots among the object's.
    pub first_slot: usize,
    pub scope: Scope,
}

impl SlotBlock {
    /// Replaces each offset by `new_offset(offset, live)`.
    fn update_offsets(&mut self, new_offset: impl Fn(u64, u64) -> u64) {
        self.offsets.resize(self.live.len(), 0);
        for (offset, live) in self.offsets.iter_mut().zip(self.live) {
            *offset = new_offset(*offset, live.load(Relaxed));
        }
    }
}

/// What connects one thread with one object.
pub struct Attached {
    pub slots: Words,
    /// The address of the thread-local variable that leads to the slots, until the thread ends.
    pub variable: Option<usize>,
}

pub struct Process {
    pub objects: Vec<Object>,
    pub slot_blocks: Vec<SlotBlock>,
    pub threads: Vec<&'static Thread>,
    /// The records of threads that have ended. A new thread carries on with one, so that memory grows only with the
    /// threads that are alive at once.
    pub idle_threads: Vec<&'static Thread>,
    /// The keys are the numbers of a thread and of an object.
    pub attachments: BTreeMap<(usize, usize), Attached>,
    pub scopes: Scopes,
    /// The bytes that each scope has touched.
    pub byte_sets: BTreeMap<Scope, &'static Shadow>,
    /// The keys are a thread's number and the scope of a set.
    views: BTreeMap<(usize, Scope), &'static SetView>,
    /// This key holds each thread's [`Thread`], and its destructor tells us of the thread's end.
    pub thread_key: Option<libc::pthread_key_t>,
}

static PROCESS: Mutex<Process> = Mutex::new(Process {
    objects: Vec::new(),
    slot_blocks: Vec::new(),
    threads: Vec::new(),
    idle_threads: Vec::new(),
    attachments: BTreeMap::new(),
    scopes: Scopes::new(),
    byte_sets: BTreeMap::new(),
    views: BTreeMap::new(),
    thread_key: None,
});

/// The fields are dropped in this order, so no handler runs before the lock is free.
pub struct LockedProcess {
    process: MutexGuard<'static, Process>,
    _signals: BlockedSignals,
    _errno: SavedErrno,
}

/// Under this lock, do nothing that may call the program's own code, as `malloc` may.
pub fn lock() -> LockedProcess {
    let errno = SavedErrno::new();
    let signals = BlockedSignals::new();
    let process = PROCESS.lock().unwrap_or_else(PoisonError::into_inner);
    LockedProcess { process, _signals: signals, _errno: errno }
}

impl Deref for LockedProcess {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for LockedProcess {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

/// # Safety
/// The `units` must be entries that the plugin made, in an object that is mapped.
unsafe fn add_variables(units: &[UnitEntry]) {
    for unit in units.iter().filter(|unit| unit.variable_count > 0) {
        let Some(mut shared) = shared::lock() else { return };
        // SAFETY: the entry points to that many variables, and each of those to its label.
        unsafe {
            for variable in std::slice::from_raw_parts(unit.variables, unit.variable_count) {
                let structure = shared.structures.labelled(variable.label);
                shared.structures.add_variable(variable.address, variable.bytes, structure);
            }
        }
    }
}

impl Process {
    /// Returns the object's position in `objects`, and adds it if it is new.
    ///
    /// # Safety
    /// `entry` must be one that the plugin made, in an object that is mapped.
    pub unsafe fn find_or_add_object(&mut self, entry: *mut ObjectEntry) -> usize {
        // SAFETY: the caller vouches for the entry, and the lock makes this the only reference.
        let entry = unsafe { &mut *entry };
        if entry.number == 0 {
            // SAFETY: the linker has put the units' entries side by side, between these two pointers.
            let unit_entries =
                unsafe { std::slice::from_raw_parts(entry.units, entry.units_end.offset_from_unsigned(entry.units)) };
            let mut units = Vec::with_capacity(unit_entries.len());
            for unit in unit_entries {
                // SAFETY: each entry points to its table.
                let table = unsafe { std::slice::from_raw_parts(unit.table, unit.table_bytes) };
                units.push(SealedUnit { first_slot: (unit.slots - entry.slots) / SLOT_BYTES, table: table.to_vec() });
            }
            // SAFETY: the entries are the plugin's.
            unsafe { add_variables(unit_entries) };
            self.objects.push(Object {
                section: entry.slots..entry.slots_end,
                units,
                is_loaded: true,
                has_history: unit_entries.iter().any(|unit| unit.has_history != 0),
                has_categories: unit_entries.iter().any(|unit| unit.categorize.is_some()),
            });
            entry.number = self.objects.len();
        }
        entry.number - 1
    }

    pub fn add_slot_block(&mut self, object: usize, call_path: Option<PathSlots>, slot_count: usize) -> Words {
        let live = memory::leak_words(slot_count);
        self.slot_blocks.push(SlotBlock { object, call_path, live, offsets: Vec::new() });
        live
    }

    /// Returns new slots for a thread's calls of `callee` from `caller`, and the scope of that path.
    pub fn add_call_path(&mut self, caller: Scope, callee: FunctionCopy) -> (Words, Scope) {
        // An object that was unloaded may have had the same addresses, so we take the newest.
        let object = self.objects.iter().rposition(|object| object.section.contains(&callee.slots));
        let object = object.expect("a thread attaches to an object before it runs its code");
        let first_slot = (callee.slots - self.objects[object].section.start) / SLOT_BYTES;
        let scope = self.scopes.find_or_add(caller, callee.function);
        let slots = self.add_slot_block(object, Some(PathSlots { first_slot, scope }), callee.slot_count);
        (slots, scope)
    }

    /// Returns the thread's view of the set of bytes that `scope` has touched.
    pub fn view(&mut self, thread: &Thread, scope: Scope) -> &'static SetView {
        let set = *self.byte_sets.entry(scope).or_insert_with(Shadow::leak);
        self.views.entry((thread.number, scope)).or_insert_with(|| SetView::leak(set))
    }

    /// Pauses counting in all threads, or resumes it.
    pub fn set_counting(&mut self, is_counting: bool) {
        if IS_COUNTING.swap(is_counting, SeqCst) == is_counting {
            return;
        }
        let new_offset = if is_counting { u64::wrapping_sub } else { u64::wrapping_add };
        for block in &mut self.slot_blocks {
            block.update_offsets(new_offset);
        }
        // Without its caches, instrumented code cannot add to the footprint by itself.
        for thread in &self.threads {
            thread.footprint.clear_caches();
        }
    }

    /// Forgets all that has been counted.
    pub fn restart(&mut self) {
        let is_counting = IS_COUNTING.load(SeqCst);
        for block in &mut self.slot_blocks {
            block.update_offsets(|_, live| if is_counting { live.wrapping_neg() } else { 0 });
        }
        for view in self.views.values() {
            view.clear_cache();
        }
        for set in self.byte_sets.values() {
            set.clear();
        }
        for thread in &self.threads {
            thread.footprint.clear();
            thread.lost_events.store(0, Relaxed);
            if let Some(mut history) = thread.try_lock_history() {
                *history = History::default();
            }
        }
        if let Some(mut shared) = shared::lock() {
            shared.structures.take_usage();
            shared.cache = None;
        }
    }
}
