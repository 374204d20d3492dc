//! Follows the application's threads and forked processes as they start and end.
//!
//! We see a thread start by standing in front of `pthread_create`, and end by the destructor of a thread-specific key. A thread
//! that started in another way is enrolled when it first reaches the hook.

use crate::identity::Identity;
use crate::objects::NextFunction;
use crate::session::{self, Session};
use crate::stacks::{self, PlannedStack};
use crate::thread_state::ThreadState;
use crate::{arch, child, openmp, probes, process, recording, sampler, threads};
use cere_process::Addr;
use cere_process::signal::Held;
use cere_process::sys::{self, Result};
use libc::{c_void, pthread_attr_t, pthread_key_t, pthread_t};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// This bit marks the lineage of a thread whose start we did not see. Such threads are numbered as they appear.
const UNSEEN_START: u64 = 1 << 63;

/// Starts to watch the calling process, and all of its threads.
pub fn begin_process(session: &Session, identity: Identity) -> Result<()> {
    let _held = process::begin(session, identity)?;
    enrol();
    threads::each(process::follow);
    Ok(())
}

/// Puts the calling thread on the list of threads, unless it is there.
pub fn enrol() -> &'static ThreadState {
    static UNSEEN_STARTS: AtomicU64 = AtomicU64::new(0);
    let thread = ThreadState::current();
    if thread.id.load(Relaxed) != 0 {
        return thread;
    }
    let id = sys::thread_id();
    let held = Held::all();
    thread.id.store(id, Relaxed);
    if id != sys::process_id() && thread.lineage.load(Relaxed) == 0 {
        thread.lineage.store(UNSEEN_START | UNSEEN_STARTS.fetch_add(1, Relaxed), Relaxed);
    }
    // A thread whose end we would miss must not be listed, since the list points into its storage.
    if watch_for_end(thread) {
        threads::add(thread, &held);
    }
    thread
}

/// Has [`on_thread_end`] called when the calling thread ends. Returns false if the C library refuses.
fn watch_for_end(thread: &ThreadState) -> bool {
    static KEY: OnceLock<Option<pthread_key_t>> = OnceLock::new();
    let Some(key) = *KEY.get_or_init(register_handlers) else { return false };
    // SAFETY: the key exists, and its value is never read.
    unsafe { libc::pthread_setspecific(key, Addr::of(thread).pointer()) == 0 }
}

fn register_handlers() -> Option<pthread_key_t> {
    let mut key = 0;
    // SAFETY: each handler is registered for the moment that it expects, and lives as long as the process.
    unsafe {
        libc::pthread_atfork(Some(before_fork), None, Some(after_fork_in_child));
        (libc::pthread_key_create(&raw mut key, Some(on_thread_end)) == 0).then_some(key)
    }
}

/// # Safety
/// The calling thread must be ending.
unsafe extern "C" fn on_thread_end(_: *mut c_void) {
    let thread = ThreadState::current();
    let held = Held::all();
    thread.busy.store(1, Relaxed);
    threads::remove(thread, &held);
    threads::WORKERS.fetch_sub(thread.is_worker.load(Relaxed).into(), Relaxed);
    if let Some(probes) = probes::take(thread) {
        probes.end();
    }
    sampler::stop_following(thread);
    // SAFETY: an ending thread is back on its own stack, and `busy` keeps the hook from leaving it.
    unsafe {
        stacks::free_signal_stacks();
        stacks::free_hook_stack();
    }
}

/// The parent claims its child's identity, because two children would race for theirs, and so swap them from run to run.
extern "C" fn before_fork() {
    let Some(session) = Session::get() else { return };
    if child::is_running() {
        return;
    }
    let first = session.first_identity;
    let key = first.claim_next(&session.folder).unwrap_or(first).key;
    let thread = ThreadState::current();
    thread.child_program_count.store(key.program.1, Relaxed);
    thread.child_command_count.store(key.command.1, Relaxed);
}

