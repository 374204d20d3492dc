//! Gives each file one name, however a program spells it, so that all facts about the file meet.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// Linux's flag for opening a name without touching what it names.
const O_PATH: i32 = 0o10_000_000;

/// Returns the path without symbolic links. We cannot use `realpath`, because it calls `malloc`, which may be what is opening the
/// file.
fn resolve_existing(path: &Path) -> Option<PathBuf> {
    let handle = File::options().read(true).custom_flags(O_PATH).open(path).ok()?;
    std::fs::read_link(format!("/proc/thread-self/fd/{}", handle.as_raw_fd())).ok()
}

/// Returns the entry that `path` names in its folder. That entry may be a symbolic link, or be missing.
pub(crate) fn entry_of(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => resolve_existing(folder).unwrap_or_else(|| entry_of(folder)).join(name),
        _ => path.to_owned(),
    }
}

/// Returns the file that opening `path` reaches or creates.
pub(crate) fn target_of(path: &Path) -> PathBuf {
    if let Some(existing) = resolve_existing(path) {
        return existing;
    }
    let entry = entry_of(path);
    match entry.read_link() {
        Ok(missing) => entry_of(&entry.with_file_name(missing)),
        Err(_) => entry,
    }
}

/// Whether anything has this name, even a symbolic link that leads nowhere.
pub(crate) fn is_taken(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}
