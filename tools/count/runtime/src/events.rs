//! What the runtime does when an object is loaded or unloaded, when a thread starts or ends, and at a `fork`.

use crate::guards::{BlockedSignals, SavedErrno};
use crate::process::{self, Attached, IS_COUNTING, LockedProcess, Process};
use crate::shared::{self, Shared};
use crate::thread::Thread;
use crate::{hooks, output, summing};
use cere_count::abi::{Attachment, ObjectEntry};
use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{MutexGuard, Once};

/// # Safety
/// `entry` must be one that the plugin made, in an object that is mapped.
pub unsafe extern "C" fn load(entry: *mut ObjectEntry) {
    static STARTED: Once = Once::new();
    let _errno = SavedErrno::new();
    // SAFETY: the caller vouches for the entry.
    unsafe { process::lock().find_or_add_object(entry) };
    STARTED.call_once(|| {
        output::prepare();
        // SAFETY: the C library forgets these handlers when this object is unloaded.
        unsafe { libc::pthread_atfork(Some(before_fork), Some(after_fork_in_parent), Some(after_fork_in_child)) };
    });
}

/// Writes the report if this was the last object.
///
/// # Safety
/// `entry` must be one that the plugin made, in an object that is mapped.
pub unsafe extern "C" fn unload(entry: *mut ObjectEntry) {
    let _errno = SavedErrno::new();
    let mut process = process::lock();
    // SAFETY: the caller vouches for the entry.
    let object = unsafe { process.find_or_add_object(entry) };
    process.objects[object].is_loaded = false;
    if let Some(mut shared) = shared::lock() {
        shared.structures.forget_labels();
    }
    if process.objects.iter().any(|object| object.is_loaded) {
        return;
    }
    let was_counting = IS_COUNTING.load(SeqCst);
    process.set_counting(false);
    let tally = summing::tally(&process);
    // This may be a `dlclose` and not the program's end. More objects may then come, or our own code may be about to go.
    process.restart();
    process.set_counting(was_counting);
    if let Some(key) = process.thread_key.take() {
        // SAFETY: the key is ours, and is not used again.
        unsafe { libc::pthread_key_delete(key) };
    }
    drop(process);
    output::report(tally);
}

/// Gives the calling thread its slots for an object.
///
/// # Safety
/// `entry` must be one that the plugin made, and `attachment` must be the calling thread's variable in that object.
pub unsafe extern "C" fn attach(entry: *mut ObjectEntry, attachment: *mut Attachment) {
    let _errno = SavedErrno::new();
    // Signals stay blocked after the lock is dropped, until the variable is filled.
    let _signals = BlockedSignals::new();
    let mut process = process::lock();
    let thread = calling_thread(&mut process);
    // SAFETY: the caller vouches for the entry.
    let object = unsafe { process.find_or_add_object(entry) };
    let slots = match process.attachments.get(&(thread.number, object)) {
        Some(attached) => attached.slots,
        None => {
            let slot_count = process.objects[object].slot_count();
            process.add_slot_block(object, None, slot_count)
        }
    };
    process.attachments.insert((thread.number, object), Attached { slots, variable: Some(attachment as usize) });
    thread.has_history.fetch_or(process.objects[object].has_history, Relaxed);
    let distance = (slots.as_ptr() as usize).wrapping_sub(process.objects[object].section.start);
    let key = process.thread_key;
    drop(process);

    let thread = std::ptr::from_ref(thread);
    // The variable is filled first, since setting a key may call `malloc`, which may be instrumented.
    // SAFETY: the variable is this thread's.
    unsafe { attachment.write(Attachment { distance, thread: thread as usize }) };
    if let Some(key) = key {
        // SAFETY: the key is ours, and the thread is leaked.
        unsafe { libc::pthread_setspecific(key, thread.cast()) };
    }
}

/// Returns the calling thread's record. A thread that has none takes over that of one that has ended, or gets a new one.
fn calling_thread(process: &mut Process) -> &'static Thread {
    if process.thread_key.is_none() {
        let mut key = 0;
        // SAFETY: `unload` deletes the key before `detach` can be unmapped.
        if unsafe { libc::pthread_key_create(&mut key, Some(detach)) } == 0 {
            process.thread_key = Some(key);
        }
    }
    if let Some(key) = process.thread_key
        // SAFETY: the key holds nothing but leaked threads.
        && let Some(thread) = unsafe { libc::pthread_getspecific(key).cast::<Thread>().as_ref() }
    {
        return thread;
    }
    if let Some(thread) = process.idle_threads.pop() {
        return thread;
    }
    let thread = Thread::leak(process.threads.len(), hooks::addresses());
    process.threads.push(thread);
    thread
}

/// Runs when a thread ends. It empties the thread's variables, so if another destructor then runs instrumented code,
/// the thread attaches again.
unsafe extern "C" fn detach(thread: *mut c_void) {
    // SAFETY: the key holds nothing but leaked threads.
    let thread = unsafe { &*thread.cast::<Thread>() };
    let mut process = process::lock();
    let Process { attachments, objects, idle_threads, .. } = &mut *process;
    let mut is_reusable = !thread.has_history.load(Relaxed);
    for (&(_, object), attached) in attachments.range_mut((thread.number, 0)..(thread.number + 1, 0)) {
        let Some(variable) = attached.variable.take() else { continue };
        if objects[object].is_loaded {
            // SAFETY: the variable is this thread's, in an object that is still there.
            unsafe { *(variable as *mut Attachment) = Attachment::default() };
        } else {
            is_reusable = false;
        }
    }
    if is_reusable {
        thread.leave_all_calls();
        idle_threads.push(thread);
    }
}

pub extern "C" fn enable(enable: c_int) {
    process::lock().set_counting(enable != 0);
}

/// # Safety
/// `tag` must be null, or a C string.
pub unsafe extern "C" fn tag(address: *const c_void, tag: *const c_char) {
    let _process = process::lock();
    if let Some(mut shared) = shared::lock().filter(|_| !tag.is_null()) {
        // SAFETY: the caller vouches for the string.
        shared.structures.tag(address.addr(), unsafe { CStr::from_ptr(tag) }.to_string_lossy().into());
    }
}

/// The fields are dropped in this order.
struct Locks {
    shared: Option<MutexGuard<'static, Shared>>,
    process: LockedProcess,
}

thread_local! {
    /// The forking thread holds the locks, so that the child gets a consistent copy. `ManuallyDrop` spares the variable a
    /// destructor, which the C library would register with `malloc`.
    static HELD_OVER_FORK: Cell<Option<ManuallyDrop<Locks>>> = const { Cell::new(None) };
}

extern "C" fn before_fork() {
    let process = process::lock();
    HELD_OVER_FORK.set(Some(ManuallyDrop::new(Locks { shared: shared::lock(), process })));
}

extern "C" fn after_fork_in_parent() {
    drop(HELD_OVER_FORK.take().map(ManuallyDrop::into_inner));
}

/// The child starts from zero, since the parent reports what came before.
extern "C" fn after_fork_in_child() {
    if let Some(Locks { shared, mut process }) = HELD_OVER_FORK.take().map(ManuallyDrop::into_inner) {
        drop(shared);
        process.restart();
        output::announce();
    }
}
