//! Finds the compilers that the wrappers stand for, and knows how their supported versions differ.

use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The plugin loads only into the LLVM that it was built against.
pub const LLVM_MAJOR: &str = env!("CERE_LLVM_MAJOR");
/// Where that LLVM had its programs when this library was built.
pub const BUILT_LLVM_BIN: &str = env!("CERE_BUILT_LLVM_BIN");
pub const IS_LLVM_19: bool = matches!(LLVM_MAJOR.as_bytes(), b"19");

/// Translates a flag of the newest clang into the words that this version takes.
pub fn spelling(flag: &str) -> Vec<&str> {
    if IS_LLVM_19 && flag == "-floop-interchange" { vec!["-mllvm", "-enable-loopinterchange"] } else { vec![flag] }
}

/// The arguments that flang adds to a link, for a program that is linked by clang.
pub fn fortran_runtime(clang: &Path) -> Vec<OsString> {
    if !IS_LLVM_19 {
        // clang already searches the folder that holds it.
        return vec!["-lflang_rt.runtime".into(), "-lm".into()];
    }
    let folder = clang.canonicalize().unwrap_or(clang.into()).with_file_name("../lib");
    vec!["-L".into(), folder.into(), "-lFortranRuntime".into(), "-lFortranDecimal".into(), "-lm".into()]
}

/// Compilers of one family take the same flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Family {
    #[default]
    Llvm,
    Gnu,
}

impl Family {
    /// `cc` may be a link to either.
    pub fn of(compiler: &Path) -> Self {
        let real = compiler.canonicalize().unwrap_or(compiler.into());
        let name = real.file_name().unwrap_or_default().to_string_lossy();
        if name.contains("clang") || name.contains("flang") { Self::Llvm } else { Self::Gnu }
    }

    /// Returns the installed compilers of C and of C++ of the other family.
    pub fn rivals(self) -> Option<[PathBuf; 2]> {
        match self {
            Self::Llvm => Some([which::which("gcc").ok()?, which::which("g++").unwrap_or("g++".into())]),
            Self::Gnu => {
                let clang = Driver::C.path().ok().or_else(|| which::which("clang").ok())?;
                let cxx = Driver::Cxx.path().unwrap_or(clang.with_file_name("clang++"));
                Some([clang, cxx])
            }
        }
    }

    /// With these a compiler warns of nothing, not even of flags that only a link would use.
    pub fn quiet_flags(self) -> &'static [&'static str] {
        match self {
            Self::Llvm => &["-w", "-Qunused-arguments"],
            Self::Gnu => &["-w"],
        }
    }
}

/// The compiler of one language.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    C,
    Cxx,
    Fortran,
}

impl Driver {
    pub const ALL: [Self; 3] = [Self::C, Self::Cxx, Self::Fortran];

    /// The name of the wrapper that stands for this compiler.
    pub fn wrapper(self) -> &'static str {
        match self {
            Self::C => "cerec",
            Self::Cxx => "cerec++",
            Self::Fortran => "ceref",
        }
    }

    /// The compiler's name in messages.
    pub fn compiler(self) -> &'static str {
        match self {
            Self::C => "clang",
            Self::Cxx => "clang++",
            Self::Fortran => "flang",
        }
    }

    /// The Debian package that holds the compiler.
    pub fn package(self) -> String {
        format!("{}-{LLVM_MAJOR}", self.compiler().trim_end_matches('+'))
    }

    /// The compiler that a program stands for, if its name is a wrapper's.
    pub fn of_wrapper(program: &Path) -> Option<Self> {
        Self::ALL.into_iter().find(|driver| program.file_name().is_some_and(|name| name == driver.wrapper()))
    }

    /// A stock compiler's language shows in the name that it is called by.
    pub fn of_stock_compiler(program: &Path) -> Self {
        match program.file_name().unwrap_or_default().to_string_lossy() {
            name if name.contains("fortran") || name.starts_with('f') => Self::Fortran,
            name if name.contains("++") => Self::Cxx,
            _ => Self::C,
        }
    }

    /// What its executable is called, without a version.
    fn file_name(self) -> &'static str {
        if self == Self::Fortran && IS_LLVM_19 { "flang-new" } else { self.compiler() }
    }

    fn versioned_file_name(self) -> String {
        format!("{}-{LLVM_MAJOR}", self.file_name())
    }

    /// Looks in `CERE_LLVM_BIN` if that is set. Otherwise it looks where LLVM was when `cere` was built, and then on `PATH`.
    pub fn path(self) -> Result<PathBuf> {
        let found = match std::env::var_os("CERE_LLVM_BIN").filter(|folder| !folder.is_empty()) {
            Some(folder) => self.find_in(folder.as_ref()),
            None => self.find_in(BUILT_LLVM_BIN.as_ref()).or_else(|| which::which(self.versioned_file_name()).ok()),
        };
        found.ok_or_else(|| {
            let compiler = self.compiler();
            let package = self.package();
            anyhow!("{compiler} {LLVM_MAJOR} was not found: run `sudo apt-get install {package}`, or set CERE_LLVM_BIN to its folder")
        })
    }

    fn find_in(self, folder: &Path) -> Option<PathBuf> {
        let versioned = folder.join(self.versioned_file_name());
        let bare = folder.join(self.file_name());
        // Where several versions share a folder, the bare name may be another's.
        if versioned.is_file() && versioned.canonicalize().ok() != bare.canonicalize().ok() {
            return Some(versioned);
        }
        bare.is_file().then_some(bare)
    }
}
