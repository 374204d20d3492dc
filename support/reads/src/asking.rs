//! The C library's functions that ask whether a file exists, or list a folder.

use crate::environment::program;
use crate::errno;
use crate::interpose::interpose;
use crate::name::Name;
use cere_footprint::Ledger;
use libc::{DIR, c_char, c_int, c_uint, c_void};
use std::io::Result;
use std::path::Path;

/// These tools ask about each file that they are to make or remove, and leave the same result whatever the answer.
const ASK_BEFORE_WRITING: [&str; 5] = ["cp", "install", "ln", "mv", "rm"];

/// Notes that the program has learnt whether a file exists, and passes the call's result on.
fn after_asking(name: Name, result: c_int) -> c_int {
    if !name.has_path() {
        return result;
    }
    if result == 0 {
        let _ = name.tell(b"found", Ledger::note_found);
    } else if errno::get() == libc::ENOENT {
        let _ = name.tell(b"absent", note_absent);
    }
    result
}

fn note_absent(ledger: &Ledger, path: &Path) -> Result<()> {
    let program = program()?;
    if ASK_BEFORE_WRITING.iter().any(|tool| program.ends_with(tool)) {
        return Ok(());
    }
    ledger.note_absent(path)
}

interpose!(access, eaccess, euidaccess = (path: *const c_char, mode: c_int) -> c_int, |next| after_asking(Name::of(path), next()));
interpose!(faccessat = (folder: c_int, path: *const c_char, mode: c_int, flags: c_int) -> c_int,
    |next| after_asking(Name::at(folder, path), next()));
interpose!(stat, stat64, lstat, lstat64 = (path: *const c_char, answer: *mut c_void) -> c_int,
    |next| after_asking(Name::of(path), next()));
// Before glibc 2.33 the headers turned `stat` into these, and programs that were built then still call them.
interpose!(__xstat, __xstat64, __lxstat, __lxstat64 = (version: c_int, path: *const c_char, answer: *mut c_void) -> c_int,
    |next| after_asking(Name::of(path), next()));
interpose!(__fxstatat, __fxstatat64 = (version: c_int, folder: c_int, path: *const c_char, answer: *mut c_void, flags: c_int) -> c_int,
    |next| after_asking(Name::at(folder, path), next()));
interpose!(fstatat, fstatat64 = (folder: c_int, path: *const c_char, answer: *mut c_void, flags: c_int) -> c_int,
    |next| after_asking(Name::at(folder, path), next()));
interpose!(statx = (folder: c_int, path: *const c_char, flags: c_int, mask: c_uint, answer: *mut c_void) -> c_int,
    |next| after_asking(Name::at(folder, path), next()));

fn before_listing(name: Name) {
    let _ = name.tell(b"list", Ledger::note_listed);
}

interpose!(opendir = (path: *const c_char) -> *mut DIR, |next| {
    before_listing(Name::of(path));
    next()
});
interpose!(fdopendir = (descriptor: c_int) -> *mut DIR, |next| {
    before_listing(Name::of_descriptor(descriptor));
    next()
});
interpose!(scandir, scandir64 = (path: *const c_char, list: *mut c_void, keep: *mut c_void, order: *mut c_void) -> c_int,
    |next| {
    before_listing(Name::of(path));
    next()
});
interpose!(glob, glob64 = (pattern: *const c_char, flags: c_int, on_error: *mut c_void, found: *mut c_void) -> c_int, |next| {
    let _ = Name::of(pattern).tell(b"glob", |ledger, pattern| match pattern.parent() {
        Some(folder) if folder.is_dir() => ledger.note_listed(folder),
        _ => Ok(()),
    });
    next()
});
