//! Keeps two builds at hand, of which one at a time is in place.

use super::sides::{Side, TwoSided};
use anyhow::Result;
use cere_pipeline::system::{files, shell};
use object::Endianness;
use object::read::elf::{ElfFile64, ProgramHeader};
use std::path::{Path, PathBuf};

/// The files in which the two builds differ. Until [`Builds::keep`], an error or an interruption leaves the baseline's.
pub struct Builds {
    files: TwoSided,
    /// What messages and logs call each side.
    names: [&'static str; 2],
    pub has_static_program: bool,
    /// The challenger's runs preload this.
    pub(super) library: Option<PathBuf>,
}

impl Builds {
    /// The baseline's copies wait in `files`, and the challenger is in place.
    pub fn new(mut files: TwoSided, names: [&'static str; 2]) -> Self {
        files.share_unreplaced();
        *shell::hold_interruptions() = Some(files.command_that_restores_baseline());
        let has_static_program = files.paths().any(is_static_program);
        Self { files, names, has_static_program, library: None }
    }

    pub fn name(&self, side: Side) -> &'static str {
        self.names[side as usize]
    }

    pub(super) fn library(&self, side: Side) -> Option<&Path> {
        self.library.as_deref().filter(|_| side == Side::Challenger)
    }

    pub fn differ_in(&self, file: &Path) -> bool {
        self.files.paths().any(|path| path == file)
    }

    pub fn show(&mut self, side: Side) -> Result<()> {
        self.files.show(side)
    }

    /// Makes `side`'s build the one that is in place.
    pub fn keep(mut self, side: Side) -> Result<()> {
        self.files.keep(side)
    }
}

impl Drop for Builds {
    fn drop(&mut self) {
        let _ = self.files.show(Side::Baseline);
        *shell::hold_interruptions() = None;
    }
}

/// Such a program loads no library, so it cannot be watched.
pub fn is_static_program(path: &Path) -> bool {
    if !files::is_machine_code(path) {
        return false;
    }
    let bytes = std::fs::read(path).unwrap_or_default();
    let Ok(elf) = ElfFile64::<Endianness>::parse(&*bytes) else { return false };
    let mut segments = elf.elf_program_headers().iter();
    let has_interpreter = segments.any(|segment| segment.p_type(elf.endian()) == object::elf::PT_INTERP);
    // A shared library has no interpreter either, and no entry.
    object::Object::entry(&elf) != 0 && !has_interpreter
}
