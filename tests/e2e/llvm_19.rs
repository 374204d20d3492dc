//! `cere` can also be built against LLVM 19. A second build would take too long, so these tests check only that our
//! code asks for nothing that LLVM 19 lacks.

use crate::install::output;
use crate::sandbox::repository;
use cere_pipeline::toolchain::BUILT_LLVM_BIN;
use object::{Object, ObjectSymbol};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

fn llvm_19_config(option: &str) -> String {
    output(Command::new("llvm-config-19").arg(option))
}

fn files_matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let pattern = format!("{}/{pattern}", glob::Pattern::escape(folder.to_str().unwrap()));
    let files: Vec<_> = glob::glob(&pattern).unwrap().map(Result::unwrap).collect();
    assert!(!files.is_empty(), "{pattern}");
    files
}

#[test]
fn the_shims_compile_against_llvm_19() {
    let mut compiler = Command::new(format!("{BUILT_LLVM_BIN}/clang++"));
    compiler.args(llvm_19_config("--cxxflags").split_whitespace()).args(["-fsyntax-only", "-xc++", "/dev/null"]);
    // The shims make one unit, so that LLVM's headers are read once.
    for pattern in ["support/llvm/shim/*.cpp", "tools/*/pass/*.cpp"] {
        for shim in files_matching(repository(), pattern) {
            compiler.arg("-include").arg(shim);
        }
    }
    output(&mut compiler);
}

/// Returns the functions of LLVM's C interface that a library needs, or else those that it defines.
fn c_functions(library: &Path, are_needed: bool) -> BTreeSet<String> {
    let bytes = std::fs::read(library).unwrap();
    let file = object::File::parse(&*bytes).unwrap();
    let symbols = file.dynamic_symbols().filter(|symbol| symbol.is_undefined() == are_needed);
    symbols.filter_map(|symbol| symbol.name().ok()).filter(|name| name.starts_with("LLVM")).map(String::from).collect()
}

#[test]
fn the_plugins_call_only_what_llvm_19_has() {
    let available = c_functions(&Path::new(llvm_19_config("--libdir").trim()).join("libLLVM.so"), false);
    // The build scripts build the plugins here, beside the folder of this profile.
    let payloads = Path::new(env!("CARGO_BIN_EXE_cere")).ancestors().nth(2).unwrap().join("payloads/payload");
    for plugin in files_matching(&payloads, "libcere*_pass.so") {
        let needed = c_functions(&plugin, true);
        let lacking: Vec<_> = needed.difference(&available).collect();
        // Every plugin calls dozens of functions, so a short list would mean that we have misread the file.
        assert!(needed.len() > 20, "{plugin:?} needs only {needed:?}");
        assert!(lacking.is_empty(), "{plugin:?} calls {lacking:?}");
    }
}
