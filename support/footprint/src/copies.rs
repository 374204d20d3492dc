//! Saves what a file was before the command first changed it.
//!
//! The copies lie in a folder of the ledger, each named by a hash of its file's path. A copy is of the same kind as its original: a
//! file, a symbolic link or an empty folder. Of a file that is only appended to, we save just the length.

use crate::ledger::{Fact, Ledger, hash, link_once, pair};
use crate::paths::is_taken;
use std::fs::File;
use std::io::{Read, Result};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

impl Ledger {
    /// Makes the ledger save files before they change. Without this it only keeps account, which is enough for a build.
    pub fn protect_inputs(&self) -> Result<()> {
        std::fs::create_dir(self.copies())
    }

    pub(crate) fn is_protecting(&self) -> bool {
        self.copies().exists()
    }

    fn copies(&self) -> PathBuf {
        self.folder.join("copies")
    }

    /// Returns the place where the earlier content of `file` is saved.
    pub(crate) fn copy_of(&self, file: &Path) -> PathBuf {
        self.copies().join(format!("{:016x}", hash(&[file.as_os_str().as_bytes()])))
    }

    /// Returns the place of a link whose target is the length that `file` had before the command appended to it.
    fn length_link(&self, file: &Path) -> PathBuf {
        self.copy_of(file).with_extension("length")
    }

    pub(crate) fn length_before_appending(&self, file: &Path) -> Option<u64> {
        read_number(&self.length_link(file))
    }

    /// Returns the place of a link whose target is the inode that had the name `file` when it was saved.
    fn inode_link(&self, file: &Path) -> PathBuf {
        self.copy_of(file).with_extension("inode")
    }

    /// Whether the name `file` has passed to another file since it was saved, and that one has further names.
    pub(crate) fn is_now_link_to_other_file(&self, file: &Path) -> bool {
        let Ok(now) = file.symlink_metadata() else { return false };
        now.is_file() && now.nlink() > 1 && read_number(&self.inode_link(file)).is_some_and(|saved| saved != now.ino())
    }

    fn save_inode(&self, file: &Path) -> Result<()> {
        match file.symlink_metadata() {
            Ok(found) => write_number(found.ino(), &self.inode_link(file)),
            Err(_) => Ok(()),
        }
    }

    /// Whether the file has no earlier content, because the command has made it.
    fn is_made_by_command(&self, file: &Path) -> bool {
        self.has(Fact::Created, file) || self.has(Fact::New, file)
    }

    /// A log can be large, and its length is enough to put it back.
    pub(crate) fn save_length(&self, file: &Path) -> Result<()> {
        if self.is_made_by_command(file) {
            return Ok(());
        }
        write_number(file.metadata()?.len(), &self.length_link(file))?;
        self.add(Fact::Saved, file)
    }

    pub(crate) fn save(&self, file: &Path) -> Result<()> {
        if !self.is_protecting() {
            return Ok(());
        }
        self.save_in_turn(file, &Turn::take(self))
    }

    pub(crate) fn save_in_turn(&self, file: &Path, _turn: &Turn) -> Result<()> {
        if self.is_made_by_command(file) {
            return Ok(());
        }
        let copy = self.copy_of(file);
        let saved = if is_taken(&copy) {
            Ok(())
        } else if let Ok(target) = file.read_link() {
            link_once(target.as_os_str(), &copy)
        } else if file.is_dir() {
            copy_folder(file, &copy)
        } else if file.is_file() {
            copy_file(file, self.length_before_appending(file), &copy)
        } else {
            // A pipe or a socket has no content to save.
            return Ok(());
        };
        if let Err(error) = saved.and_then(|()| self.save_inode(file)) {
            let _ = self.add(Fact::Unsaved, pair(error.kind().to_string(), file));
            return Err(error);
        }
        self.add(Fact::Saved, file)
    }
}

/// Stores a number as the target of a symbolic link. The first number that is stored there stays.
fn write_number(number: u64, link: &Path) -> Result<()> {
    link_once(number.to_string().as_ref(), link)
}

fn read_number(link: &Path) -> Option<u64> {
    link.read_link().ok()?.to_str()?.parse().ok()
}

/// The copy of a folder is an empty one with the same permissions. Its files are saved one by one.
pub(crate) fn copy_folder(folder: &Path, copy: &Path) -> Result<()> {
    let permissions = folder.metadata()?.permissions();
    std::fs::create_dir_all(copy)?;
    std::fs::set_permissions(copy, permissions)
}

/// Copies the first `length` bytes of `file`, or all of them.
///
/// The name `copy` appears only once the copy is complete. If two processes get here at once, the first copy stays, and nobody has
/// changed the file before that one was made.
fn copy_file(file: &Path, length: Option<u64>, copy: &Path) -> Result<()> {
    let unfinished = copy.with_extension(std::process::id().to_string());
    let original = File::open(file)?;
    let before = original.metadata()?;
    let write = || {
        let mut written = File::create(&unfinished)?;
        std::io::copy(&mut (&original).take(length.unwrap_or(u64::MAX)), &mut written)?;
        written.set_permissions(before.permissions())?;
        written.set_modified(before.modified()?)?;
        std::fs::hard_link(&unfinished, copy)
    };
    let made = write();
    let _ = std::fs::remove_file(&unfinished);
    if copy.exists() { Ok(()) } else { made }
}

/// Lets one process save at a time, so that a hundred MPI ranks do not each copy the same file.
pub(crate) struct Turn(Option<File>);

impl Turn {
    pub(crate) fn take(ledger: &Ledger) -> Self {
        // Some network file systems have no locks. The ranks then do the same work twice.
        Self(File::create(ledger.folder.join("turn")).ok().filter(|lock| lock.lock().is_ok()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing would not be enough if another thread has forked meanwhile.
        if let Some(lock) = &self.0 {
            let _ = lock.unlock();
        }
    }
}
