//! The C library's functions that open, change or ask about files.

use crate::processes::program;
use crate::{errno, interpose, set_errno, tell};
use cere_footprint::{Access, Ledger, hash};
use cere_process::sys;
use libc::{AT_FDCWD, DIR, FILE, c_char, c_int, c_uint, c_void, off_t};
use std::ffi::{CStr, OsStr};
use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A path as a program gives it: relative to a folder's descriptor, or empty for the descriptor's own file.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    folder: c_int,
    path: &'a [u8],
}

impl Name<'_> {
    /// # Safety
    /// `path` is null or a C string that outlives the result.
    pub unsafe fn at(folder: c_int, path: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        let path = unsafe { path.as_ref().map_or(c"", |path| CStr::from_ptr(path)) };
        Self { folder, path: path.to_bytes() }
    }

    /// # Safety
    /// As for [`Self::at`].
    pub unsafe fn of(path: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::at(AT_FDCWD, path) }
    }

    fn of_descriptor(descriptor: c_int) -> Self {
        Self { folder: descriptor, path: b"" }
    }

    /// Stands for `event` on this file, where that can be worked out without allocating.
    fn key(self, event: &[u8]) -> Option<u64> {
        let mut current = [0u8; 256];
        let mut length = 0;
        if !self.path.starts_with(b"/") {
            if self.folder != AT_FDCWD {
                return None;
            }
            // SAFETY: the kernel writes no more than the size that it is given.
            length =
                unsafe { sys::call(libc::SYS_getcwd, [current.as_mut_ptr() as u64, current.len() as u64]) }.ok()?;
        }
        Some(hash(&[event, &current[..length as usize], self.path]))
    }

    /// `None` for what is no file on a disk.
    fn absolute(self) -> Option<PathBuf> {
        let given = Path::new(OsStr::from_bytes(self.path));
        let path = match self.folder {
            _ if given.is_absolute() => given.to_owned(),
            AT_FDCWD if self.path.is_empty() => return None,
            AT_FDCWD => std::env::current_dir().ok()?.join(given),
            folder => std::fs::read_link(format!("/proc/thread-self/fd/{folder}")).ok()?.join(given),
        };
        let is_special = ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root));
        let is_file = path.is_absolute() && (!is_special || path.starts_with("/dev/shm"));
        is_file.then(|| path.components().collect())
    }

    pub fn tell(self, event: &[u8], note: impl FnOnce(&Ledger, &Path) -> Result<()>) -> Result<()> {
        tell(self.key(event), |ledger| self.absolute().map_or(Ok(()), |path| note(ledger, &path)))
    }
}

/// Makes a call that changes a file, unless that file could not be saved. Then the call fails with the same error.
fn if_saved<T>(told: Result<()>, failure: T, call: impl FnOnce() -> T) -> T {
    match told {
        Ok(()) => call(),
        Err(error) => {
            set_errno(error.raw_os_error().unwrap_or(libc::EIO));
            failure
        }
    }
}

fn opening(name: Name, flags: c_int, mode: c_uint) -> Result<()> {
    // `O_TMPFILE` includes `O_DIRECTORY`.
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
    name.tell(&flags.to_ne_bytes(), |ledger, path| {
        let program = program()?;
        // This tool draws its random names itself, and not through `mkstemp`.
        if access.is_exclusive && program.ends_with("mktemp") {
            return ledger.note_temporary(path);
        }
        ledger.before_opening(&program, path, access)
    })
}

/// # Safety
/// `path` is null or a C string, and `mode` is a C string.
unsafe fn opening_stream(path: *const c_char, mode: *const c_char) -> Result<()> {
    // SAFETY: the caller's promise.
    let (name, mode) = unsafe { (Name::of(path), CStr::from_ptr(mode).to_bytes()) };
    let letters = mode.split(|&letter| letter == b',').next().unwrap_or_default();
    let (direction, mut flags) = match letters.first() {
        Some(b'w') => (libc::O_WRONLY, libc::O_CREAT | libc::O_TRUNC),
        Some(b'a') => (libc::O_WRONLY, libc::O_CREAT | libc::O_APPEND),
        _ => (libc::O_RDONLY, 0),
    };
    flags |= if letters.contains(&b'+') { libc::O_RDWR } else { direction };
    if letters.contains(&b'x') {
        flags |= libc::O_EXCL;
    }
    opening(name, flags, 0o666)
}

