//! The compiled parts that this tool brings with it.

pub use cere_pipeline::payloads::PLUGIN;
