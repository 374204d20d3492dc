//! Hands each call of a compiler to `cere`, however the build has named that compiler, and lists the files that it reads.
//!
//! A stand-in on `PATH` would miss CMake, which calls its compilers by their absolute paths. So the compiler itself is started, and
//! this library replaces it before any of its code has run.

use crate::environment::{program, value_of};
use cere_footprint::{COMPILER_WATCHER_NAME, COMPILER_WATCHER_VARIABLE, READ_LIST_VARIABLE};
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io::{Result, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

const DRIVERS: [&str; 7] = ["gcc", "g++", "gfortran", "clang", "clang++", "cc", "c++"];

fn variable(name: &str) -> Option<&'static OsStr> {
    let value = value_of(name.as_bytes());
    // SAFETY: a value in the environment is a C string, which no compiler frees.
    (!value.is_null()).then(|| OsStr::from_bytes(unsafe { CStr::from_ptr(value) }.to_bytes()))
}

/// A driver's name may follow that of its target and precede its version, as in `x86_64-linux-gnu-gcc-12`. One that
/// compiles for another machine is left alone.
fn is_driver(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy();
    let is_version = |part: &&str| part.starts_with(|letter: char| letter.is_ascii_digit());
    let parts: Vec<_> = name.split('-').filter(|part| !is_version(part)).collect();
    let is_native = |target: &[&str]| target.is_empty() || (target[0] == "x86_64" && target.contains(&"linux"));
    parts.split_last().is_some_and(|(driver, target)| DRIVERS.contains(driver) && is_native(target))
}

/// Returns only if this process is no compiler that is to be watched. `started_as` is the path that the kernel was given.
pub fn hand_over<'a>(started_as: &OsStr, arguments: impl Iterator<Item = &'a [u8]>) {
    let Some(watcher) = variable(COMPILER_WATCHER_VARIABLE) else { return };
    if program().is_ok_and(|program| is_driver(&program)) {
        let mut command = Command::new(watcher);
        command.arg0(COMPILER_WATCHER_NAME).arg(started_as).args(arguments.skip(1).map(OsStr::from_bytes));
        let error = command.exec();
        eprintln!("cere: cannot run {}: {error}", watcher.display());
        std::process::exit(1);
    }
}

pub fn list_as_read(path: &Path) -> Result<()> {
    let Some(list) = variable(READ_LIST_VARIABLE) else { return Ok(()) };
    File::options().append(true).open(list)?.write_all(&[path.as_os_str().as_bytes(), b"\0"].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_native_driver_is_known_with_any_version_and_its_helpers_are_not() {
        for name in
            ["/usr/bin/x86_64-linux-gnu-gcc-12", "clang-22", "gfortran", "x86_64-conda-linux-gnu-g++", "gcc-13.2"]
        {
            assert!(is_driver(name.as_ref()), "{name}");
        }
        for name in [
            "x86_64-linux-gnu-gcc-ar-12",
            "cc1",
            "clang-scan-deps",
            "ccache",
            "cerec",
            "mpicc",
            "x86_64-w64-mingw32-gcc",
            "arm-none-eabi-gcc",
        ] {
            assert!(!is_driver(name.as_ref()), "{name}");
        }
    }
}
