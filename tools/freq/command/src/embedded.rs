//! The compiled parts that this command brings with it.

pub use cere_pipeline::payloads::PLUGIN;
