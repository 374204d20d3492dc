//! The compiler wrappers `cerec`, `cerec++` and `ceref`, which add a few flags and then become clang or flang.
//!
//! The user's build calls a wrapper in place of the compiler. When `cere` has started that build, a variable names a
//! folder that holds a [`BuildPlan`](cere_dumps_format::plan::BuildPlan), and the wrapper has the compiler load the
//! plugin, which carries out the plan. In any other build the wrapper passes its arguments on. Nothing goes through
//! bitcode files or a second process, so the wrapper accepts whatever the compiler accepts.
//!
//! A build that calls gcc or clang by itself is followed by [`stock`].
//!
//! A program that uses this library is its own wrapper: when it is started under one of those names, it calls [`run`].
//! A side tool adds flags of its own through an [`Extension`].

pub mod arguments;
mod compilation;
mod fortran;
pub mod linking;
mod planned;
pub mod stock;
pub mod variables;

pub use compilation::{Compilation, Extension, is_in_planned_build};
pub use planned::{DROPPED, OUTPUTS, PLUGIN, append, command_file};

use crate::toolchain::Driver;
use anyhow::{Context, Result};
use std::convert::Infallible;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// Whether the file at this absolute path belongs to a program by which `configure`, CMake or Meson tries the compiler.
pub(crate) fn is_trial_of_compiler(path: &Path) -> bool {
    const MARKS: [&str; 6] =
        ["/conftest.", "/CMakeScratch/", "/CMakeTmp/", "CompilerId", "CompilerABI", "/meson-private/"];
    MARKS.iter().any(|mark| path.to_string_lossy().contains(mark))
}

/// Acts as the wrapper of `driver`. The compiler replaces this process, so the function returns only with an error.
pub fn run(driver: Driver, arguments: Vec<OsString>) -> Result<Infallible> {
    exec(Compilation::new(driver, arguments).into_command()?)
}

/// Replaces this process with `command`.
pub fn exec(mut command: Command) -> Result<Infallible> {
    let error = command.exec();
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}
