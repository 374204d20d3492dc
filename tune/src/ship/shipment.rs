//! The shipped files' names, and what they state.

use crate::stages::Tuning;
use crate::stages::own_build::shipped_name;
use anyhow::{Result, ensure};
use cere_dumps_format::plan::OtherCompiler;
use cere_pipeline::toolchain::Family;
use std::path::Path;

pub const MAKE_FILE: &str = "tuning.mk";
pub const CMAKE_FILE: &str = "tuning.cmake";
pub const PATCH_FILE: &str = "tuning.patch";
pub const SUMMARY_FILE: &str = "tuning.md";
pub const PROFILE_FILE: &str = "tuning.profdata";
pub const LAUNCHER_FILE: &str = "tuning-compiler.sh";
pub const TEXT_FILES: [&str; 5] = [MAKE_FILE, CMAKE_FILE, LAUNCHER_FILE, PATCH_FILE, SUMMARY_FILE];

/// A tuning as the shipped files state it.
pub struct Shipment {
    pub common: Vec<String>,
    pub c: Vec<String>,
    pub fortran: Vec<String>,
    /// Each source is known by the end of its path.
    pub files: Vec<(String, Vec<String>)>,
    /// Its sources are known in the same way.
    pub other_compiler: Option<OtherCompiler>,
    pub family: Family,
    pub has_profile: bool,
    pub has_patch: bool,
}

impl Shipment {
    pub fn of(project_folder: &Path, tuning: &Tuning, family: Family) -> Result<Self> {
        let flags = tuning.flags.clone();
        let mut files = Vec::new();
        for (source, own) in flags.files {
            let name = shipped_name(project_folder, &source).display().to_string();
            ensure!(!name.contains('\n'), "no makefile can name {name:?}: rename it, and tune again");
            files.push((name, own));
        }
        let mut other_compiler = flags.other_compiler;
        if let Some(other) = &mut other_compiler {
            other.only = other.only.iter().map(|source| shipped_name(project_folder, source)).collect();
        }
        Ok(Self {
            other_compiler,
            family,
            common: flags.common,
            c: flags.c,
            fortran: flags.fortran,
            files,
            has_profile: tuning.profile.is_some(),
            has_patch: !tuning.patches.is_empty(),
        })
    }
}
