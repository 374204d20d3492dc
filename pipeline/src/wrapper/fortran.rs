//! Lets `cerec` link Fortran objects, as CERE's makefiles expect.

use super::arguments::Call;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

pub const GNU_RUNTIME: &str = "-lgfortran";

/// CERE compiled Fortran with gfortran, so its makefiles name that runtime. flang's objects do not use it.
pub fn asks_for_absent_gnu_runtime(call: &Call, compiler: &Path) -> bool {
    let is_installed = |file: &str| {
        let answer = Command::new(compiler.with_file_name("clang")).arg(format!("-print-file-name={file}")).output();
        answer.is_ok_and(|answer| answer.stdout.starts_with(b"/"))
            || call.library_folders.iter().any(|folder| folder.join(file).exists())
    };
    call.has_flag(GNU_RUNTIME) && !["libgfortran.so", "libgfortran.a"].into_iter().any(is_installed)
}

pub fn needs_runtime(call: &Call) -> bool {
    let archives = call.libraries.iter().flat_map(|library| {
        let name = OsString::from_iter(["lib".as_ref(), library.as_os_str(), ".a".as_ref()]);
        call.library_folders.iter().map(move |folder| folder.join(&name))
    });
    call.linker_inputs().map(Path::to_owned).chain(archives).any(|path| refers_to_runtime(&path))
}

/// All of the runtime's entry points share a prefix, which stands as text in objects, archives and bitcode alike.
#[allow(unsafe_code)]
fn refers_to_runtime(path: &Path) -> bool {
    // SAFETY: the file is only searched, and the linker is about to rely on its staying as it is.
    let mapped = std::fs::File::open(path).and_then(|file| unsafe { memmap2::Mmap::map(&file) });
    mapped.is_ok_and(|bytes| memchr::memmem::find(&bytes, b"_FortranA").is_some())
}
