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

/// An instrumented program writes its counts to the file that this variable names.
const COUNTS_FILE: &str = "LLVM_PROFILE_FILE";

/// Builds with counters, runs, and writes the merged counts to `profile`.
pub fn train(application: &mut Application, arena: &mut Arena, pantry: &Pantry, profile: &Path) -> Result<()> {
    let project = application.context().project.clone();
    let scratch = project.store.scratch()?;
    // Macros of the target can decide which functions a source has.
    let mut flags = pantry.tuning(&(&pantry.available & &[Ingredient::Level, Ingredient::Target].into())).flags;
    flags.common.extend(words(&format!("-fprofile-generate {SHORT_NAMES_IN_PROFILE} {ALLOW_UNUSED}")));
    // The build may run programs that it has made, and their counts are no part of the workload.
    let of_build = scratch.path().join("build");
    arena.build(application, &flags, "Building with counters for a profile", &[(COUNTS_FILE, of_build.as_os_str())])?;

    let _progress = Progress::start(LOG_NAME, "Running for a profile");
    // With `%m`, the processes of each program add their counts into one file.
    let mut run = project.run_command();
    run.env(COUNTS_FILE, scratch.path().join("%m.profraw"));
    let log = project.store.log("training");
    application.run_command(&mut run, &log)?;
    let counts = files::files_ending_in(scratch.path(), "profraw")?;
    ensure!(!counts.is_empty(), "the run has written no counts. It may clear its environment, or end by `_exit`");

    let merged = scratch.path().join("merged");
    let tool = Driver::C.path()?.canonicalize()?.with_file_name("llvm-profdata");
    let status = shell::logged(Command::new(&tool).arg("merge").arg("-o").arg(&merged).args(counts), &log)?;
    ensure!(status.success(), "{} failed ({status}). {}", tool.display(), shell::tail(&log));
    std::fs::rename(merged, profile).context("cannot keep the profile")
}
