//! What each operation on a file means. These functions run inside the watched processes, just before the operation.
//!
//! All paths are absolute. An error from a function that precedes a change means that the file could not be saved, and that
//! the change must not happen.

use crate::ledger::{Fact, Ledger, key_of_text, link_once, pair};
use crate::tripwire::Tripwire;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Result};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Linux's flag for opening a name without touching what it names.
const O_PATH: i32 = 0o10_000_000;

/// How a file is opened.
#[derive(Clone, Copy, Debug, Default)]
pub struct Access {
    pub reads: bool,
    pub writes: bool,
    pub appends: bool,
    pub truncates: bool,
    /// The mode of the file, if the call creates one that is missing.
    pub creates: Option<u32>,
    /// Whether the call fails on a file that exists.
    pub is_exclusive: bool,
}

/// The path without symbolic links. `realpath` would call `malloc`, which may be what is opening the file.
fn resolve_existing(path: &Path) -> Option<PathBuf> {
    let handle = File::options().read(true).custom_flags(O_PATH).open(path).ok()?;
    std::fs::read_link(format!("/proc/thread-self/fd/{}", handle.as_raw_fd())).ok()
}

/// The entry that `path` names in its folder, which may be a symbolic link or be missing.
fn entry_of(path: &Path) -> PathBuf {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) => resolve_existing(folder).unwrap_or_else(|| entry_of(folder)).join(name),
        _ => path.to_owned(),
    }
}

/// The file that opening `path` reaches or creates.
fn target_of(path: &Path) -> PathBuf {
    resolve_existing(path).unwrap_or_else(|| {
        let entry = entry_of(path);
        entry.read_link().map_or(entry.clone(), |missing| entry_of(&entry.with_file_name(missing)))
    })
}

impl Ledger {
    pub fn before_opening(&self, program: &Path, path: &Path, access: Access) -> Result<()> {
        let file = target_of(path);
        let exists = match file.metadata() {
            Ok(found) if found.is_file() => true,
            Ok(_) => return Ok(()),
            Err(_) => false,
        };
        if !exists && access.creates.is_none() {
            return self.note_absent(path);
        }
        if exists && access.is_exclusive {
            return self.note_found(path);
        }
        let is_made_blindly = !exists && !access.reads;
        if access.truncates || access.is_exclusive || (is_made_blindly && !self.is_protecting()) {
            return self.before_replacing(&file);
        }
        if is_made_blindly {
            // The next run would add to this file, so it is an input if it is read later.
            return self.before_creating(&file);
        }
        if access.reads {
            self.add(Fact::OpenedBy, pair(program, path))?;
            if path.is_symlink() {
                self.note_read(&entry_of(path))?;
            }
        }
        let is_writable = || File::options().append(true).open(&file).is_ok();
        match (access.reads, access.writes && (!exists || is_writable())) {
            (true, true) => self.before_reading_or_writing(&file, access),
            (true, false) => self.note_read(&file),
            (false, true) => self.before_writing(&file, access.appends),
            (false, false) => Ok(()),
        }
    }

    /// For `truncate` and `ftruncate`.
    pub fn before_resizing(&self, path: &Path, length: u64) -> Result<()> {
        let file = target_of(path);
        match (file.is_file(), length) {
            (false, _) => Ok(()),
            (true, 0) => self.before_replacing(&file),
            (true, _) => self.before_writing(&file, false),
        }
    }

    /// Whether the command must not remove `path`.
    pub fn is_kept(&self, path: &Path) -> bool {
        let entry = entry_of(path);
        self.has(Fact::AboveKept, &entry) || entry.ancestors().any(|folder| self.has(Fact::Kept, folder))
    }

