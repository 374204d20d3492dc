//! Builds what `cere` embeds. `cargo install` installs executables only, so the plugin, the preloaded libraries and the
//! loader travel inside it.

#[path = "../pass/llvm_config.rs"]
mod llvm_config;
#[path = "../tools/count/runtime/prelink.rs"]
mod prelink;

use std::env::var_os;
use std::path::PathBuf;
use std::process::Command;

/// Each crate's name without `cere-`, and the file that it builds.
const PAYLOADS: [(&str, &str); 5] = [
    ("pass", "libcere_pass.so"),
    ("capture", "libcere_capture.so"),
    ("count-runtime", "cere_count_runtime.o"),
    ("reads", "libcere_reads.so"),
    ("replay", "cere-replay"),
];

/// What those crates are built from.
const SOURCES: [&str; 11] = [
    "capture",
    "dumps-format",
    "pass",
    "replay",
    "support",
    "tools/count/runtime",
    "tools/count/tallies",
    "tools/freq/kernel",
    "tools/fuse/planner",
    "Cargo.toml",
    "Cargo.lock",
];

fn main() {
    println!("cargo::rustc-env=CERE_LLVM_MAJOR={}", llvm_config::major());
    println!("cargo::rustc-env=CERE_BUILT_LLVM_BIN={}", llvm_config::query("--bindir"));

    let out = PathBuf::from(var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // Clippy makes no program, so it needs only the files' names.
    if cfg!(clippy) {
        for (_, file) in PAYLOADS {
            std::fs::write(out.join(file), "").expect("OUT_DIR is writable");
        }
        return println!("cargo::rustc-env=CERE_PAYLOADS_HASH=none");
    }

    // The outer cargo holds the lock on its own folder. This one is beside it, and is shared by all profiles.
    let target = out.ancestors().nth(4).unwrap_or(&out).join("payloads");
    let mut cargo = Command::new(var_os("CARGO").expect("cargo sets CARGO"));
    cargo.args(["build", "--locked", "--profile", "payload", "--target-dir"]).arg(&target);
    // Codelets travel to other machines, so flags such as `-C target-cpu=native` must not reach them; nor must clippy.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "").env_remove("RUSTC_WORKSPACE_WRAPPER").env_remove("CARGO_BUILD_TARGET");
    cargo.args(PAYLOADS.map(|(name, _)| format!("--package=cere-{name}")));
    for source in SOURCES {
        println!("cargo::rerun-if-changed=../{source}");
    }
    assert!(cargo.status().expect("cargo runs").success(), "the embedded parts did not build");
    prelink::prelink(&target.join("payload"));

    let mut hash = blake3::Hasher::new();
    for (_, file) in PAYLOADS {
        let bytes = std::fs::read(target.join("payload").join(file)).expect("cargo built it");
        hash.update(&bytes);
        std::fs::write(out.join(file), bytes).expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-env=CERE_PAYLOADS_HASH={}", &hash.finalize().to_hex()[..16]);
}
