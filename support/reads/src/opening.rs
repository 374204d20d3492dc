//! The C library's functions that open files.

use crate::compilers;
use crate::environment::program;
use crate::interpose::interpose;
use crate::name::Name;
use crate::tell::{at_a_cost, if_saved};
use cere_footprint::Access;
use libc::{FILE, c_char, c_int, c_uint, c_void};
use std::ffi::CStr;
use std::io::Result;

fn before_open(name: Name, flags: c_int, mode: c_uint) -> Result<()> {
    // These flags open no file's content. `O_TMPFILE` is covered too, since it includes `O_DIRECTORY`.
    if flags & (libc::O_DIRECTORY | libc::O_PATH) != 0 {
        return Ok(());
    }
    let creates = flags & libc::O_CREAT != 0;
    let access = Access {
        reads: flags & libc::O_ACCMODE != libc::O_WRONLY,
        writes: flags & libc::O_ACCMODE != libc::O_RDONLY,
        appends: flags & libc::O_APPEND != 0,
        truncates: flags & libc::O_TRUNC != 0,
        creates: creates.then_some(mode),
        is_exclusive: creates && flags & libc::O_EXCL != 0,
    };
    // A script may point one name at each of its inputs in turn, so opening that name again is not always the same event.
    let event = [flags as u64, at_a_cost(|| name.destination())].map(u64::to_ne_bytes);
    name.tell(event.as_flattened(), |ledger, path| {
        let program = program()?;
        // This tool draws its random names itself, and not through `mkstemp`.
        if access.is_exclusive && program.ends_with("mktemp") {
            return ledger.note_temporary(path);
        }
        if !access.writes {
            compilers::list_as_read(path)?;
        }
        ledger.before_opening(&program, path, access)
    })
}

/// # Safety
/// `path` must be null or a C string, and `mode` must be a C string.
unsafe fn before_fopen(path: *const c_char, mode: *const c_char) -> Result<()> {
    // SAFETY: the caller vouches for both strings.
    unsafe { before_open(Name::of(path), flags_of(CStr::from_ptr(mode)), 0o666) }
}

/// Translates a mode of `fopen` into the flags of `open`.
fn flags_of(mode: &CStr) -> c_int {
    // A comma starts the name of a character set.
    let letters = mode.to_bytes().split(|&letter| letter == b',').next().unwrap_or_default();
    let mut flags = match letters.first() {
        Some(b'w') => libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC,
        Some(b'a') => libc::O_WRONLY | libc::O_CREAT | libc::O_APPEND,
        _ => libc::O_RDONLY,
    };
    if letters.contains(&b'+') {
        flags = flags & !libc::O_ACCMODE | libc::O_RDWR;
    }
    if letters.contains(&b'x') {
        flags |= libc::O_EXCL;
    }
    flags
}

interpose!(open, open64 = (path: *const c_char, flags: c_int, mode: c_uint) -> c_int,
    |next| if_saved(before_open(Name::of(path), flags, mode), -1, next));
interpose!(__open_2, __open64_2 = (path: *const c_char, flags: c_int) -> c_int,
    |next| if_saved(before_open(Name::of(path), flags, 0), -1, next));
interpose!(openat, openat64 = (folder: c_int, path: *const c_char, flags: c_int, mode: c_uint) -> c_int,
    |next| if_saved(before_open(Name::at(folder, path), flags, mode), -1, next));
interpose!(__openat_2, __openat64_2 = (folder: c_int, path: *const c_char, flags: c_int) -> c_int,
    |next| if_saved(before_open(Name::at(folder, path), flags, 0), -1, next));
interpose!(creat, creat64 = (path: *const c_char, mode: c_uint) -> c_int,
    |next| if_saved(before_open(Name::of(path), libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC, mode), -1, next));
interpose!(fopen, fopen64 = (path: *const c_char, mode: *const c_char) -> *mut FILE,
    |next| if_saved(before_fopen(path, mode), std::ptr::null_mut(), next));
interpose!(freopen, freopen64 = (path: *const c_char, mode: *const c_char, stream: *mut FILE) -> *mut FILE,
    |next| if_saved(before_fopen(path, mode), std::ptr::null_mut(), next));
interpose!(posix_spawn_file_actions_addopen
    = (actions: *mut c_void, descriptor: c_int, path: *const c_char, flags: c_int, mode: c_uint) -> c_int,
    |next| if_saved(before_open(Name::of(path), flags, mode), libc::EIO, next));