    /// For a file, a link or an empty folder.
    pub fn before_removing(&self, path: &Path) -> Result<()> {
        let entry = entry_of(path);
        match entry.symlink_metadata() {
            Ok(found) if found.is_dir() => {
                self.save(&entry)?;
                self.add(Fact::Fresh, entry)
            }
            Ok(_) => self.before_unlinking(&entry),
            // `rm -f result` makes sure that the file is absent, whatever was there.
            Err(_) if self.has(Fact::Written, &entry) => Ok(()),
            Err(_) => self.add(Fact::Fresh, entry),
        }
    }

    /// The content lives on under the new name, where it may be read, so the old name counts as an input.
    pub fn before_renaming(&self, from: &Path, to: &Path) -> Result<()> {
        let from = entry_of(from);
        match from.symlink_metadata() {
            Err(_) => self.note_absent(&from),
            Ok(found) if found.is_dir() => {
                self.save(&from)?;
                self.before_making_folder(to)?;
                for entry in std::fs::read_dir(&from)? {
                    let name = entry?.file_name();
                    self.before_renaming(&from.join(&name), &to.join(&name))?;
                }
                Ok(())
            }
            Ok(_) => {
                if !self.has(Fact::Undecided, &from) {
                    self.note_read(&from)?;
                }
                if !self.has(Fact::Fresh, &from) {
                    self.save(&from)?;
                }
                self.before_replacing(&from)?;
                self.before_unlinking(&entry_of(to))
            }
        }
    }

    pub fn before_exchanging(&self, first: &Path, second: &Path) -> Result<()> {
        self.note_read(&entry_of(second))?;
        self.before_renaming(first, second)
    }

    /// The content may be read under the new name, and may soon have no other.
    pub fn before_linking(&self, file: &Path) -> Result<()> {
        if file.is_file() { self.note_read(&entry_of(file)) } else { Ok(()) }
    }

    pub fn before_making_folder(&self, path: &Path) -> Result<()> {
        if path.symlink_metadata().is_ok() { Ok(()) } else { self.note_new(&entry_of(path)) }
    }

    /// For a link that has just been made.
    pub fn note_made(&self, path: &Path) -> Result<()> {
        self.note_new(&entry_of(path))?;
        self.note_temporary(path)
    }

    /// For a file that has just been made under a random name. No other run meets it, so undoing the run leaves it.
    pub fn note_temporary(&self, path: &Path) -> Result<()> {
        let entry = entry_of(path);
        if self.has(Fact::Written, &entry) {
            return Ok(());
        }
        self.note_absent_from_listing(&entry)?;
        self.add(Fact::Fresh, &entry)?;
        self.add(Fact::Written, &entry)
    }

    pub fn note_absent(&self, path: &Path) -> Result<()> {
        let file = target_of(path);
        let is_own_doing = self.has(Fact::Written, &file) || self.has(Fact::Fresh, &file);
        if is_own_doing { Ok(()) } else { self.add(Fact::Absent, file) }
    }

    pub fn note_found(&self, path: &Path) -> Result<()> {
        if path.is_file() { self.add(Fact::Found, entry_of(path)) } else { Ok(()) }
    }

    pub fn note_listed(&self, folder: &Path) -> Result<()> {
        let folder = target_of(folder);
        self.add(Fact::ListedBy, pair(std::process::id().to_string(), &folder))?;
        self.add(Fact::Listed, folder)
    }

    pub fn note_loaded(&self, program: &Path, object: &Path) -> Result<()> {
        self.add(Fact::LoadedBy, pair(program, object))
    }

    pub fn note_variable(&self, program: &Path, name: &OsStr) -> Result<()> {
        self.add(Fact::Variable, pair(program, name))
    }

    pub fn note_started(&self, process: u32, program: &Path) -> Result<()> {
        self.add(Fact::Started, pair(process.to_string(), program))
    }

    pub fn note_killed(&self, process: u32, signal: i32) -> Result<()> {
        self.add(Fact::Killed, pair(process.to_string(), signal.to_string()))
    }

    pub fn note_shell(&self, process: u32, text_hash: u64) -> Result<()> {
        self.add(Fact::Ran, pair(process.to_string(), key_of_text(text_hash)))
    }

