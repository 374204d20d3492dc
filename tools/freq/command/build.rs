//! Builds the plugin, which this crate embeds.

use cere_build::payloads::{self, Payload};

fn main() {
    payloads::embed(&[Payload::new("cere-freq-pass", "libcere_freq_pass.so")]);
}
