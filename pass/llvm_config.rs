//! Finds the LLVM that the plugin is built against. Shared by this crate's build script and by `cere`'s.

use std::process::Command;

pub const MAJOR: &str = "22";

/// What `llvm-config` prints for `option`.
pub fn query(option: &str) -> String {
    println!("cargo::rerun-if-env-changed=LLVM_CONFIG");
    let ask = |program: &str, option| {
        let output = Command::new(program).arg(option).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let mut candidates =
        std::env::var("LLVM_CONFIG").into_iter().chain([format!("llvm-config-{MAJOR}"), "llvm-config".into()]);
    candidates
        .find(|program| ask(program, "--version").is_some_and(|version| version.split('.').next() == Some(MAJOR)))
        .and_then(|program| ask(&program, option))
        .unwrap_or_else(|| {
            panic!("LLVM {MAJOR} was not found: run scripts/install-deps, or set LLVM_CONFIG to its llvm-config")
        })
}
