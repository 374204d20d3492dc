//! Writes embedded files into the user's cache, where compilers and the dynamic linker can load them.

use anyhow::{Context, Result};
use cere_dumps_format::envelope::write_atomically;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, eaccess, geteuid};
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

/// A file inside this executable.
pub struct Library {
    /// Its path within the folder that it is unpacked into.
    pub name: &'static str,
    pub bytes: &'static [u8],
    /// This names that folder. It differs between releases, so that several can run at once.
    pub hash: &'static str,
}

impl Library {
    /// Returns the file's path, and writes the file first if it is missing or damaged.
    pub fn unpack(&self) -> Result<PathBuf> {
        let path = root()?.join(self.hash).join(self.name);
        if std::fs::read(&path).ok().as_deref() != Some(self.bytes) {
            write_atomically(&path, 0o700, |file| file.write_all(self.bytes))?;
        }
        Ok(path)
    }

    /// The value of `LD_PRELOAD` that adds this library to the user's own.
    pub fn preload(&self) -> Result<OsString> {
        let mut value = std::env::var_os("LD_PRELOAD").unwrap_or_default();
        if !value.is_empty() {
            value.push(":");
        }
        value.push(self.unpack()?);
        Ok(value)
    }
}

/// The folder that every release unpacks into. It is in the user's cache if that will do, and else in the temporary folder.
pub fn root() -> Result<PathBuf> {
    let cache = match std::env::var_os("XDG_CACHE_HOME") {
        Some(folder) => Some(PathBuf::from(folder)),
        None => std::env::home_dir().map(|home| home.join(".cache")),
    };
    let in_cache = cache.map(|cache| cache.join("cere"));
    let temporary = std::env::temp_dir().join(format!("cere-{}", geteuid()));
    in_cache.into_iter().chain([temporary]).find(|folder| prepare(folder)).context(
        "found no folder to unpack into: set XDG_CACHE_HOME to a writable one without spaces, on a disk that is not `noexec`",
    )
}

/// Creates the folder if need be, and returns whether we can run code from it.
fn prepare(folder: &Path) -> bool {
    // `LD_PRELOAD` and `-Wl` give these characters a meaning.
    let can_be_named = folder.is_absolute() && !folder.as_os_str().as_bytes().iter().any(|byte| b" :$,".contains(byte));
    can_be_named
        && std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).is_ok()
        && folder.symlink_metadata().is_ok_and(|found| found.uid() == geteuid().as_raw())
        && statvfs(folder).is_ok_and(|disk| !disk.flags().contains(FsFlags::ST_NOEXEC))
        && eaccess(folder, AccessFlags::W_OK).is_ok()
}
