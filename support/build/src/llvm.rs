//! Finds the LLVM that the plugins are built against, and compiles C++ with its headers.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

/// The first of these versions that is installed is taken, unless `LLVM_CONFIG` names another's `llvm-config`.
const SUPPORTED: [&str; 2] = ["22", "19"];

struct Installation {
    llvm_config: String,
    major: &'static str,
}

static INSTALLATION: LazyLock<Installation> = LazyLock::new(find);

fn find() -> Installation {
    println!("cargo::rerun-if-env-changed=LLVM_CONFIG");
    let named = std::env::var("LLVM_CONFIG").ok().filter(|program| !program.is_empty());
    for major in SUPPORTED {
        let candidates = match &named {
            Some(program) => vec![program.clone()],
            None => vec![format!("llvm-config-{major}"), "llvm-config".into()],
        };
        for llvm_config in candidates {
            if ask(&llvm_config, "--version").is_some_and(|version| version.split('.').next() == Some(major)) {
                return Installation { llvm_config, major };
            }
        }
    }
    let versions = SUPPORTED.join(" or ");
    match named {
        Some(program) => panic!("LLVM_CONFIG is {program}, which is no llvm-config of LLVM {versions}"),
        None => {
            panic!("LLVM {versions} was not found: run scripts/install-deps, or set LLVM_CONFIG to its llvm-config")
        }
    }
}

fn ask(llvm_config: &str, option: &str) -> Option<String> {
    let output = Command::new(llvm_config).arg(option).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

pub fn major() -> &'static str {
    INSTALLATION.major
}

/// What `llvm-config` prints for `option`.
pub fn query(option: &str) -> String {
    let llvm_config = &INSTALLATION.llvm_config;
    ask(llvm_config, option).unwrap_or_else(|| panic!("`{llvm_config} {option}` failed"))
}

/// Compiles a crate's C++ files into a static library of that name, and links the crate with it.
///
/// Most of the time goes into reading LLVM's headers, so the files are compiled as one. LLVM's symbols stay undefined,
/// because the compiler that loads a plugin brings them.
pub fn compile_shims(library: &str, files: &[&str]) {
    let mut includes = String::new();
    for file in files {
        println!("cargo::rerun-if-changed={file}");
        includes += &format!("#include \"{file}\"\n");
    }
    if cfg!(clippy) {
        return;
    }
    let unit = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR")).join("shims.cpp");
    std::fs::write(&unit, includes).expect("OUT_DIR is writable");

    let mut build = cc::Build::new();
    for flag in query("--cxxflags").split_whitespace() {
        // As system headers, LLVM's give no warnings.
        match flag.strip_prefix("-I") {
            Some(folder) => build.flag("-isystem").flag(folder),
            None => build.flag(flag),
        };
    }
    build.cpp(true).opt_level(1).debug(false).flag("-fvisibility=hidden").include(".").file(unit).compile(library);
}
