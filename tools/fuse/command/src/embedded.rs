//! The plugin, which the executable carries inside itself.

use cere_pipeline::embedded_file;
use cere_pipeline::payloads::Library;

pub static PLUGIN: Library = embedded_file!("libcere_fuse_pass.so");
