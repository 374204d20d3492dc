//! The Debian package, and the other LLVM. `scripts/test-install` tries `cargo install`, which takes a release build.

use crate::sandbox::repository;
use crate::survival::{assert_both_loops_verified, two_files};
use object::{Object, ObjectSymbol};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use cere_pipeline::toolchain::{BUILT_LLVM_BIN, LLVM_MAJOR};

#[track_caller]
fn output(command: &mut Command) -> String {
    let done = command.output().unwrap();
    assert!(done.status.success(), "{command:?}\n{}", String::from_utf8_lossy(&done.stderr));
    String::from_utf8(done.stdout).unwrap()
}

#[test]
fn the_debian_package_does_the_main_job_and_has_a_page_and_a_completion_for_each_command() {
    let sandbox = two_files(".");
    let mut script = Command::new(repository().join("scripts/build-deb"));
    output(script.arg(sandbox.path("..")).arg(env!("CARGO_BIN_EXE_cere")).env("DEB_COMPRESSION", "0"));
    let needs = sandbox.ok("rm ../bin/cere; dpkg-deb -x ../*.deb ../root && dpkg-deb -f ../*.deb Depends").stdout;
    assert!(needs.contains("libc6") && needs.contains(&format!("clang-{LLVM_MAJOR}")), "{needs}");
    let run = |script: &str| sandbox.ok(&format!("PATH=$HOME/root/usr/bin:/usr/bin:/bin; {script}")).stdout;
    let result = run("cerec --version >&2 && cere extract --json --build-cmd 'make CC=cerec' --run-cmd ./app");
    assert_both_loops_verified(&serde_json::from_str(&result).unwrap());

    let help = run("cere --help | sed -n '/^Commands:/,/^$/s/^  \\([a-z][^ ]*\\).*/\\1/p' | grep -vx help | sort");
    let pages = run("ls ../root/usr/share/man/man1 | sed -n 's/^cere-\\(.*\\).1.gz/\\1/p' | sort");
    assert!(help.contains("extract\n") && help == pages, "{help}\n{pages}");
    let page = run("zcat ../root/usr/share/man/man1/cere-capture.1.gz").replace('\\', "");
    assert!(page.contains("--portable") && page.contains("--json") && page.contains("cere capture"), "{page}");
    let complete = |line: &str| {
        run(&format!("bash -c '. ../root/usr/share/bash-completion/completions/cere; COMP_WORDS=({line})
            COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _cere cere ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}'"))
    };
    assert_eq!(["cere ext", "cere capture --por", "cere slurm"].map(complete), ["extract\n", "--portable\n", "\n"]);
}

#[test]
fn doctor_names_a_compiler_of_another_version() {
    let sandbox = two_files(".");
    sandbox.write("other/clang", "#!/bin/sh\necho clang version 14.0.6\n");
    let script = "chmod +x other/clang && CERE_LLVM_BIN=$PWD/other cere doctor";
    sandbox.fails(script, 1, &["clang version 14.0.6", &format!("needs version {LLVM_MAJOR}")]);
}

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
    // They make one unit, so that LLVM's headers are read once.
    for pattern in ["support/llvm/shim/*.cpp", "tools/*/pass/*.cpp"] {
        for shim in files_matching(repository(), pattern) {
            compiler.arg("-include").arg(shim);
        }
    }
    output(&mut compiler);
}

/// The functions of LLVM's C interface that a library needs, or else those that it defines.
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
        assert!(needed.len() > 20 && lacking.is_empty(), "{plugin:?} lacks {lacking:?}");
    }
}
