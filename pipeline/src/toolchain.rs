//! The compilers that the wrappers stand for.

use anyhow::{Result, anyhow};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The plugin loads only into the LLVM that it was built against.
pub const LLVM_MAJOR: &str = env!("CERE_LLVM_MAJOR");
/// Where that LLVM had its programs when this library was built.
pub const BUILT_LLVM_BIN: &str = env!("CERE_BUILT_LLVM_BIN");
pub const IS_LLVM_19: bool = matches!(LLVM_MAJOR.as_bytes(), b"19");

/// A flag of the newest clang, as this one takes it.
pub fn spelling(flag: &str) -> Vec<&str> {
    if IS_LLVM_19 && flag == "-floop-interchange" { vec!["-mllvm", "-enable-loopinterchange"] } else { vec![flag] }
}

/// What flang adds to a link.
pub fn fortran_runtime(clang: &Path) -> Vec<OsString> {
    if !IS_LLVM_19 {
        // clang already searches the folder that holds it.
        return vec!["-lflang_rt.runtime".into(), "-lm".into()];
    }
    let folder = clang.canonicalize().unwrap_or(clang.into()).with_file_name("../lib");
    vec!["-L".into(), folder.into(), "-lFortranRuntime".into(), "-lFortranDecimal".into(), "-lm".into()]
}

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

    /// What its executable is called, without a version.
    fn file_name(self) -> &'static str {
        if self == Self::Fortran && IS_LLVM_19 { "flang-new" } else { self.compiler() }
    }

    /// In `CERE_LLVM_BIN` if that is set; otherwise where `cere` was built against, or on `PATH` with its version.
    pub fn path(self) -> Result<PathBuf> {
        let versioned = format!("{}-{LLVM_MAJOR}", self.file_name());
        // Where several versions share a folder, the bare name is another's.
        let in_folder = |folder: &Path| {
            let [own, bare] = [&versioned, self.file_name()].map(|name| folder.join(name));
            let is_other = own.is_file() && own.canonicalize().ok() != bare.canonicalize().ok();
            Some(if is_other { own } else { bare }).filter(|path| path.is_file())
        };
        let found = match std::env::var_os("CERE_LLVM_BIN").filter(|folder| !folder.is_empty()) {
            Some(folder) => in_folder(folder.as_ref()),
            None => in_folder(BUILT_LLVM_BIN.as_ref()).or_else(|| which::which(&versioned).ok()),
        };
        found.ok_or_else(|| {
            let (compiler, package) = (self.compiler(), self.package());
            anyhow!("{compiler} {LLVM_MAJOR} was not found: run `sudo apt-get install {package}`, or set CERE_LLVM_BIN to its folder")
        })
    }
}
