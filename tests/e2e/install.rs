//! The Debian package, and the other LLVM. `scripts/test-install` tries `cargo install`, which takes a release build.

use crate::sandbox::repository;
use crate::survival::{assert_both_loops_verified, two_files};
use object::{Object, ObjectSymbol};
use std::collections::BTreeSet;
use std::process::Command;

use cere_pipeline::toolchain::{BUILT_LLVM_BIN, LLVM_MAJOR};

static PLUGIN: &[u8] = cere_pipeline::payloads::PLUGIN.1;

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

#[test]
fn the_plugin_uses_only_what_llvm_19_has() {
    let ask = |option| output(Command::new("llvm-config-19").arg(option));
    // As one unit, so that LLVM's headers are read once.
    let shims = glob::glob(&format!("{}/pass/src/**/*.cpp", glob::Pattern::escape(repository().to_str().unwrap())));
    let includes: Vec<_> = shims.unwrap().flat_map(|file| ["-include".into(), file.unwrap()]).collect();
    assert!(!includes.is_empty());
    let mut compiler = Command::new(format!("{BUILT_LLVM_BIN}/clang++"));
    output(compiler.args(ask("--cxxflags").split_whitespace()).args(includes).args([
        "-fsyntax-only",
        "-xc++",
        "/dev/null",
    ]));

    let library = std::fs::read(format!("{}/libLLVM.so", ask("--libdir").trim())).unwrap();
    let [wanted, there] = [(PLUGIN, true), (&library, false)].map(|(file, is_undefined)| {
        let file = object::File::parse(file).unwrap();
        let symbols = file.dynamic_symbols().filter(|symbol| symbol.is_undefined() == is_undefined);
        symbols.filter_map(|symbol| symbol.name().ok()).filter(|name| name.starts_with("LLVM")).collect::<BTreeSet<_>>()
    });
    // `versions.rs` names those that are called only where they exist.
    let versions = std::fs::read_to_string(repository().join("pass/src/versions.rs")).unwrap();
    let lacking: Vec<_> = wanted.difference(&there).filter(|name| !versions.contains(**name)).collect();
    assert!(wanted.len() > 100 && lacking.is_empty(), "{lacking:?}");
}