interpose!(open, open64 = (path: *const c_char, flags: c_int, mode: c_uint) -> c_int,
    |next| if_saved(opening(Name::of(path), flags, mode), -1, next));
interpose!(__open_2, __open64_2 = (path: *const c_char, flags: c_int) -> c_int,
    |next| if_saved(opening(Name::of(path), flags, 0), -1, next));
interpose!(openat, openat64 = (folder: c_int, path: *const c_char, flags: c_int, mode: c_uint) -> c_int,
    |next| if_saved(opening(Name::at(folder, path), flags, mode), -1, next));
interpose!(__openat_2, __openat64_2 = (folder: c_int, path: *const c_char, flags: c_int) -> c_int,
    |next| if_saved(opening(Name::at(folder, path), flags, 0), -1, next));
interpose!(creat, creat64 = (path: *const c_char, mode: c_uint) -> c_int,
    |next| if_saved(opening(Name::of(path), libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC, mode), -1, next));
interpose!(fopen, fopen64 = (path: *const c_char, mode: *const c_char) -> *mut FILE,
    |next| if_saved(opening_stream(path, mode), std::ptr::null_mut(), next));
interpose!(freopen, freopen64 = (path: *const c_char, mode: *const c_char, stream: *mut FILE) -> *mut FILE,
    |next| if_saved(opening_stream(path, mode), std::ptr::null_mut(), next));
interpose!(posix_spawn_file_actions_addopen
    = (actions: *mut c_void, descriptor: c_int, path: *const c_char, flags: c_int, mode: c_uint) -> c_int,
    |next| if_saved(opening(Name::of(path), flags, mode), libc::EIO, next));

fn resizing(name: Name, length: off_t) -> Result<()> {
    name.tell(if length == 0 { b"empty" } else { b"resize" }, |ledger, path| {
        ledger.before_resizing(path, length as u64)
    })
}

interpose!(truncate, truncate64 = (path: *const c_char, length: off_t) -> c_int,
    |next| if_saved(resizing(Name::of(path), length), -1, next));
interpose!(ftruncate, ftruncate64 = (descriptor: c_int, length: off_t) -> c_int,
    |next| if_saved(resizing(Name::of_descriptor(descriptor), length), -1, next));

fn removing(name: Name, call: impl FnOnce() -> c_int) -> c_int {
    let mut is_kept = false;
    let told = tell(None, |ledger| {
        let Some(path) = name.absolute() else { return Ok(()) };
        is_kept = ledger.is_kept(&path);
        if is_kept { Ok(()) } else { ledger.before_removing(&path) }
    });
    if is_kept { 0 } else { if_saved(told, -1, call) }
}

interpose!(unlink, remove, rmdir = (path: *const c_char) -> c_int, |next| removing(Name::of(path), next));
interpose!(unlinkat = (folder: c_int, path: *const c_char, flags: c_int) -> c_int,
    |next| removing(Name::at(folder, path), next));

/// For a call that has made a new name, which it does only where there was none.
fn made(name: Name, result: c_int) -> c_int {
    if result >= 0 {
        let _ = name.tell(b"made", Ledger::note_made);
    }
    result
}

interpose!(link = (target: *const c_char, path: *const c_char) -> c_int, |next| {
    let _ = Name::of(target).tell(b"link", Ledger::before_linking);
    made(Name::of(path), next())
});
interpose!(linkat = (from: c_int, target: *const c_char, folder: c_int, path: *const c_char, flags: c_int) -> c_int, |next| {
    let _ = Name::at(from, target).tell(b"link", Ledger::before_linking);
    made(Name::at(folder, path), next())
});
interpose!(symlink = (target: *const c_char, path: *const c_char) -> c_int, |next| made(Name::of(path), next()));
interpose!(symlinkat = (target: *const c_char, folder: c_int, path: *const c_char) -> c_int,
    |next| made(Name::at(folder, path), next()));
// These fill in the name, so it is read after the call. Those that take fewer arguments ignore the rest.
interpose!(mkstemp, mkstemp64, mkostemp, mkostemp64, mkstemps, mkstemps64, mkostemps, mkostemps64
    = (template: *mut c_char, second: c_int, third: c_int) -> c_int, |next| {
    let result = next();
    if result >= 0 {
        let _ = Name::of(template).tell(b"temporary", Ledger::note_temporary);
    }
    result
});

