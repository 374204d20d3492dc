//! Lets `cerec` link Fortran objects, as CERE's makefiles expect.

use super::arguments::Call;
use std::fs::File;
use std::path::Path;
use std::process::Command;

pub const GNU_RUNTIME: &str = "-lgfortran";

/// All entry points of flang's runtime share this prefix, which stands as text in objects, archives and bitcode alike.
const RUNTIME_PREFIX: &[u8] = b"_FortranA";

/// Whether the link names gfortran's runtime although that is not installed.
///
/// CERE compiled Fortran with gfortran, so its makefiles name that runtime. flang's objects do not use it.
pub fn asks_for_absent_gnu_runtime(call: &Call, compiler: &Path) -> bool {
    let is_installed = |file: &str| {
        let answer = Command::new(compiler.with_file_name("clang")).arg(format!("-print-file-name={file}")).output();
        let is_found_by_clang = answer.is_ok_and(|answer| answer.stdout.starts_with(b"/"));
        is_found_by_clang || call.library_folders.iter().any(|folder| folder.join(file).exists())
    };
    call.has_flag(GNU_RUNTIME) && !is_installed("libgfortran.so") && !is_installed("libgfortran.a")
}

/// Whether an object or an archive of the link calls flang's runtime.
pub fn needs_runtime(call: &Call) -> bool {
    call.linker_inputs().any(refers_to_runtime)
        || call.library_candidates("a").iter().any(|path| refers_to_runtime(path))
}

#[allow(unsafe_code)]
fn refers_to_runtime(path: &Path) -> bool {
    let Ok(file) = File::open(path) else { return false };
    // SAFETY: the file is only searched, and the linker is about to rely on its staying as it is.
    let mapped = unsafe { memmap2::Mmap::map(&file) };
    mapped.is_ok_and(|bytes| memchr::memmem::find(&bytes, RUNTIME_PREFIX).is_some())
}
