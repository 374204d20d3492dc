//! The plugin, the preloaded libraries and the loader, which this executable carries inside it, and the links that make
//! it a compiler wrapper.
//!
//! The crate's build script builds the files. Other programs need them on disk, so [`Library::unpack`] writes each into the
//! user's cache. A side tool embeds files of its own in the same way, with [`embedded_file!`](crate::embedded_file).

mod library;
mod links;

pub use library::{Library, root};
pub use links::{link_wrappers, set_other_names, wrappers_folder};

/// The [`Library`] for a file that the calling crate's build script has embedded with `cere_build::payloads`.
#[macro_export]
macro_rules! embedded_file {
    ($name:literal) => {
        $crate::payloads::Library {
            name: $name,
            bytes: include_bytes!(concat!(env!("OUT_DIR"), "/", $name)),
            hash: env!("CERE_PAYLOADS_HASH"),
        }
    };
}

/// This changes whenever one of the files below does.
pub const HASH: &str = env!("CERE_PAYLOADS_HASH");

pub static PLUGIN: Library = embedded_file!("libcere_pass.so");
pub static CAPTURE: Library = embedded_file!("libcere_capture.so");
pub static READS: Library = embedded_file!("libcere_reads.so");
static LOADER_FILE: Library = embedded_file!("cere-replay");

/// Every codelet starts with these bytes.
pub static LOADER: &[u8] = LOADER_FILE.bytes;

/// The loader as a program of its own.
pub fn loader() -> anyhow::Result<std::path::PathBuf> {
    LOADER_FILE.unpack()
}
