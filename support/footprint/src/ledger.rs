//! How the ledger is stored.
//!
//! Each fact is a symbolic link, whose name is its kind and a hash of its subject, and whose target is the subject. One
//! system call makes it whole or not at all, also on a network file system, and a fact that is noted twice is stored once.

use std::ffi::{OsStr, OsString};
use std::io::{Error, ErrorKind, Result};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fact {
    /// The command read what the file held before the command.
    Read,
    /// The command asked about the file, which was there.
    Found,
    /// The command looked for the file, which was not there.
    Absent,
    /// The command made the file or emptied it before reading it, so that nothing earlier shows in it.
    Fresh,
    /// The file was opened for both reading and writing, and has a tripwire that tells which it was.
    Undecided,
    /// The file did not exist until the command opened it, in a way that would have kept an earlier content.
    Created,
    /// The file or folder was not there before the command.
    New,
    /// The ledger holds a copy of the file or folder, or its earlier length.
    Saved,
    /// An earlier run changed this input.
    Expected,
    Written,
    /// The command listed the folder.
    Listed,
    /// A process's number, and a folder that it listed.
    ListedBy,
    /// The command made this file, with a number in its name, in a folder that it had listed.
    Numbered,
    /// A program, and a path by which it opened a file for reading.
    OpenedBy,
    /// A program, and an executable or library that it loaded.
    LoadedBy,
    /// A program, and the name of a variable that it asked for.
    Variable,
    /// A process's number, and its program.
    Started,
    /// A program, and one that it started.
    Parent,
    /// No link, but a file whose length is the time that a program spent on the ledger.
    Cost,
    /// A shell's process number, and the key of the text that it was given to run.
    Ran,
    /// A process's number or the key of its text, and the signal that ended it.
    Killed,
    /// A signal that one process sent to another.
    Sent,
    /// A file or a folder that the command must not remove, with all that is in it.
    Kept,
    /// The name of something that is kept, or a folder above that.
    AboveKept,
    /// A file that could not be saved, and the reason. The command was not allowed to change it.
    Unsaved,
}

pub struct Ledger {
    pub(crate) folder: PathBuf,
}

/// FNV-1a, which stays the same between releases and needs no memory.
pub fn hash(parts: &[&[u8]]) -> u64 {
    let bytes = parts.iter().copied().flatten();
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// Stands for a text that a shell is given to run, which may hold a secret.
pub(crate) fn key_of_text(text_hash: u64) -> String {
    format!("text {text_hash:x}")
}

/// The subject of a fact about two things. The first holds no line break.
pub(crate) fn pair(first: impl AsRef<OsStr>, second: impl AsRef<OsStr>) -> OsString {
    [first.as_ref(), second.as_ref()].join(OsStr::new("\n"))
}

impl Ledger {
    /// The ledger in an existing folder.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into() }
    }

    /// Makes the ledger save files before they change. Without this it only keeps account, which is enough for a build.
    pub fn protect_inputs(&self) -> Result<()> {
        std::fs::create_dir(self.copies())
    }

    /// Keeps the command from removing `path`. It is told that it has, so that it goes on with the rest of its work.
    pub fn keep(&self, path: &Path) -> Result<()> {
        self.add(Fact::Kept, path.canonicalize().as_deref().unwrap_or(path))?;
        path.ancestors().try_for_each(|folder| self.add(Fact::AboveKept, folder))
    }

    /// An error means nothing once the folder has been removed, or for a process that may not enter it.
    pub fn unless_closed(&self, error: Error) -> Result<()> {
        if self.folder.join(".").exists() { Err(error) } else { Ok(()) }
    }

    pub(crate) fn is_protecting(&self) -> bool {
        self.copies().exists()
    }

    pub(crate) fn copies(&self) -> PathBuf {
        self.folder.join("copies")
    }

    /// Where the earlier content of `file` is saved.
    pub(crate) fn copy_of(&self, file: &Path) -> PathBuf {
        self.copies().join(format!("{:016x}", hash(&[file.as_os_str().as_bytes()])))
    }

    /// A link whose target is the length that `file` had before the command appended to it.
    pub(crate) fn length_of(&self, file: &Path) -> PathBuf {
        self.copy_of(file).with_extension("length")
    }

    pub(crate) fn length_before_appending(&self, file: &Path) -> Option<u64> {
        self.length_of(file).read_link().ok()?.to_str()?.parse().ok()
    }

    pub(crate) fn entry(&self, fact: Fact, subject: impl AsRef<OsStr>) -> PathBuf {
        self.folder.join(format!("{fact:?}-{:016x}", hash(&[subject.as_ref().as_bytes()])))
    }

    pub(crate) fn add(&self, fact: Fact, subject: impl AsRef<OsStr>) -> Result<()> {
        link_once(subject.as_ref(), &self.entry(fact, &subject))
    }

    pub(crate) fn has(&self, fact: Fact, subject: impl AsRef<OsStr>) -> bool {
        self.entry(fact, subject).is_symlink()
    }

    pub(crate) fn subjects(&self, fact: Fact) -> Result<Vec<PathBuf>> {
        let prefix = format!("{fact:?}-");
        let mut subjects = Vec::new();
        for entry in std::fs::read_dir(&self.folder)? {
            let entry = entry?;
            if entry.file_name().as_bytes().starts_with(prefix.as_bytes()) {
                subjects.push(entry.path().read_link()?);
            }
        }
        Ok(subjects)
    }

    pub(crate) fn pairs(&self, fact: Fact) -> Result<Vec<(PathBuf, PathBuf)>> {
        let split = |subject: PathBuf| {
            let mut parts = subject.as_os_str().as_bytes().splitn(2, |&byte| byte == b'\n').map(OsStr::from_bytes);
            Some((parts.next()?.into(), parts.next()?.into()))
        };
        Ok(self.subjects(fact)?.into_iter().filter_map(split).collect())
    }
}

/// Makes a symbolic link, unless another process has made it first.
pub(crate) fn link_once(target: &OsStr, link: &Path) -> Result<()> {
    match std::os::unix::fs::symlink(target, link) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}