    /// For `system` and `pclose`, which tell how their shell ended, but not its number.
    pub fn note_shell_killed(&self, text_hash: u64, signal: i32) -> Result<()> {
        self.add(Fact::Killed, pair(key_of_text(text_hash), signal.to_string()))
    }

    pub fn note_sent(&self, signal: i32) -> Result<()> {
        self.add(Fact::Sent, signal.to_string())
    }

    /// Prepares for a command that will read and change `file` without telling the ledger.
    pub fn expect_change(&self, file: &Path) -> Result<()> {
        let exists = file.symlink_metadata().is_ok();
        self.add(if exists { Fact::Read } else { Fact::Absent }, file)?;
        self.add(Fact::Expected, file)?;
        self.before_replacing(file)
    }

    /// Prepares for a command that will make, change or remove a file or a folder without telling the ledger.
    pub fn expect_side_effect(&self, path: &Path, only_appends: bool) -> Result<()> {
        match path.symlink_metadata() {
            Err(_) => self.note_new(path),
            Ok(_) if only_appends => self.save_length(path),
            Ok(_) => self.save(path),
        }
    }

    /// For a name that was missing a moment ago, which may be the command's own doing.
    fn note_new(&self, path: &Path) -> Result<()> {
        let is_first_touch = !self.has(Fact::Saved, path) && !self.has(Fact::Written, path);
        if is_first_touch && self.is_protecting() { self.add(Fact::New, path) } else { Ok(()) }
    }

    fn before_creating(&self, file: &Path) -> Result<()> {
        self.note_absent_from_listing(file)?;
        self.note_new(file)?;
        self.add(if self.has(Fact::Saved, file) { Fact::Fresh } else { Fact::Created }, file)?;
        self.add(Fact::Written, file)
    }

    /// Before a file loses its name. It must come back if the run is undone, even if the run has never read it.
    fn before_unlinking(&self, file: &Path) -> Result<()> {
        if let Ok(found) = file.symlink_metadata()
            && self.is_protecting()
            && !self.has(Fact::Fresh, file)
        {
            // A second name costs nothing, and is as good as a copy if nothing else leads to the file.
            if found.is_file() && found.nlink() == 1 && !self.has(Fact::Written, file) && !self.has(Fact::Read, file) {
                let _ = std::fs::hard_link(file, self.copy_of(file));
            }
            self.save(file)?;
        }
        self.before_replacing(file)
    }

    fn note_read(&self, file: &Path) -> Result<()> {
        if self.has(Fact::Fresh, file) {
            return Ok(());
        }
        self.add(if self.has(Fact::Created, file) { Fact::Absent } else { Fact::Read }, file)
    }

    /// Before all that `file` holds is lost, or before it comes into being.
    fn before_replacing(&self, file: &Path) -> Result<()> {
        if self.was_read_in_place(file) {
            self.note_read(file)?;
        }
        let exists = file.symlink_metadata().is_ok();
        let is_read = self.has(Fact::Read, file);
        if is_read || self.length_before_appending(file).is_some() {
            self.save(file)?;
        }
        if !is_read {
            if !exists {
                self.note_new(file)?;
                self.note_absent_from_listing(file)?;
            }
            self.add(Fact::Fresh, file)?;
        }
        self.add(Fact::Written, file)
    }

    /// A program that lists a folder to find its latest checkpoint would find a new one there in its next run. Shells and
    /// interpreters list folders for other reasons too, so a file that another process makes is judged at the end.
    fn note_absent_from_listing(&self, file: &Path) -> Result<()> {
        let Some(folder) = file.parent() else { return Ok(()) };
        let is_numbered = file.file_name().is_some_and(|name| name.as_encoded_bytes().iter().any(u8::is_ascii_digit));
        if !is_numbered || !self.has(Fact::Listed, folder) || self.has(Fact::Fresh, folder) {
            return Ok(());
        }
        if self.has(Fact::ListedBy, pair(std::process::id().to_string(), folder)) {
            self.note_absent(file)
        } else {
            self.add(Fact::Numbered, file)
        }
    }

