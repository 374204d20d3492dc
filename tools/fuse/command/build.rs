//! Builds the plugin, which this crate embeds.

use cere_build::payloads::{self, Payload};

fn main() {
    payloads::embed(&[Payload::new("cere-fuse-pass", "libcere_fuse_pass.so")]);
}
