//! The library that `cere` preloads into builds and runs, to learn what they read, write and ask for, with no help from the
//! build system or the program. It stands in front of the C library's functions and tells a [`Ledger`] about each call.
//!
//! It must not change what a program does. It may be called from a signal handler, from inside `malloc`, after `vfork` and on
//! a small stack, so it takes its memory straight from the kernel, keeps no descriptor open, and leaves `errno` alone.

mod cost;
mod files;
mod memory;
mod processes;
mod shells;

use cere_footprint::{LEDGER_VARIABLE, Ledger};
use libc::c_char;
use std::cell::Cell;
use std::ffi::{CStr, OsStr};
use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering::Relaxed};

#[global_allocator]
static ALLOCATOR: memory::Pages = memory::Pages;

thread_local! {
    /// The ledger's own calls to the C library come back here, and are not the program's.
    static IS_NOTING: Cell<bool> = const { Cell::new(false) };
}

/// Defines functions with the C library's names. In the body, `$next()` calls the C library's own with the same arguments.
/// The optional `mode` of `open` is passed on like any other argument, which the x86-64 calling convention allows.
macro_rules! interpose {
    ($($name:ident),+ = $signature:tt -> $result:ty, |$next:ident| $body:expr) => {
        $(interpose!(@one $name $signature $result, $next $body);)+
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) $result:ty, $next:ident $body:expr) => {
        /// # Safety
        /// As for the C library's function.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
            type Function = unsafe extern "C" fn($($type),*) -> $result;
            static NEXT: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());
            // SAFETY: the next definition of this name has this signature, and gets the caller's own arguments. The body
            // relies on no more than the caller promises to that function.
            unsafe {
                if NEXT.load(Relaxed).is_null() {
                    NEXT.store(libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()), Relaxed);
                }
                let $next = || std::mem::transmute::<*mut libc::c_void, Function>(NEXT.load(Relaxed))($($argument),*);
                $body
            }
        }
    };
}
use interpose;

fn errno() -> i32 {
    std::io::Error::last_os_error().raw_os_error().unwrap_or_default()
}

fn set_errno(value: i32) {
    // SAFETY: the C library gives each thread this place.
    unsafe { *libc::__errno_location() = value };
}

/// `getenv`, for which we cannot ask the dynamic linker: an allocator calls it while setting itself up.
fn value_of(name: &[u8]) -> *mut c_char {
    // SAFETY: `environ` is null or a list of C strings that ends in a null.
    unsafe {
        let mut entry = libc::environ;
        while !entry.is_null() && !(*entry).is_null() && !name.is_empty() {
            let rest = CStr::from_ptr(*entry).to_bytes().strip_prefix(name);
            if rest.is_some_and(|rest| rest.starts_with(b"=")) {
                return (*entry).add(name.len() + 1);
            }
            entry = entry.add(1);
        }
    }
    std::ptr::null_mut()
}

/// The folder is remembered, since a program may clear its environment.
fn ledger() -> Option<Ledger> {
    static FOLDER: AtomicPtr<c_char> = AtomicPtr::new(std::ptr::null_mut());
    if FOLDER.load(Relaxed).is_null() {
        FOLDER.store(value_of(LEDGER_VARIABLE.to_bytes()), Relaxed);
    }
    // SAFETY: the strings of the first environment stay for the life of the process.
    let folder = unsafe { CStr::from_ptr(FOLDER.load(Relaxed).as_ref()?) };
    Some(Ledger::at(OsStr::from_bytes(folder.to_bytes())))
}

/// Tells the ledger something. `key` stands for the event: a program that repeats one in a loop pays only the first time.
fn tell(key: Option<u64>, note: impl FnOnce(&Ledger) -> Result<()>) -> Result<()> {
    static TOLD: [AtomicU64; 2048] = [const { AtomicU64::new(0) }; _];
    let slot = |key: u64| &TOLD[key as usize % TOLD.len()];
    if key.is_some_and(|key| slot(key).load(Relaxed) == key) || IS_NOTING.replace(true) {
        return Ok(());
    }
    let errno = errno();
    // A process that outlives its command finds the ledger gone, and goes on unwatched.
    let start = cost::Start::now();
    let told = ledger().map_or(Ok(()), |ledger| {
        let noted = note(&ledger).or_else(|error| ledger.unless_closed(error));
        start.charge(&ledger);
        noted
    });
    if let (Some(key), Ok(())) = (key, &told) {
        slot(key).store(key, Relaxed);
    }
    set_errno(errno);
    IS_NOTING.set(false);
    told
}
