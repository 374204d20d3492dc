//! The runtime that is linked into programs that count.
//!
//! Instrumented code adds to *slots*, 64-bit counters that belong to its thread, so it needs no lock and no atomic
//! step. It calls the runtime once for each thread and object (an executable or a shared library) to get those slots.
//! After that it calls only the `hooks`, and only under the options that follow addresses, calls or blocks. When the
//! last object is unloaded, the runtime sums all threads' slots and writes the report.
//!
//! The program must not notice any of this. The runtime has its own allocator, keeps `errno`, and may be entered from a
//! signal handler or from the program's own `malloc`, since those can be instrumented too.
//!
//! Every executable and shared library that the wrappers link has a copy of this library. The entry points below hand
//! over to the first copy that the dynamic linker can see, so a process has one set of counts and one report.

mod blocks;
mod cache;
mod call_paths;
mod events;
mod files;
mod guards;
mod hooks;
mod memory;
mod output;
mod process;
mod reuse;
mod shadow;
mod shared;
mod structures;
mod summing;
mod thread;
mod ticks;

use cere_count::abi::{Attachment, ObjectEntry};
use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

#[global_allocator]
static ALLOCATOR: memory::ArenaAllocator = memory::ArenaAllocator::new();

/// The functions of one copy of the runtime, as the other copies see them.
#[repr(C)]
pub struct Runtime {
    load: unsafe extern "C" fn(*mut ObjectEntry),
    unload: unsafe extern "C" fn(*mut ObjectEntry),
    attach: unsafe extern "C" fn(*mut ObjectEntry, *mut Attachment),
    enable: extern "C" fn(c_int),
    tag: unsafe extern "C" fn(*const c_void, *const c_char),
}

/// This is a constant, because the dynamic linker may resolve [`EXPORTED`] to another object's copy.
const THIS_COPY: Runtime = Runtime {
    load: events::load,
    unload: events::unload,
    attach: events::attach,
    enable: events::enable,
    tag: events::tag,
};

#[unsafe(export_name = "__cere_count_runtime_2")]
pub static EXPORTED: Runtime = THIS_COPY;

/// Returns the copy of the runtime that serves the whole process.
fn runtime() -> &'static Runtime {
    static CHOSEN: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());
    thread_local!(static IS_LOOKING: Cell<bool> = const { Cell::new(false) });

    // A look-up that fails calls `malloc`, which may be the program's own, and instrumented. We then come here again.
    if CHOSEN.load(SeqCst).is_null() && !IS_LOOKING.replace(true) {
        let chosen = first_visible_copy().unwrap_or(&THIS_COPY);
        CHOSEN.store(std::ptr::from_ref(chosen).cast_mut(), SeqCst);
    }
    // SAFETY: it is a static of this object, or of one that `dlsym` has made this one depend on.
    unsafe { CHOSEN.load(SeqCst).as_ref() }.unwrap_or(&THIS_COPY)
}

fn first_visible_copy() -> Option<&'static Runtime> {
    let _errno = guards::SavedErrno::new();
    // SAFETY: the name is a C string, any symbol of that name is a `Runtime`, and `dlerror` only forgets the failure.
    unsafe {
        let found = libc::dlsym(libc::RTLD_DEFAULT, c"__cere_count_runtime_2".as_ptr());
        if found.is_null() {
            libc::dlerror();
        }
        found.cast::<Runtime>().as_ref()
    }
}

/// # Safety
/// Only an object's first constructor may call this, with the entry that the plugin made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __cere_count_load_2(object: *mut ObjectEntry) {
    // SAFETY: every copy of the runtime has the same contract as this function.
    unsafe { (runtime().load)(object) }
}

/// # Safety
/// Only an object's last destructor may call this, with the entry that the plugin made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __cere_count_unload_2(object: *mut ObjectEntry) {
    // SAFETY: every copy of the runtime has the same contract as this function.
    unsafe { (runtime().unload)(object) }
}

/// # Safety
/// Only a thread that finds the object's thread-local `attachment` empty may call this, with the entry that the plugin
/// made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __cere_count_attach_2(object: *mut ObjectEntry, attachment: *mut Attachment) {
    // SAFETY: every copy of the runtime has the same contract as this function.
    unsafe { (runtime().attach)(object, attachment) }
}

#[unsafe(no_mangle)]
pub extern "C" fn bf_enable_counting(enable: c_int) {
    (runtime().enable)(enable);
}

/// # Safety
/// `tag` must be null, or a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn bf_tag_data_region(address: *const c_void, tag: *const c_char) {
    // SAFETY: every copy of the runtime has the same contract as this function.
    unsafe { (runtime().tag)(address, tag) }
}
