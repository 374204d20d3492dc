//! A file as a program names it in a call.

use crate::tell::tell;
use cere_footprint::{Ledger, hash};
use cere_process::sys;
use libc::{AT_FDCWD, c_char, c_int};
use std::ffi::{CStr, OsStr};
use std::io::Result;
use std::mem::offset_of;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A path that is relative to a folder's descriptor. An empty path means the descriptor's own file.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    folder: c_int,
    path: &'a CStr,
}

impl Name<'_> {
    /// # Safety
    /// `path` must be null, or a C string that outlives the result.
    pub unsafe fn at(folder: c_int, path: *const c_char) -> Self {
        if path.is_null() {
            return Self::of_descriptor(folder);
        }
        // SAFETY: the caller promises a C string.
        Self { folder, path: unsafe { CStr::from_ptr(path) } }
    }

    /// # Safety
    /// As for [`Self::at`].
    pub unsafe fn of(path: *const c_char) -> Self {
        // SAFETY: the caller makes the same promise.
        unsafe { Self::at(AT_FDCWD, path) }
    }

    pub fn of_descriptor(descriptor: c_int) -> Self {
        Self { folder: descriptor, path: c"" }
    }

    pub fn has_path(self) -> bool {
        !self.path.is_empty()
    }

    /// Returns `None` for anything that is no file on a disk.
    pub fn absolute(self) -> Option<PathBuf> {
        let given = Path::new(OsStr::from_bytes(self.path.to_bytes()));
        let path = match self.folder {
            _ if given.is_absolute() => given.to_owned(),
            AT_FDCWD if !self.has_path() => return None,
            AT_FDCWD => std::env::current_dir().ok()?.join(given),
            folder => std::fs::read_link(format!("/proc/thread-self/fd/{folder}")).ok()?.join(given),
        };
        let is_special = ["/proc", "/sys", "/dev"].iter().any(|root| path.starts_with(root));
        let is_file = path.is_absolute() && (!is_special || path.starts_with("/dev/shm"));
        // Collecting the components drops each `.`, and a slash at the end.
        is_file.then(|| path.components().collect())
    }

    /// Calls `note` with the ledger and the absolute path, unless this process has already told of `event` on this file.
    pub fn tell(self, event: &[u8], note: impl FnOnce(&Ledger, &Path) -> Result<()>) -> Result<()> {
        tell(self.key(event), |ledger| match self.absolute() {
            Some(path) => note(ledger, &path),
            None => Ok(()),
        })
    }

    /// Returns a number that changes when the name comes to lead to another file, as when a symbolic link in it is replaced.
    pub fn destination(self) -> u64 {
        let folder = self.folder as u64;
        let path = self.path.as_ptr() as u64;
        // This is large enough for a `stat`, which starts with the device and the inode.
        let mut answer = [0u8; 256];
        let place = answer.as_mut_ptr() as u64;
        // SAFETY: the kernel reads the path, and writes one `stat`.
        if unsafe { sys::call(libc::SYS_newfstatat, [folder, path, place]) }.is_ok() {
            return hash(&[&answer[..offset_of!(libc::stat, st_ino) + size_of::<libc::ino_t>()]]);
        }
        // The name may be a link to a file that is about to be created.
        // SAFETY: the kernel reads the path, and writes no more than the size that it is given.
        let length = unsafe { sys::call(libc::SYS_readlinkat, [folder, path, place, answer.len() as u64]) };
        hash(&[&answer[..length.unwrap_or(0) as usize]])
    }

    /// Returns a hash that stands for `event` on this file, if that can be worked out without allocating.
    fn key(self, event: &[u8]) -> Option<u64> {
        let path = self.path.to_bytes();
        if path.starts_with(b"/") {
            return Some(hash(&[event, path]));
        }
        if self.folder != AT_FDCWD {
            return None;
        }
        let mut folder = [0u8; 256];
        // SAFETY: the kernel writes no more than the size that it is given.
        let length = unsafe { sys::call(libc::SYS_getcwd, [folder.as_mut_ptr() as u64, folder.len() as u64]) }.ok()?;
        Some(hash(&[event, &folder[..length as usize], path]))
    }
}
