//! Everything that the process's threads have counted, and the events that need all of it: loading, a thread's start
//! and end, pauses, `fork`, and the report. None is on the hot path, so one lock serves.

use crate::memory::{self, Words};
use crate::shadow::{self, Cache, Shadow, View};
use crate::system::{KeptErrno, NoSignals};
use crate::thread::{COUNTING, Code, History, Thread};
use crate::{blocks, output};
use cere_count::abi::{Attachment, ObjectEntry};
use cere_count::table::{FunctionId, Unit};
use cere_count::tally::{CallPath, Tally, add_all};
use cere_dumps_format::envelope::Record;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut, Range};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

/// A function or a call path, over all threads.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScopeNumber(usize);
pub const WHOLE_PROGRAM: ScopeNumber = ScopeNumber(usize::MAX);

/// An executable or a shared library. Its tables are copied, since `dlclose` may unmap it before the report.
struct Object {
    slots: Range<usize>,
    /// The position of each unit's slots among the object's, and its sealed table.
    units: Vec<(usize, Vec<u8>)>,
    is_loaded: bool,
}

/// One thread's slots for an object, or for a function on one call path.
struct Block {
    object: usize,
    /// For a function: the position of its slots among the object's, and the path.
    call: Option<(usize, ScopeNumber)>,
    live: Words,
    /// What to add to `live` while counting; during a pause, the counts themselves. Empty for all zeros.
    offsets: Vec<u64>,
}

pub struct Process {
    objects: Vec<Object>,
    blocks: Vec<Block>,
    threads: Vec<&'static Thread>,
    /// Of threads that have ended. A new thread carries on with one, so memory follows the threads alive at once.
    idle: Vec<&'static Thread>,
    /// By thread and object: the slots, and the address of the thread-local variable that leads to them.
    attachments: BTreeMap<(usize, usize), (Words, Option<usize>)>,
    /// Each scope's caller and function, and the reverse.
    scopes: Vec<(ScopeNumber, FunctionId)>,
    scope_numbers: BTreeMap<(ScopeNumber, FunctionId), ScopeNumber>,
    sets: BTreeMap<ScopeNumber, &'static Shadow>,
    views: BTreeMap<(usize, ScopeNumber), &'static View>,
    /// Holds each thread's [`Thread`], and tells of its end.
    key: Option<libc::pthread_key_t>,
}

static PROCESS: Mutex<Process> = Mutex::new(Process {
    objects: Vec::new(),
    blocks: Vec::new(),
    threads: Vec::new(),
    idle: Vec::new(),
    attachments: BTreeMap::new(),
    scopes: Vec::new(),
    scope_numbers: BTreeMap::new(),
    sets: BTreeMap::new(),
    views: BTreeMap::new(),
    key: None,
});

pub struct Locked {
    process: MutexGuard<'static, Process>,
    _signals: NoSignals,
    _errno: KeptErrno,
}

/// Nothing that may call the program's own code, as `malloc` may, is done under this lock.
pub fn lock() -> Locked {
    let (_errno, _signals) = (KeptErrno::new(), NoSignals::new());
    Locked { process: PROCESS.lock().unwrap_or_else(PoisonError::into_inner), _signals, _errno }
}

impl Deref for Locked {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Locked {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Block {
    fn adjust(&mut self, offset: impl Fn(u64, u64) -> u64) {
        self.offsets.resize(self.live.len(), 0);
        self.offsets.iter_mut().zip(self.live).for_each(|(old, live)| *old = offset(*old, live.load(Relaxed)));
    }
}

impl Process {
    /// # Safety
    /// `entry` is one that the plugin made, in an object that is mapped.
    unsafe fn object(&mut self, entry: *mut ObjectEntry) -> usize {
        // SAFETY: the caller says so, and the lock makes this the only reference.
        let entry = unsafe { &mut *entry };
        if entry.number == 0 {
            // SAFETY: the linker has put the units' entries side by side, and each points to its table.
            let units = unsafe {
                let units = std::slice::from_raw_parts(entry.units, entry.units_end.offset_from_unsigned(entry.units));
                units.iter().map(|unit| (unit.slots, std::slice::from_raw_parts(unit.table, unit.table_bytes)))
            };
            let units = units.map(|(slots, table)| ((slots - entry.slots) / 8, table.to_vec())).collect();
            self.objects.push(Object { slots: entry.slots..entry.slots_end, units, is_loaded: true });
            entry.number = self.objects.len();
        }
        entry.number - 1
    }

    fn add_block(&mut self, object: usize, call: Option<(usize, ScopeNumber)>, slots: usize) -> Words {
        let live = memory::words(slots);
        self.blocks.push(Block { object, call, live, offsets: Vec::new() });
        live
    }

    pub fn scope(&mut self, caller: ScopeNumber, function: FunctionId) -> ScopeNumber {
        *self.scope_numbers.entry((caller, function)).or_insert_with(|| {
            self.scopes.push((caller, function));
            ScopeNumber(self.scopes.len() - 1)
        })
    }

