//! How a file's own flags reach its code.
//!
//! Under link-time optimisation the linker vectorises the loops and makes the code, and it sees no option that a compilation has
//! given to LLVM. There are two ways round that. Each has a price that only a real build can tell.

use super::ingredients::ALLOW_UNUSED;
use cere_dumps_format::plan::AddedFlags;
use std::path::Path;

#[derive(Clone, Copy)]
pub enum Route {
    /// The build has no link-time optimisation.
    Direct,
    /// The linker gets the file's options for LLVM too, and applies them to every file.
    ThroughLinker,
    /// The file leaves link-time optimisation, and loses the inlining across files.
    AroundLinker,
}

impl Route {
    pub fn all(has_lto: bool) -> &'static [Self] {
        if has_lto { &[Self::ThroughLinker, Self::AroundLinker] } else { &[Self::Direct] }
    }

    /// Returns what a build needs for `source` to have `own` as its flags.
    pub fn flags(self, source: &Path, mut own: Vec<String>) -> AddedFlags {
        let mut flags = AddedFlags::default();
        match self {
            Self::Direct => {}
            Self::AroundLinker => own.push("-fno-lto".into()),
            Self::ThroughLinker => {
                let options = own.windows(2).filter(|pair| pair[0] == "-mllvm");
                flags.common.extend(options.map(|pair| format!("-Wl,-plugin-opt={}", pair[1])));
                if !flags.common.is_empty() {
                    flags.common.push(ALLOW_UNUSED.into());
                }
            }
        }
        own.push(ALLOW_UNUSED.into());
        flags.files.insert(source.to_owned(), own);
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
        let flags = route.flags(source, words(own).collect());
        let clang = |line: &str, more: &[String]| {
            let mut command = Command::new(Driver::C.path().unwrap());
            command.args(["-O2", "-flto=thin", "-fuse-ld=lld", ALLOW_UNUSED]).args(&flags.common).args(more);
            assert!(command.args(line.split(' ')).current_dir(&folder).status().unwrap().success());
        };
        clang("-c twice.c", &flags.files[source]);
        clang("-shared twice.o -o twice.so", &[]);
        std::fs::read(folder.path().join("twice.so")).unwrap()
    }

    #[test]
    fn an_option_for_the_vectoriser_changes_the_code_under_link_time_optimisation() {
        let is_changed = |route| library(route, "-mllvm -force-vector-interleave=8") != library(route, "");
        assert!(!is_changed(Route::Direct));
        assert!(Route::all(true).iter().copied().all(is_changed));
    }
}
