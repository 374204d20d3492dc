//! The library that `cere` preloads into the build, to learn which files it reads: sources, headers, Fortran includes,
//! makefiles and scripts alike, with no help from the build system. A result is reused only while those stay the same.

use cere_process::sys::{self, File};
use libc::{c_char, c_int, c_void};
use std::ffi::CStr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// Names the file that paths are appended to, each ending in a NUL.
const LIST: &CStr = c"CERE_READS_LIST";

/// # Safety
/// `path` is a C string.
unsafe fn note(folder: c_int, path: *const c_char) {
    // SAFETY: the caller's promise; `getenv` returns null or a C string.
    let (path, list) = unsafe {
        (CStr::from_ptr(path).to_bytes(), libc::getenv(LIST.as_ptr()).as_ref().map(|list| CStr::from_ptr(list)))
    };
    let mut entry = [0; 2 * libc::PATH_MAX as usize + 2];
    let mut length = 0;
    if !path.starts_with(b"/") {
        // SAFETY: the kernel writes at most `PATH_MAX` bytes, and counts the NUL that the slash replaces.
        match unsafe { sys::call(libc::SYS_getcwd, [entry.as_mut_ptr() as u64, libc::PATH_MAX as u64]) } {
            Ok(with_nul) if folder == libc::AT_FDCWD => length = with_nul as usize,
            _ => return,
        }
        entry[length - 1] = b'/';
    }
    // A file that opened, or is only absent, has a path shorter than `PATH_MAX`. One appending write cannot mix with another process's.
    entry[length..length + path.len()].copy_from_slice(path);
    if let Some(Ok(list)) = list.map(|list| File::open_c(list, libc::O_WRONLY | libc::O_APPEND)) {
        let _ = list.write(&entry[..=length + path.len()]);
    }
}

/// Defines a function that calls the C library's own of that name, and notes the path if it was opened for reading,
/// or would have been if it existed.
/// The optional `mode` of `open` is passed on like any other argument, which the x86-64 calling convention allows.
macro_rules! interpose {
    ($($name:ident),* = $signature:tt -> $result:ty, $check:tt) => {
        $(interpose!(@one $name $signature $result, $check);)*
    };
    (@one $name:ident ($($argument:ident: $type:ty),*) $result:ty, {$opened:ident => $reads:expr, $folder:expr, $path:expr}) => {
        /// # Safety
        /// As for the C library's function.
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            static NEXT: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
            // SAFETY: the next definition of this name has this signature, and gets the caller's own arguments.
            unsafe {
                if NEXT.load(Relaxed).is_null() {
                    NEXT.store(libc::dlsym(libc::RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast()), Relaxed);
                }
                let next = std::mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> $result>(NEXT.load(Relaxed));
                let $opened = next($($argument),*);
                if $reads {
                    note($folder, $path);
                }
                $opened
            }
        }
    };
}

fn is_absent() -> bool {
    std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOENT)
}

fn only_reads(flags: c_int) -> bool {
    flags & (libc::O_ACCMODE | libc::O_DIRECTORY) == libc::O_RDONLY
}

interpose!(open, open64, __open_2, __open64_2 = (path: *const c_char, flags: c_int, mode: c_int) -> c_int,
    {file => only_reads(flags) && (file >= 0 || is_absent()), libc::AT_FDCWD, path});
interpose!(openat, openat64 = (folder: c_int, path: *const c_char, flags: c_int, mode: c_int) -> c_int,
    {file => only_reads(flags) && (file >= 0 || is_absent()), folder, path});
interpose!(fopen, fopen64 = (path: *const c_char, mode: *const c_char) -> *mut libc::FILE,
    {file => (!file.is_null() || is_absent()) && *mode == b'r' as c_char, libc::AT_FDCWD, path});
