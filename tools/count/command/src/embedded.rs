//! The files that counting needs, which the executable carries inside itself.

use cere_pipeline::embedded_file;
use cere_pipeline::payloads::Library;

pub static PLUGIN: Library = embedded_file!("libcere_count_pass.so");
pub static RUNTIME: Library = embedded_file!("cere_count_runtime.o");
pub static HEADER: Library =
    Library { name: "include/byfl.h", bytes: include_bytes!("../../runtime/byfl.h"), hash: RUNTIME.hash };
/// The linker takes an object in place of an archive, so a plain compiler can link the runtime as `-lbyfl`.
pub static RUNTIME_AS_ARCHIVE: Library = Library { name: "lib/libbyfl.a", bytes: RUNTIME.bytes, hash: RUNTIME.hash };