/// Makes a forked child a process of its own, with its own files and counts.
///
/// # Safety
/// The caller must be the process's only thread.
unsafe extern "C" fn after_fork_in_child() {
    let thread = ThreadState::current();
    // SAFETY: the caller is alone.
    unsafe {
        threads::forget_after_fork();
        recording::forget_after_fork();
    }
    drop(probes::take(thread));
    for word in [&thread.id, &thread.lineage, &thread.threads_started, &thread.timer] {
        word.store(0, Relaxed);
    }
    thread.is_worker.store(false, Relaxed);
    for cell in &thread.cells[..Session::region_count()] {
        cell.countdown.store(0, Relaxed);
    }
    enrol();
    // SAFETY: the caller is alone.
    unsafe { process::forget_after_fork() };
    if let Some(session) = Session::get()
        && let Err(errno) = identity_after_fork(session, thread).and_then(|identity| begin_process(session, identity))
    {
        session::give_up(errno);
    }
}

fn identity_after_fork(session: &Session, thread: &ThreadState) -> Result<Identity> {
    let mut identity = session.first_identity;
    identity.key.program.1 = thread.child_program_count.load(Relaxed);
    identity.key.command.1 = thread.child_command_count.load(Relaxed);
    if identity.key == session.first_identity.key {
        // The parent could not claim one. Trying again gives the cause.
        return identity.claim_next(&session.folder);
    }
    Ok(identity)
}

/// The function that the application wants a new thread to run, and its argument.
#[derive(Clone, Copy)]
#[repr(C)]
struct Start {
    function: Addr,
    argument: Addr,
}

/// What a thread tells the one that it starts.
struct NewThread {
    start: Start,
    lineage: u64,
    stack_depth: u64,
}

impl NewThread {
    /// Returns the argument for [`thread_entry`]. It is never freed.
    fn announce(start: Start, stack: &PlannedStack) -> Addr {
        let parent = enrol();
        let number = parent.threads_started.fetch_add(1, Relaxed) + 1;
        let lineage = parent.lineage.load(Relaxed).rotate_left(21) ^ number;
        parent.is_leader.fetch_or(openmp::is_runtime_code(start.function), Relaxed);
        Addr::of(Box::into_raw(Box::new(Self { start, lineage, stack_depth: stack.depth })))
    }
}

/// Every thread starts here. It then jumps to its own function, so none of our frames stays on its stack.
#[unsafe(naked)]
unsafe extern "C" fn thread_entry(new: &NewThread) {
    arch::start_thread_after!(on_thread_start)
}

extern "C" fn on_thread_start(new: &NewThread) -> Start {
    let thread = ThreadState::current();
    let is_worker = openmp::is_runtime_code(new.start.function);
    thread.lineage.store(new.lineage, Relaxed);
    thread.stack_depth.store(new.stack_depth, Relaxed);
    thread.is_worker.store(is_worker, Relaxed);
    threads::WORKERS.fetch_add(is_worker.into(), Relaxed);
    process::follow(enrol());
    new.start
}

/// # Safety
/// As for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn pthread_create(
    thread: *mut pthread_t,
    attributes: *const pthread_attr_t,
    function: Addr,
    argument: Addr,
) -> i32 {
    type Create = unsafe extern "C" fn(*mut pthread_t, *const pthread_attr_t, Addr, Addr) -> i32;
    static REAL: NextFunction = NextFunction::new(c"pthread_create");
    // SAFETY: the next definition has this signature. The new thread still runs the caller's function on its argument.
    unsafe {
        let real = std::mem::transmute::<u64, Create>(REAL.address());
        let stack = PlannedStack::of(attributes.as_ref());
        let attributes = stack.enlarged.as_ref().map_or(attributes, std::ptr::from_ref);
        let new = NewThread::announce(Start { function, argument }, &stack);
        real(thread, attributes, Addr::of(thread_entry as *const ()), new)
    }
}

/// The C library's `thrd_create` does not go through [`pthread_create`].
///
/// # Safety
/// As for the C library's function.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn thrd_create(thread: *mut pthread_t, function: Addr, argument: Addr) -> i32 {
    type Create = unsafe extern "C" fn(*mut pthread_t, Addr, Addr) -> i32;
    static REAL: NextFunction = NextFunction::new(c"thrd_create");
    // SAFETY: the next definition has this signature. The new thread still runs the caller's function on its argument.
    unsafe {
        let real = std::mem::transmute::<u64, Create>(REAL.address());
        let new = NewThread::announce(Start { function, argument }, &PlannedStack::of(None));
        real(thread, Addr::of(thread_entry as *const ()), new)
    }
}
