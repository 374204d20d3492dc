//! The plugin, which the executable carries inside itself.

use cere_pipeline::embedded_file;
use cere_pipeline::payloads::Library;

/// It is unpacked into a folder of its own, under the name that the manual has users give to `opt`.
pub static PLUGIN: Library = Library { name: "libcere_pass.so", ..embedded_file!("libcere_fuse_pass.so") };
