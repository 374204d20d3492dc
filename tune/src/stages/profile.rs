//! Makes the training run of profile-guided optimisation.

use super::ingredients::{ALLOW_UNUSED, Pantry, SHORT_NAMES_IN_PROFILE};
use super::tuning::words;
use crate::LOG_NAME;
use crate::duel::Arena;
use anyhow::{Context, Result, ensure};
use cere_console::log::Progress;
use cere_pipeline::Application;
use cere_pipeline::system::{files, shell};
use cere_pipeline::toolchain::Driver;
use cere_search::recipes::Ingredient;
use std::path::Path;
use std::process::Command;

/// This variable overrides where an instrumented program writes its counts.
const COUNTS_FILE: &str = "LLVM_PROFILE_FILE";

/// Builds with counters, runs, and writes the merged counts to `profile`.
pub fn train(application: &mut Application, arena: &mut Arena, pantry: &Pantry, profile: &Path) -> Result<()> {
    let project = application.context().project.clone();
    let scratch = project.store.scratch()?;
    // Macros of the target can decide which functions a source has.
    let mut flags = pantry.tuning(&(&pantry.available & &[Ingredient::Level, Ingredient::Target].into())).flags;
    // A folder in the flag still holds when the run clears its environment. Each program's processes add their counts into one file.
    flags.common.push(format!("-fprofile-generate={}", scratch.path().display()));
    flags.common.extend(words(&format!("{SHORT_NAMES_IN_PROFILE} {ALLOW_UNUSED}")));
    // The build may run programs that it has made, and their counts are no part of the workload.
    let of_build = scratch.path().join("build");
    arena.build(application, &flags, "Building with counters for a profile", &[(COUNTS_FILE, of_build.as_os_str())])?;

    let _progress = Progress::start(LOG_NAME, "Running for a profile");
    let mut run = project.run_command();
    run.env_remove(COUNTS_FILE);
    let log = project.store.log("training");
    application.run_command(&mut run, &log)?;
    let counts = files::files_ending_in(scratch.path(), "profraw")?;
    ensure!(!counts.is_empty(), "the run has written no counts. It may end by `_exit` or by a signal");

    let merged = scratch.path().join("merged");
    let tool = Driver::C.path()?.canonicalize()?.with_file_name("llvm-profdata");
    let status = shell::logged(Command::new(&tool).arg("merge").arg("-o").arg(&merged).args(counts), &log)?;
    ensure!(status.success(), "{} failed ({status}). {}", tool.display(), shell::tail(&log));
    std::fs::rename(merged, profile).context("cannot keep the profile")
}
