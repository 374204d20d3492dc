//! Makes the training run of profile-guided optimisation.

use super::ingredients::{ALLOW_UNUSED, Pantry, SHORT_NAMES_IN_PROFILE};
use super::tuning::words;
use crate::LOG_NAME;
use crate::duel::Arena;
use anyhow::{Context, Result, ensure};
use cere_console::log::Progress;
use cere_dumps_format::envelope::write_atomically;
use cere_pipeline::Application;
use cere_pipeline::system::{files, shell};
use cere_pipeline::toolchain::Family;
use cere_search::recipes::Ingredient;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::Command;

/// A program that clang has instrumented writes its counts to the file that this variable names.
const COUNTS_FILE: &str = "LLVM_PROFILE_FILE";

const NO_COUNTS: &str = "the run has written no counts. It may clear its environment, or end by `_exit`";

/// Builds with counters, runs, and writes the counts to `profile`. That is a file for LLVM, and a folder for gcc.
pub fn train(application: &mut Application, arena: &mut Arena, pantry: &Pantry, profile: &Path) -> Result<()> {
    let project = application.context().project.clone();
    let scratch = project.store.scratch()?;
    // Macros of the target can decide which functions a source has.
    let mut flags = pantry.tuning(&(&pantry.available & &[Ingredient::Level, Ingredient::Target].into())).flags;
    let counts = scratch.path().join("counts");
    match pantry.family() {
        Family::Llvm => {
            flags.common.extend(words(&format!("-fprofile-generate {SHORT_NAMES_IN_PROFILE} {ALLOW_UNUSED}")))
        }
        Family::Gnu => flags.common.push(format!("-fprofile-generate={}", counts.display())),
    }
    // With `%m`, the processes of each program add their counts into one file.
    let counts_file = counts.join("%m.profraw");
    arena.build(
        application,
        &flags,
        "Building with counters for a profile",
        &[(COUNTS_FILE, counts_file.as_os_str())],
    )?;
    // The build may run programs that it has made, and their counts are no part of the workload.
    let _ = std::fs::remove_dir_all(&counts);

    let _progress = Progress::start(LOG_NAME, "Running for a profile");
    let log = project.store.log("training");
    application.run_command(project.run_command().env(COUNTS_FILE, counts_file), &log)?;
    ensure!(files::entries(&counts).next().is_some(), NO_COUNTS);
    let finished = match pantry.family() {
        Family::Llvm => merge(&pantry.compiler, &counts, &log)?,
        Family::Gnu => counts,
    };
    std::fs::rename(finished, profile).context("cannot keep the profile")
}

fn merge(clang: &Path, counts: &Path, log: &Path) -> Result<PathBuf> {
    let merged = counts.with_file_name("merged");
    let tool = clang.canonicalize()?.with_file_name("llvm-profdata");
    let mut command = Command::new(&tool);
    command.arg("merge").arg("-o").arg(&merged).args(files::files_ending_in(counts, "profraw")?);
    let status = shell::logged(&mut command, log)?;
    ensure!(status.success(), "{} failed ({status}). {}", tool.display(), shell::tail(log));
    Ok(merged)
}

/// A profile's content. Its files are named from the profile's own path, so a profile that is one file has an empty name.
#[derive(Default, Serialize, Deserialize)]
pub struct ProfileFiles(Vec<(PathBuf, Vec<u8>)>);

impl ProfileFiles {
    pub fn read(profile: &Path) -> Result<Self> {
        let mut all = Vec::new();
        let mut pending = vec![profile.to_owned()];
        while let Some(path) = pending.pop() {
            if path.is_dir() {
                pending.extend(files::entries(&path).map(|entry| entry.path()));
            } else {
                all.push((path.strip_prefix(profile)?.to_owned(), std::fs::read(&path)?));
            }
        }
        Ok(Self(all))
    }

    /// Replaces whatever is at that path.
    pub fn write(&self, profile: &Path) -> Result<()> {
        if profile.is_dir() {
            std::fs::remove_dir_all(profile)?
        } else {
            files::remove_if_there(profile)?
        }
        for (name, content) in &self.0 {
            let path: PathBuf = profile.components().chain(name.components()).collect();
            write_atomically(&path, 0o666, |file| file.write_all(content))?;
        }
        Ok(())
    }
}
