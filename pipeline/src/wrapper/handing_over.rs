//! Hands a call over to the real compiler, and tells which calls are none of the application's.

use anyhow::{Context, Result};
use std::convert::Infallible;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

/// Whether the file at this absolute path belongs to a program by which `configure`, CMake or Meson tries the compiler.
pub(crate) fn is_trial_of_compiler(path: &Path) -> bool {
    const MARKS: [&str; 6] =
        ["/conftest.", "/CMakeScratch/", "/CMakeTmp/", "CompilerId", "CompilerABI", "/meson-private/"];
    MARKS.iter().any(|mark| path.to_string_lossy().contains(mark))
}

/// Replaces this process with `command`.
pub fn exec(mut command: Command) -> Result<Infallible> {
    let error = command.exec();
    Err(error).with_context(|| format!("cannot run {}", command.get_program().display()))
}