interpose!(mkdir = (path: *const c_char, mode: c_uint) -> c_int,
    |next| if_saved(Name::of(path).tell(b"folder", Ledger::before_making_folder), -1, next));
interpose!(mkdirat = (folder: c_int, path: *const c_char, mode: c_uint) -> c_int,
    |next| if_saved(Name::at(folder, path).tell(b"folder", Ledger::before_making_folder), -1, next));

fn renaming(from: Name, to: Name, flags: c_uint) -> Result<()> {
    tell(None, |ledger| {
        let Some((from, to)) = from.absolute().zip(to.absolute()) else { return Ok(()) };
        if flags & libc::RENAME_NOREPLACE != 0 && to.symlink_metadata().is_ok() {
            return Ok(());
        }
        if flags & libc::RENAME_EXCHANGE != 0 {
            return ledger.before_exchanging(&from, &to);
        }
        ledger.before_renaming(&from, &to)
    })
}

interpose!(rename = (from: *const c_char, to: *const c_char) -> c_int,
    |next| if_saved(renaming(Name::of(from), Name::of(to), 0), -1, next));
interpose!(renameat = (source: c_int, from: *const c_char, folder: c_int, to: *const c_char) -> c_int,
    |next| if_saved(renaming(Name::at(source, from), Name::at(folder, to), 0), -1, next));
interpose!(renameat2 = (source: c_int, from: *const c_char, folder: c_int, to: *const c_char, flags: c_uint) -> c_int,
    |next| if_saved(renaming(Name::at(source, from), Name::at(folder, to), flags), -1, next));

/// These tools ask about each file that they are to make or remove, and leave the same whatever the answer.
fn asks_before_writing() -> Result<bool> {
    let program = program()?;
    Ok(["cp", "install", "ln", "mv", "rm"].iter().any(|tool| program.ends_with(tool)))
}

/// For a call that has told the program whether a file exists.
fn asked(name: Name, result: c_int) -> c_int {
    if !name.path.is_empty() {
        if result == 0 {
            let _ = name.tell(b"found", Ledger::note_found);
        } else if errno() == libc::ENOENT {
            let _ = name
                .tell(b"absent", |ledger, path| if asks_before_writing()? { Ok(()) } else { ledger.note_absent(path) });
        }
    }
    result
}

interpose!(access, eaccess, euidaccess = (path: *const c_char, mode: c_int) -> c_int, |next| asked(Name::of(path), next()));
interpose!(faccessat = (folder: c_int, path: *const c_char, mode: c_int, flags: c_int) -> c_int,
    |next| asked(Name::at(folder, path), next()));
interpose!(stat, stat64, lstat, lstat64 = (path: *const c_char, answer: *mut c_void) -> c_int,
    |next| asked(Name::of(path), next()));
interpose!(fstatat, fstatat64 = (folder: c_int, path: *const c_char, answer: *mut c_void, flags: c_int) -> c_int,
    |next| asked(Name::at(folder, path), next()));
interpose!(statx = (folder: c_int, path: *const c_char, flags: c_int, mask: c_uint, answer: *mut c_void) -> c_int,
    |next| asked(Name::at(folder, path), next()));

fn listing(name: Name) {
    let _ = name.tell(b"list", Ledger::note_listed);
}

interpose!(opendir = (path: *const c_char) -> *mut DIR, |next| {
    listing(Name::of(path));
    next()
});
interpose!(fdopendir = (descriptor: c_int) -> *mut DIR, |next| {
    listing(Name::of_descriptor(descriptor));
    next()
});
interpose!(scandir, scandir64 = (path: *const c_char, list: *mut c_void, keep: *mut c_void, order: *mut c_void) -> c_int,
    |next| {
    listing(Name::of(path));
    next()
});
interpose!(glob, glob64 = (pattern: *const c_char, flags: c_int, on_error: *mut c_void, found: *mut c_void) -> c_int, |next| {
    let _ = Name::of(pattern).tell(b"glob", |ledger, pattern| {
        pattern.parent().filter(|folder| folder.is_dir()).map_or(Ok(()), |folder| ledger.note_listed(folder))
    });
    next()
});
