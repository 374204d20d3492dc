//! The runtime of programs that count.
//!
//! Instrumented code adds to slots that belong to its thread, so it needs no lock and no atomic step. It comes here
//! once for each thread and object, and otherwise only for the options that follow addresses, calls or blocks.
//!
//! Every executable and shared library that the wrappers link has a copy of this library. The entry points below hand
//! over to the first copy that the dynamic linker can see, so a process has one set of counts and one report.

mod blocks;
mod memory;
mod output;
mod process;
mod reuse;
mod shadow;
mod system;
mod thread;

use cere_count::abi::{Attachment, ObjectEntry};
use std::ffi::c_int;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

#[global_allocator]
static ALLOCATOR: memory::Arenas = memory::Arenas::new();

#[repr(C)]
pub struct Runtime {
    load: unsafe extern "C" fn(*mut ObjectEntry),
    unload: unsafe extern "C" fn(*mut ObjectEntry),
    attach: unsafe extern "C" fn(*mut ObjectEntry, *mut Attachment),
    enable: extern "C" fn(c_int),
}

const OWN: Runtime =
    Runtime { load: process::load, unload: process::unload, attach: process::attach, enable: process::enable };

#[unsafe(export_name = "__cere_count_runtime_1")]
pub static EXPORTED: Runtime = OWN;

fn runtime() -> &'static Runtime {
    static CHOSEN: AtomicPtr<Runtime> = AtomicPtr::new(std::ptr::null_mut());
    thread_local!(static IS_LOOKING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });
    // A look-up that fails calls `malloc`, which may be the program's own, and instrumented.
    if CHOSEN.load(SeqCst).is_null() && !IS_LOOKING.replace(true) {
        let _errno = system::KeptErrno::new();
        // SAFETY: the name is a C string, and `dlerror` only forgets the failure.
        let found = unsafe {
            let found = libc::dlsym(libc::RTLD_DEFAULT, c"__cere_count_runtime_1".as_ptr());
            if found.is_null() {
                libc::dlerror();
            }
            found.cast::<Runtime>().as_ref()
        };
        CHOSEN.store(std::ptr::from_ref(found.unwrap_or(&OWN)).cast_mut(), SeqCst);
    }
    // SAFETY: it is a static of this object, or of one that `dlsym` has made this one depend on.
    unsafe { CHOSEN.load(SeqCst).as_ref() }.unwrap_or(&OWN)
}

/// # Safety
/// For an object's first constructor, with the entry that the plugin made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __cere_count_load_1(object: *mut ObjectEntry) {
    // SAFETY: the same contract.
    unsafe { (runtime().load)(object) }
}

/// # Safety
/// For an object's last destructor, with the same entry.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __cere_count_unload_1(object: *mut ObjectEntry) {
    // SAFETY: the same contract.
    unsafe { (runtime().unload)(object) }
}

/// # Safety
/// For a thread that finds the object's thread-local `attachment` empty.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __cere_count_attach_1(object: *mut ObjectEntry, attachment: *mut Attachment) {
    // SAFETY: the same contract.
    unsafe { (runtime().attach)(object, attachment) }
}

#[unsafe(no_mangle)]
pub extern "C" fn bf_enable_counting(enable: c_int) {
    (runtime().enable)(enable);
}
