//! The compilers that the wrappers stand for.

use anyhow::{Result, anyhow};
use std::path::{Path, PathBuf};

/// The plugin loads only into the LLVM that it was built against.
pub const LLVM_MAJOR: &str = env!("CERE_LLVM_MAJOR");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    C,
    Cxx,
    Fortran,
}

impl Driver {
    pub const ALL: [Self; 3] = [Self::C, Self::Cxx, Self::Fortran];

    pub fn wrapper(self) -> &'static str {
        ["cerec", "cerec++", "ceref"][self as usize]
    }

    pub fn compiler(self) -> &'static str {
        ["clang", "clang++", "flang"][self as usize]
    }

    pub fn package(self) -> String {
        format!("{}-{LLVM_MAJOR}", self.compiler().trim_end_matches('+'))
    }

    pub fn of_wrapper(program: &Path) -> Option<Self> {
        Self::ALL.into_iter().find(|driver| program.file_name().is_some_and(|name| name == driver.wrapper()))
    }

    /// In `CERE_LLVM_BIN` if that is set; otherwise where `cere` was built against, or on `PATH` with its version.
    pub fn path(self) -> Result<PathBuf> {
        let in_folder = |folder: &Path| Some(folder.join(self.compiler())).filter(|path| path.is_file());
        let found = match std::env::var_os("CERE_LLVM_BIN") {
            Some(folder) => in_folder(folder.as_ref()),
            None => in_folder(env!("CERE_BUILT_LLVM_BIN").as_ref())
                .or_else(|| which::which(format!("{}-{LLVM_MAJOR}", self.compiler())).ok()),
        };
        found.ok_or_else(|| {
            let (compiler, package) = (self.compiler(), self.package());
            anyhow!("{compiler} {LLVM_MAJOR} was not found: run `sudo apt-get install {package}`, or set CERE_LLVM_BIN to its folder")
        })
    }
}
