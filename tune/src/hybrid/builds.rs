//! Makes the plain build and the hybrid, and keeps both at hand.

use super::sides::{Side, TwoSided};
use anyhow::Result;
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::Tuning;
use cere_pipeline::Application;
use cere_pipeline::application::build::LastBuild;
use cere_pipeline::application::products;
use cere_pipeline::system::{files, shell};
use object::Endianness;
use object::read::elf::{ElfFile64, ProgramHeader};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// Each region's flags.
pub type Tunings = BTreeMap<RegionId, Tuning>;

/// The files in which the two builds differ. Until [`Builds::leave`], an error or an interruption leaves the plain ones.
pub struct Builds {
    files: TwoSided,
    /// The files that the wrappers wrote.
    products: Vec<PathBuf>,
    pub has_static_program: bool,
}

impl Builds {
    pub fn make(application: &mut Application, regions: &Tunings) -> Result<Self> {
        let made = application.build_hybrid(&Tunings::new())?;
        // The hybrid's build is about to replace these files, so the copies are the plain side's.
        let mut files = TwoSided::copying(application.context().store(), &made, Side::Hybrid)?;
        let built = application.build_hybrid(regions);
        // Changing sides gives the products new times, so the next build must remove them without asking for those.
        let project = &application.context().project;
        let products: Vec<_> = LastBuild::products(&project.store)?.unchanged().map(Path::to_owned).collect();
        products::list(project, &products)?;
        built?;

        files.share_unreplaced();
        *shell::hold_interruptions() = Some(files.command_that_restores_plain());
        let has_static_program = files.paths().any(is_static_program);
        Ok(Self { files, products, has_static_program })
    }

    pub fn differ_in(&self, file: &Path) -> bool {
        self.files.paths().any(|path| path == file)
    }

    pub fn show(&mut self, side: Side) -> Result<()> {
        self.files.show(side)
    }

    /// Makes `side`'s build the one that is in place.
    pub fn leave(mut self, application: &Application, side: Side) -> Result<()> {
        let project = &application.context().project;
        self.files.keep(side)?;
        LastBuild::stamp_again(&project.store, std::mem::take(&mut self.products))?;
        products::close_list(project)
    }
}

impl Drop for Builds {
    fn drop(&mut self) {
        let _ = self.files.show(Side::Plain);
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
