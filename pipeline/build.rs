//! Builds the plugin, the preloaded libraries and the loader, which the library embeds.

use cere_build::llvm;
use cere_build::payloads::{self, Payload};

fn main() {
    println!("cargo::rustc-env=CERE_LLVM_MAJOR={}", llvm::major());
    println!("cargo::rustc-env=CERE_BUILT_LLVM_BIN={}", llvm::query("--bindir"));
    payloads::embed(&[
        Payload::new("cere-pass", "libcere_pass.so"),
        Payload::new("cere-capture", "libcere_capture.so"),
        Payload::new("cere-reads", "libcere_reads.so"),
        Payload::new("cere-replay", "cere-replay"),
    ]);
}