    fn path(&self, scope: ScopeNumber) -> CallPath {
        std::iter::successors(self.scopes.get(scope.0), |call| self.scopes.get(call.0.0)).map(|call| call.1).collect()
    }

    pub fn add_call_path(&mut self, caller: ScopeNumber, code: Code) -> (Words, ScopeNumber) {
        let object = self.objects.iter().rposition(|object| object.slots.contains(&code.slots));
        let object = object.expect("a thread attaches to an object before it runs its code");
        let (position, scope) =
            ((code.slots - self.objects[object].slots.start) / 8, self.scope(caller, code.function));
        (self.add_block(object, Some((position, scope)), code.slot_count), scope)
    }

    pub fn view(&mut self, thread: &Thread, scope: ScopeNumber) -> &'static View {
        let set = *self.sets.entry(scope).or_insert_with(Shadow::leak);
        self.views.entry((thread.number, scope)).or_insert_with(|| View::leak(set))
    }

    fn own_thread(&self) -> Option<&'static Thread> {
        // SAFETY: the key holds nothing but leaked threads.
        unsafe { libc::pthread_getspecific(self.key?).cast::<Thread>().as_ref() }
    }

    fn set_counting(&mut self, counting: bool) {
        if COUNTING.swap(counting, SeqCst) != counting {
            let offset = if counting { u64::wrapping_sub } else { u64::wrapping_add };
            self.blocks.iter_mut().for_each(|block| block.adjust(offset));
            self.threads.iter().flat_map(|thread| &thread.footprint.caches).for_each(Cache::clear);
        }
    }

    /// Forgets what has been counted.
    fn restart(&mut self) {
        let counting = COUNTING.load(SeqCst);
        self.blocks.iter_mut().for_each(|block| block.adjust(|_, live| if counting { live.wrapping_neg() } else { 0 }));
        self.views.values().for_each(|view| view.cache.clear());
        self.sets.values().for_each(|set| set.clear());
        for thread in &self.threads {
            thread.footprint.caches.iter().for_each(Cache::clear);
            thread.footprint.planes.iter().for_each(Shadow::clear);
            thread.history().into_iter().for_each(|mut history| *history = History::default());
        }
    }

    /// During a pause.
    fn add_object(&self, number: usize, tally: &mut Tally, even_if_unused: bool) {
        let (object, blocks) = (&self.objects[number], self.blocks.iter().filter(|block| block.object == number));
        let (mut sums, mut calls) = (vec![0u64; object.slots.len() / 8], BTreeMap::<_, Vec<_>>::new());
        for block in blocks {
            match block.call {
                Some((position, scope)) => calls.entry(position).or_default().push((scope, &block.offsets)),
                None => sums.iter_mut().zip(&block.offsets).for_each(|(sum, more)| *sum = sum.wrapping_add(*more)),
            }
        }
        let mut starts: Vec<_> = object.units.iter().map(|unit| unit.0).chain([sums.len()]).collect();
        starts.sort_unstable();
        for &(start, ref table) in &object.units {
            let slots = start..starts[starts.partition_point(|&other| other <= start)];
            let has_run =
                sums[slots.clone()].iter().any(|&sum| sum != 0) || calls.range(slots.clone()).next().is_some();
            match (has_run || even_if_unused).then(|| Unit::unseal(table)) {
                Some(Ok(unit)) => {
                    tally.add_unit(&unit, &sums[slots]);
                    for function in &unit.functions {
                        let paths = calls.get(&(start + function.first_slot as usize)).into_iter().flatten();
                        for (scope, slots) in paths.filter(|path| !path.1.is_empty()) {
                            tally.add_function(self.path(*scope), function, slots);
                        }
                    }
                }
                Some(Err(problem)) => drop(tally.warnings.insert(format!("A file's counts are left out: {problem}"))),
                None => {}
            }
        }
    }

    /// During a pause.
    fn tally(&self) -> Tally {
        let mut tally = Tally::default();
        // Only the code that ran decides what is reported, unless none did.
        for even_if_unused in [false, true] {
            if tally.features.is_none() {
                (0..self.objects.len()).for_each(|object| self.add_object(object, &mut tally, even_if_unused));
            }
        }
        for (&scope, set) in &self.sets {
            tally.rows.entry(self.path(scope)).and_modify(|row| row.unique_bytes = shadow::bytes_in([*set]));
        }
        tally.footprint = shadow::histogram(self.threads.iter().map(|thread| &thread.footprint));
        tally.unique_bytes = match tally.features {
            Some(features) if features.footprint => tally.footprint.values().sum(),
            _ => shadow::bytes_in(self.sets.values().copied()),
        };
        for thread in &self.threads {
            // Its owner lets go soon, unless a signal handler that interrupted it is ending the program.
            let deadline = Instant::now() + Duration::from_secs(2);
            let attempts = std::iter::repeat_with(|| thread.history());
            let Some(mut history) = attempts.take_while(|_| Instant::now() < deadline).flatten().next() else {
                tally.warnings.insert("An interrupted thread's blocks and reuse distances are left out.".into());
                continue;
            };
            let History { reuse, mut blocks } = std::mem::take(&mut *history);
            add_all(&mut tally.reuse_distances, (0..).zip(reuse.distances).filter(|bin| bin.1 > 0));
            tally.blocks.append(&mut blocks.lines);
            if blocks.overflowed {
                let most = blocks::MAX_LINES;
                tally
                    .warnings
                    .insert(format!("A thread's blocks after line {most} are in one line: raise -bf-merge-bb."));
            }
        }
        tally
    }
}

