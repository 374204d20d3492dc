//! Builds files for a crate to embed, from other packages of the workspace.
//!
//! `cargo install` installs only executables, so the plugins, the preloaded libraries and the loader travel inside `cere`.
//! Stable cargo cannot make one package's library a build input of another. So a build script runs a second cargo, which
//! builds those packages with the profile `payload`, and copies the results to `OUT_DIR` for `include_bytes!`.

use std::collections::BTreeSet;
use std::env::var_os;
use std::fs::File;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

const PROFILE: &str = "payload";

/// One file to embed.
pub struct Payload {
    package: &'static str,
    /// The file that cargo makes of the package.
    built: &'static str,
    /// The name in `OUT_DIR`.
    embedded: &'static str,
    convert: fn(from: &Path, to: &Path),
}

impl Payload {
    /// Embeds the file that cargo makes of `package` as it is.
    pub const fn new(package: &'static str, file: &'static str) -> Self {
        Self { package, built: file, embedded: file, convert: copy }
    }

    /// Embeds what `convert` makes of cargo's file instead, under another name.
    pub const fn converted(self, embedded: &'static str, convert: fn(from: &Path, to: &Path)) -> Self {
        Self { embedded, convert, ..self }
    }
}

fn copy(from: &Path, to: &Path) {
    std::fs::copy(from, to).expect("cargo built the file, and OUT_DIR is writable");
}

/// Puts the files into `OUT_DIR`, and sets `CERE_PAYLOADS_HASH` to a hash of them all for the crate's compilation.
pub fn embed(payloads: &[Payload]) {
    let out = PathBuf::from(var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    if cfg!(clippy) {
        for payload in payloads {
            std::fs::write(out.join(payload.embedded), "").expect("OUT_DIR is writable");
        }
        println!("cargo::rerun-if-changed=build.rs");
        println!("cargo::rustc-env=CERE_PAYLOADS_HASH=none");
        return;
    }

    // The outer cargo holds the lock on its own folder. This one is beside it, and is shared by all profiles and crates.
    let target = out.ancestors().nth(4).unwrap_or(&out).join("payloads");
    // SAFETY: cargo passes its jobserver's descriptors to a build script, and nothing here has taken or closed them.
    let jobs = unsafe { jobserver::Client::from_env() };
    let _turn = wait_for_turn(&target, jobs.as_ref());
    run_cargo(payloads, &target, jobs.as_ref());

    let mut hasher = DefaultHasher::new();
    let mut inputs = BTreeSet::new();
    for payload in payloads {
        let built = target.join(PROFILE).join(payload.built);
        let embedded = out.join(payload.embedded);
        (payload.convert)(&built, &embedded);
        hasher.write(&std::fs::read(&embedded).expect("the file was just made"));
        let rule = std::fs::read_to_string(built.with_extension("d")).expect("cargo lists each file's sources");
        inputs.extend(prerequisites(&rule).into_iter().flat_map(|source| with_manifests(&source)));
    }
    // What the second cargo generates itself is newer than this script's start, and would make it run every time.
    for input in inputs.iter().filter(|input| !input.starts_with(&target)) {
        println!("cargo::rerun-if-changed={}", input.display());
    }
    println!("cargo::rustc-env=CERE_PAYLOADS_HASH={:016x}", hasher.finish());
}

/// Waits until no other build script builds payloads. Cargo counts a waiting script as busy, which would leave a
/// processor idle, so the script gives up its job meanwhile.
fn wait_for_turn(target: &Path, jobs: Option<&jobserver::Client>) -> File {
    std::fs::create_dir_all(target).expect("the target folder is writable");
    let lock = File::create(target.join("turn.lock")).expect("the target folder is writable");
    if lock.try_lock().is_err() {
        let lender = jobs.filter(|jobs| jobs.release_raw().is_ok());
        // Where the file system has no locks, cargo does without them too.
        let _ = lock.lock();
        if let Some(jobs) = lender {
            jobs.acquire_raw().expect("cargo's jobserver is running");
        }
    }
    lock
}

fn run_cargo(payloads: &[Payload], target: &Path, jobs: Option<&jobserver::Client>) {
    let mut cargo = Command::new(var_os("CARGO").expect("cargo sets CARGO"));
    cargo.args(["build", "--locked", "--profile", PROFILE, "--target-dir"]).arg(target);
    cargo.args(payloads.iter().map(|payload| format!("--package={}", payload.package)));
    // Codelets travel to other machines, so flags such as `-C target-cpu=native` must not reach them. Nor must clippy.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "").env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CARGO_BUILD_TARGET");
    if let Some(jobs) = jobs {
        jobs.configure(&mut cargo);
    }
    assert!(cargo.status().expect("cargo runs").success(), "the embedded parts did not build");
}

/// The files after the colon in a rule for `make`, which is how cargo lists what a file was built from.
fn prerequisites(rule: &str) -> Vec<PathBuf> {
    let list = rule.split_once(": ").map_or("", |(_, list)| list);
    // No path holds a NUL, so that can stand for an escaped space.
    list.replace("\\ ", "\0").split_whitespace().map(|path| path.replace('\0', " ").into()).collect()
}

/// Cargo's list leaves out the manifests and the lock file. They lie in the folders above a source, up to the workspace's.
fn with_manifests(source: &Path) -> Vec<PathBuf> {
    let mut files = vec![source.to_owned()];
    for folder in source.ancestors().skip(1) {
        files.extend(
            ["Cargo.toml", "Cargo.lock"].map(|name| folder.join(name)).into_iter().filter(|path| path.exists()),
        );
        if folder.join("Cargo.lock").exists() {
            break;
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_gives_its_sources_with_their_spaces() {
        let rule = "/my\\ work/target/libx.so: /my\\ work/src/lib.rs /shim.cpp\n";
        assert_eq!(prerequisites(rule), ["/my work/src/lib.rs", "/shim.cpp"].map(PathBuf::from));
    }

    #[test]
    fn a_source_depends_on_its_own_manifest_and_the_workspaces() {
        let package = Path::new(env!("CARGO_MANIFEST_DIR"));
        let workspace = package.ancestors().nth(2).unwrap();
        let source = package.join("src/lib.rs");
        let found = with_manifests(&source);
        let expected = [source, package.join("Cargo.toml"), workspace.join("Cargo.toml"), workspace.join("Cargo.lock")];
        assert_eq!(found, expected);
    }
}
