//! What the files of the build were when the slices were captured. By that, `cere try` tells what has been edited since.

use crate::store::{RecordName, Slot, Store};
use cere_dumps_format::record;
use cere_dumps_format::region::digest;
use memchr::memmem;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;

#[derive(Serialize, Deserialize)]
pub struct Sources {
    /// Whether a command other than `extract` has captured them in the place of earlier sources. The user has then not
    /// asked for later edits to be held against these.
    pub is_unasked: bool,
    /// A hash of the build command and of the compilers' flags in the environment.
    pub command: u64,
    /// The files that the build has read, by their paths without symbolic links. Those of the system are left out.
    pub files: BTreeMap<OsString, SourceFile>,
    /// What the build has looked for and not found, such as a header that would hide another.
    pub absent: Vec<OsString>,
    /// The content of each Fortran module that the build has written, by its file's name.
    pub modules: BTreeMap<OsString, Vec<u8>>,
}
record!(Sources, b"CERESRCS", "list of sources");

impl Sources {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Sources)
    }

    pub fn are_same_as(&self, other: &Self) -> bool {
        let is_same = |(path, file): (&OsString, &SourceFile)| {
            other.files.get(path).is_some_and(|one| one.content == file.content)
        };
        self.command == other.command && self.files.len() == other.files.len() && self.files.iter().all(is_same)
    }
}

#[derive(Serialize, Deserialize)]
pub struct SourceFile {
    pub content: u64,
    /// The keys of the units that it is a part of. A makefile, for one, has none.
    pub units: BTreeSet<u64>,
    /// A part of a unit has a hash of each of its lines.
    pub lines: Vec<u32>,
    /// Whether the build writes it, so that a fresh checkout may lack it.
    pub is_generated: bool,
}

impl SourceFile {
    /// Leaves out the project's folder `home`, which a generated makefile holds and which differs between checkouts.
    pub fn hash_of_content(bytes: &[u8], home: &Path) -> u64 {
        let home = home.as_os_str().as_encoded_bytes();
        let mut kept = Vec::with_capacity(bytes.len());
        let mut start = 0;
        for found in memmem::find_iter(bytes, home) {
            kept.extend(&bytes[start..found]);
            start = found + home.len();
        }
        kept.extend(&bytes[start..]);
        digest(&kept)
    }

    /// Indenting a line does not change its hash.
    pub fn hashes_of_lines(bytes: &[u8]) -> Vec<u32> {
        bytes.split(|&byte| byte == b'\n').map(|line| cere_footprint::hash(&[line.trim_ascii()]) as u32).collect()
    }
}
