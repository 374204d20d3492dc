//! Knows the application's threads, by standing before `pthread_create`.

use crate::local::Local;
use crate::{arch, openmp, sampler, stacks};
use cere_process::signal::Held;
use cere_process::sys;
use cere_process::{Addr, Lock};
use libc::{c_void, pthread_attr_t, pthread_t};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Marks the lineage of a thread whose start we did not see. Those are numbered as they appear.
const FOUNDLING: u64 = 1 << 63;

/// By the kernel's id.
static LIVING: Lock<BTreeMap<u64, &'static Local>> = Lock::new(BTreeMap::new());
static WORKERS: AtomicU64 = AtomicU64::new(0);

/// No thread ends while `action` has it.
pub fn each(mut action: impl FnMut(&'static Local)) {
    let _held = Held::all();
    LIVING.with(|living| living.values().for_each(|thread| action(thread)));
}

/// How many threads the OpenMP runtime has.
pub fn workers() -> u64 {
    WORKERS.load(Relaxed)
}

/// Puts the calling thread on the list, unless it is there.
pub fn enrol() -> &'static Local {
    static FOUNDLINGS: AtomicU64 = AtomicU64::new(0);
    static KEY: OnceLock<Option<libc::pthread_key_t>> = OnceLock::new();
    let thread = Local::current();
    if thread.id.load(Relaxed) != 0 {
        return thread;
    }
    let (id, _held) = (sys::thread_id(), Held::all());
    thread.id.store(id, Relaxed);
    if id != sys::process_id() && thread.lineage.load(Relaxed) == 0 {
        thread.lineage.store(FOUNDLING | FOUNDLINGS.fetch_add(1, Relaxed), Relaxed);
    }
    // SAFETY: both handlers are plain functions that live as long as the process, and the key's value is never read.
    unsafe {
        let key = KEY.get_or_init(|| {
            libc::pthread_atfork(Some(crate::before_fork), None, Some(after_fork));
            let mut key = 0;
            (libc::pthread_key_create(&raw mut key, Some(at_end)) == 0).then_some(key)
        });
        if key.is_some_and(|key| libc::pthread_setspecific(key, Addr::of(thread).pointer()) == 0) {
            LIVING.with(|living| living.insert(id, thread));
        }
    }
    thread
}

extern "C" fn at_end(_: *mut c_void) {
    let (thread, _held) = (Local::current(), Held::all());
    thread.busy.store(1, Relaxed);
    LIVING.with(|living| living.remove(&thread.id.load(Relaxed)));
    WORKERS.fetch_sub(thread.is_worker.load(Relaxed).into(), Relaxed);
    thread.take_probes().into_iter().for_each(|probes| probes.end());
    sampler::stop_following(thread);
    stacks::take_away();
    arch::free_hook_stack(thread);
}

extern "C" fn after_fork() {
    let thread = Local::current();
    // SAFETY: the child has one thread, and signals are held wherever the lock is.
    drop(unsafe { LIVING.replace_after_fork(BTreeMap::new()) });
    drop(thread.take_probes());
    for word in [&WORKERS, &thread.id, &thread.lineage, &thread.children, &thread.timer] {
        word.store(0, Relaxed);
    }
    thread.is_worker.store(false, Relaxed);
    thread.cells.iter().for_each(|cell| cell.countdown.store(0, Relaxed));
    enrol();
    crate::on_fork();
}

/// A function for a new thread to run, and its argument.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Start(Addr, Addr);

pub struct Birth {
    start: Start,
    lineage: u64,
    stack_depth: u64,
}

impl Birth {
    fn of(start: Start, stack: &stacks::Planned) -> Addr {
        let parent = enrol();
        let lineage = parent.lineage.load(Relaxed).rotate_left(21) ^ (parent.children.fetch_add(1, Relaxed) + 1);
        parent.is_leader.fetch_or(openmp::is_runtime_code(start.0), Relaxed);
        Addr::of(Box::into_raw(Box::new(Self { start, lineage, stack_depth: stack.depth })))
    }
}

/// What a new thread does first. It then jumps to its own function, so none of our frames stays on its stack.
pub extern "C" fn on_birth(&Birth { start, lineage, stack_depth }: &Birth) -> Start {
    let (thread, is_worker) = (Local::current(), openmp::is_runtime_code(start.0));
    thread.lineage.store(lineage, Relaxed);
    thread.stack_depth.store(stack_depth, Relaxed);
    thread.is_worker.store(is_worker, Relaxed);
    WORKERS.fetch_add(is_worker.into(), Relaxed);
    crate::on_thread_start(enrol());
    start
}

/// The C library's own function of that name.
pub fn next(name: &CStr, known: &AtomicU64) -> u64 {
    if known.load(Relaxed) == 0 {
        // SAFETY: looks a name up.
        known.store(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) } as u64, Relaxed);
    }
    known.load(Relaxed)
}

/// # Safety
/// As for the C library's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    function: Addr,
    argument: Addr,
) -> i32 {
    type Create = unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Addr, Addr) -> i32;
    static REAL: AtomicU64 = AtomicU64::new(0);
    // SAFETY: the next definition has this signature. The new thread still runs the caller's function on its argument.
    unsafe {
        let real = std::mem::transmute::<u64, Create>(next(c"pthread_create", &REAL));
        let stack = stacks::Planned::of(attributes.as_ref());
        let attributes = stack.enlarged.as_ref().map_or(attributes, std::ptr::from_ref);
        real(thread, attributes, arch::thread_entry(), Birth::of(Start(function, argument), &stack))
    }
}

/// # Safety
/// As for the C library's own, which does not go through [`pthread_create`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn thrd_create(thread: *mut pthread_t, function: Addr, argument: Addr) -> i32 {
    type Create = unsafe extern "C" fn(*mut pthread_t, Addr, Addr) -> i32;
    static REAL: AtomicU64 = AtomicU64::new(0);
    // SAFETY: as in `pthread_create`.
    unsafe {
        let real = std::mem::transmute::<u64, Create>(next(c"thrd_create", &REAL));
        real(thread, arch::thread_entry(), Birth::of(Start(function, argument), &stacks::Planned::of(None)))
    }
}