    /// Before a change that keeps some of the content, which the command may read later.
    fn before_writing(&self, file: &Path, only_appends: bool) -> Result<()> {
        if self.is_protecting() && !self.has(Fact::Fresh, file) {
            if only_appends {
                self.save_length(file)?;
            } else {
                self.save(file)?;
            }
        }
        self.add(Fact::Written, file)
    }

    fn before_reading_or_writing(&self, file: &Path, access: Access) -> Result<()> {
        if self.has(Fact::Fresh, file) {
            return Ok(());
        }
        if !self.is_protecting() {
            self.note_read(file)?;
            return self.add(Fact::Written, file);
        }
        let _turn = Turn::take(self);
        if self.has(Fact::Undecided, file) {
            return Ok(());
        }
        if file.exists() {
            self.save_in_turn(file)?;
        } else {
            self.before_creating(file)?;
        }
        self.add(Fact::Written, file)?;
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false).mode(access.creates.unwrap_or_default());
        if options.open(file).is_ok_and(|opened| Tripwire::set(&opened)) {
            self.add(Fact::Undecided, file)
        } else {
            self.note_read(file)
        }
    }

    /// Whether a file that was opened for both reading and writing has been read.
    pub(crate) fn was_read_in_place(&self, file: &Path) -> bool {
        self.has(Fact::Undecided, file) && file.metadata().is_ok_and(|now| Tripwire::is_tripped(&now))
    }

    /// A log can be large, and its length is enough to put it back.
    fn save_length(&self, file: &Path) -> Result<()> {
        if self.has(Fact::Created, file) || self.has(Fact::New, file) {
            return Ok(());
        }
        link_once(file.metadata()?.len().to_string().as_ref(), &self.length_of(file))?;
        self.add(Fact::Saved, file)
    }

    fn save(&self, file: &Path) -> Result<()> {
        if !self.is_protecting() {
            return Ok(());
        }
        let _turn = Turn::take(self);
        self.save_in_turn(file)
    }

    fn save_in_turn(&self, file: &Path) -> Result<()> {
        let copy = self.copy_of(file);
        if self.has(Fact::Created, file) || self.has(Fact::New, file) {
            return Ok(());
        }
        let saved = match file.read_link() {
            _ if copy.symlink_metadata().is_ok() => Ok(()),
            Ok(target) => link_once(target.as_os_str(), &copy),
            Err(_) if file.is_dir() => copy_folder(file, &copy),
            Err(_) if !file.is_file() => return Ok(()),
            Err(_) => copy_whole(file, self.length_before_appending(file), &copy),
        };
        saved.inspect_err(|error| _ = self.add(Fact::Unsaved, pair(error.kind().to_string(), file)))?;
        self.add(Fact::Saved, file)
    }
}

/// The copy of a folder is an empty one with the same permissions. Its files are saved one by one.
pub(crate) fn copy_folder(folder: &Path, copy: &Path) -> Result<()> {
    let permissions = folder.metadata()?.permissions();
    std::fs::create_dir_all(copy)?;
    std::fs::set_permissions(copy, permissions)
}

/// Makes `copy` only once it is complete. If two processes get here at once, the first copy stays, and nobody has changed the
/// file before that one was made.
fn copy_whole(file: &Path, length: Option<u64>, copy: &Path) -> Result<()> {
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
struct Turn(Option<File>);

impl Turn {
    fn take(ledger: &Ledger) -> Self {
        // Some network file systems have no locks. The ranks then do the same work twice.
        Self(File::create(ledger.folder.join("turn")).ok().filter(|lock| lock.lock().is_ok()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        // Closing would not be enough if another thread has forked meanwhile.
        let _ = self.0.as_ref().map(File::unlock);
    }
}