pub unsafe extern "C" fn load(entry: *mut ObjectEntry) {
    static STARTED: Once = Once::new();
    let _errno = KeptErrno::new();
    // SAFETY: the entry point's contract.
    unsafe { lock().object(entry) };
    STARTED.call_once(|| {
        output::prepare();
        // SAFETY: the C library forgets these handlers when this object is unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(in_child)) };
    });
}

pub unsafe extern "C" fn unload(entry: *mut ObjectEntry) {
    let (_errno, mut process) = (KeptErrno::new(), lock());
    // SAFETY: the entry point's contract.
    let object = unsafe { process.object(entry) };
    process.objects[object].is_loaded = false;
    if process.objects.iter().any(|object| object.is_loaded) {
        return;
    }
    let was_counting = COUNTING.load(SeqCst);
    process.set_counting(false);
    let tally = process.tally();
    // This may be a `dlclose`: our own code may be about to go, or more objects to come.
    process.restart();
    process.set_counting(was_counting);
    if let Some(key) = process.key.take() {
        // SAFETY: the key is ours, and is not used again.
        unsafe { libc::pthread_key_delete(key) };
    }
    drop(process);
    output::report(tally);
}

pub unsafe extern "C" fn attach(entry: *mut ObjectEntry, attachment: *mut Attachment) {
    let (_errno, _signals, mut process) = (KeptErrno::new(), NoSignals::new(), lock());
    if process.key.is_none() {
        let mut key = 0;
        // SAFETY: `unload` deletes the key before `detach` can be unmapped.
        process.key = (unsafe { libc::pthread_key_create(&mut key, Some(detach)) } == 0).then_some(key);
    }
    let thread = process.own_thread().or_else(|| process.idle.pop()).unwrap_or_else(|| {
        let thread = Thread::leak(process.threads.len());
        process.threads.push(thread);
        thread
    });
    // SAFETY: the entry point's contract.
    let object = unsafe { process.object(entry) };
    let (section, known) = (process.objects[object].slots.clone(), process.attachments.get(&(thread.number, object)));
    let slots = known.map(|known| known.0).unwrap_or_else(|| process.add_block(object, None, section.len() / 8));
    process.attachments.insert((thread.number, object), (slots, Some(attachment as usize)));
    let (distance, key) = ((slots.as_ptr() as usize).wrapping_sub(section.start), process.key);
    drop(process);
    let thread = std::ptr::from_ref(thread);
    // SAFETY: the variable is this thread's. It is filled first, since setting a key may call `malloc`.
    unsafe {
        attachment.write(Attachment { distance, thread: thread as usize });
        key.map(|key| libc::pthread_setspecific(key, thread.cast()));
    }
}

/// If another destructor then runs instrumented code, the thread attaches again.
unsafe extern "C" fn detach(thread: *mut c_void) {
    // SAFETY: the key holds nothing but leaked threads.
    let (thread, mut process) = (unsafe { &*thread.cast::<Thread>() }, lock());
    let Process { attachments, objects, idle, .. } = &mut *process;
    let mut is_free = !thread.has_history.load(Relaxed);
    for (&(_, object), (_, variable)) in attachments.range_mut((thread.number, 0)..(thread.number + 1, 0)) {
        match variable.take() {
            // SAFETY: the variable is this thread's, in an object that is still there.
            Some(address) if objects[object].is_loaded => unsafe {
                *(address as *mut Attachment) = Attachment::default()
            },
            Some(_) => is_free = false,
            None => {}
        }
    }
    if is_free {
        thread.leave_all_calls();
        idle.push(thread);
    }
}

pub extern "C" fn enable(enable: c_int) {
    lock().set_counting(enable != 0);
}

thread_local!(static HELD_OVER_FORK: Cell<Option<ManuallyDrop<Locked>>> = const { Cell::new(None) });

extern "C" fn before_fork() {
    HELD_OVER_FORK.set(Some(ManuallyDrop::new(lock())));
}

extern "C" fn after_fork() {
    drop(HELD_OVER_FORK.take().map(ManuallyDrop::into_inner));
}

/// The parent reports what came before.
extern "C" fn in_child() {
    if let Some(mut process) = HELD_OVER_FORK.take().map(ManuallyDrop::into_inner) {
        process.restart();
        output::announce();
    }
}
