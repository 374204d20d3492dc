//! How a file's own flags reach its code.
//!
//! Under LLVM's link-time optimisation the linker vectorises the loops and makes the code, and it sees no option that a compilation has
//! given to LLVM. There are two ways round that. Each has a price that only a real build can tell. gcc keeps each
//! function's flags for the link by itself.
//!
//! Some builds cannot give one file any flag, for instance because one command compiles them all. Then every file gets it.

use super::ingredients::ALLOW_UNUSED;
use super::proposals::HotFile;
use super::settings;
use cere_dumps_format::plan::AddedFlags;
use cere_pipeline::toolchain::Family;
use std::path::Path;

#[derive(Clone, Copy)]
pub enum Route {
    /// The build has no link-time optimisation.
    Direct,
    /// The linker gets the file's options for LLVM too, and applies them to every file.
    ThroughLinker,
    /// The file leaves link-time optimisation, and loses the inlining across files.
    AroundLinker,
    /// Every file of that language gets the flags, and the linker too if it makes the code.
    Everywhere { is_fortran: bool, has_lto: bool },
}

impl Route {
    /// Lists the routes that are worth a build. The first is the likeliest to pay.
    pub fn all(file: &HotFile, has_lto: bool) -> Vec<Self> {
        let has_lto = has_lto && file.family() == Family::Llvm;
        if file.why_not_alone.is_some() {
            vec![Self::Everywhere { is_fortran: file.is_fortran(), has_lto }]
        } else if has_lto {
            vec![Self::ThroughLinker, Self::AroundLinker]
        } else {
            vec![Self::Direct]
        }
    }

    /// Returns what a build needs for `source` to have `own` as its flags.
    pub fn flags(self, source: &Path, family: Family, mut own: Vec<String>) -> AddedFlags {
        let mut flags = AddedFlags::default();
        if matches!(self, Self::ThroughLinker | Self::Everywhere { has_lto: true, .. }) {
            flags.common.extend(settings::for_linker(&own));
            if !flags.common.is_empty() {
                flags.common.push(ALLOW_UNUSED.into());
            }
        }
        if matches!(self, Self::AroundLinker) {
            own.push("-fno-lto".into());
        }
        own.extend((family == Family::Llvm).then(|| ALLOW_UNUSED.into()));
        match self {
            Self::Everywhere { is_fortran: true, .. } => flags.fortran = own,
            Self::Everywhere { is_fortran: false, .. } => flags.c = own,
            _ => flags.files = [(source.to_owned(), own)].into(),
        }
        flags
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stages::tuning::words;
    use cere_pipeline::toolchain::Driver;
    use std::process::Command;

    const SOURCE: &str = "void twice(int *items, int count) { for (int at = 0; at < count; at++) items[at] *= 2; }";

    fn library(route: Route, own: &str) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let source = Path::new("twice.c");
        std::fs::write(folder.path().join(source), SOURCE).unwrap();
        let flags = route.flags(source, Family::Llvm, words(own).collect());
        let clang = |line: &str, more: &[String]| {
            let mut command = Command::new(Driver::C.path().unwrap());
            command.args(["-O2", "-flto=thin", "-fuse-ld=lld", ALLOW_UNUSED]).args(&flags.common).args(more);
            assert!(command.args(line.split(' ')).current_dir(&folder).status().unwrap().success());
        };
        clang("-c twice.c", &flags.of_command(false, &[source.into()]));
        clang("-shared twice.o -o twice.so", &[]);
        std::fs::read(folder.path().join("twice.so")).unwrap()
    }

    #[test]
    fn an_option_for_the_vectoriser_changes_the_code_under_link_time_optimisation() {
        let is_changed = |route| library(route, "-mllvm -force-vector-interleave=8") != library(route, "");
        assert!(!is_changed(Route::Direct));
        let everywhere = Route::Everywhere { is_fortran: false, has_lto: true };
        assert!([Route::ThroughLinker, Route::AroundLinker, everywhere].into_iter().all(is_changed));
    }
}
