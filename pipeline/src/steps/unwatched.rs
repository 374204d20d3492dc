//! Finds the files that a statically linked program writes.
//!
//! Such a program loads no library, so the watch knows only the files that our dynamic build wrote. The others show when
//! the run's folder is looked through before and after the run.

use object::Endianness;
use object::read::elf::{ElfFile64, ProgramHeader};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

pub fn is_static_program(path: &Path) -> bool {
    let bytes = std::fs::read(path).unwrap_or_default();
    let Ok(elf) = ElfFile64::<Endianness>::parse(&*bytes) else { return false };
    let has_interpreter =
        elf.elf_program_headers().iter().any(|one| one.p_type(elf.endian()) == object::elf::PT_INTERP);
    // A shared library has no interpreter either, and no entry.
    object::Object::entry(&elf) != 0 && !has_interpreter
}

/// When each file below a folder was last modified.
pub struct Listing(BTreeMap<PathBuf, SystemTime>);

impl Listing {
    /// Leaves out `skipped`, and all that is in those.
    pub fn of(root: &Path, skipped: &[PathBuf]) -> Self {
        let mut files = BTreeMap::new();
        let mut folders = vec![root.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                match entry.metadata() {
                    _ if skipped.contains(&entry.path()) => {}
                    Ok(found) if found.is_dir() => folders.push(entry.path()),
                    Ok(found) => files.extend(found.modified().ok().map(|time| (entry.path(), time))),
                    Err(_) => {}
                }
            }
        }
        Self(files)
    }

    pub fn latest(&self) -> Option<SystemTime> {
        self.0.values().copied().max()
    }

    pub fn newer_than(self, time: SystemTime) -> impl Iterator<Item = PathBuf> {
        self.0.into_iter().filter(move |&(_, modified)| modified > time).map(|(path, _)| path)
    }

    pub fn changed_since(self, earlier: &Self) -> impl Iterator<Item = PathBuf> {
        self.0.into_iter().filter(|(path, time)| earlier.0.get(path) != Some(time)).map(|(path, _)| path)
    }
}
