//! Runs each of two builds alone, for its results.

use super::LOG_NAME;
use super::builds::{Builds, is_static_program};
use super::sides::{Side, TwoSided};
use anyhow::{Result, ensure};
use cere_pipeline::Application;
use cere_pipeline::application::{Precautions, WholeRun};
use cere_turns::Habits;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A challenger is taken to hang after this many times the plain run's time, and this much more.
const HANG_FACTOR: f64 = 30.0;
const HANG_MARGIN: Duration = Duration::from_secs(20);

/// What a plain run tells of the runs to come.
pub struct RunFacts {
    pub written: Vec<PathBuf>,
    pub habits: Habits,
}

/// The run command, its scripts, and the built programs and libraries that the run loads. A static program is not seen to load.
pub fn program_texts(application: &Application, run: &WholeRun) -> Vec<Vec<u8>> {
    let may_have_run = |path: &&Path| run.loaded.iter().any(|loaded| loaded == path) || is_static_program(path);
    let mut texts: Vec<_> = application.built_files().filter(may_have_run).flat_map(std::fs::read).collect();
    texts.extend(run.opened_by_system.iter().filter(|path| path.is_file() && is_script(path)).flat_map(std::fs::read));
    texts.push(application.context().project.config.run_cmd.clone().into_bytes());
    texts
}

fn is_script(path: &Path) -> bool {
    let mut start = [0; 2];
    let names_interpreter =
        File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == *b"#!";
    names_interpreter || path.extension().is_some_and(|extension| extension == "sh")
}

pub fn run_baseline(application: &mut Application, builds: &mut Builds) -> Result<WholeRun> {
    builds.show(Side::Baseline)?;
    let precautions = Precautions { has_static_program: builds.has_static_program, ..Precautions::default() };
    application.run_whole(LOG_NAME, builds.name(Side::Baseline), precautions)
}

/// The challenger writes to copies of the user's files, since its results may be wrong.
pub fn run_challenger(application: &mut Application, builds: &mut Builds, plain: &RunFacts) -> Result<WholeRun> {
    let mut files = TwoSided::copying(application.context().store(), &plain.written, Side::Baseline)?;
    files.show(Side::Challenger)?;
    builds.show(Side::Challenger)?;
    let library = builds.library(Side::Challenger);
    let time_limit = Some(Duration::from_secs_f64(HANG_FACTOR * plain.habits.seconds()) + HANG_MARGIN);
    let precautions = Precautions { library, time_limit, has_static_program: builds.has_static_program };
    let run = application.run_whole(LOG_NAME, builds.name(Side::Challenger), precautions)?;
    files.show(Side::Baseline)?;

    // A launcher can start a static program unseen, so it is no fault that the run shows none of the build's files.
    let built: Vec<_> =
        application.built_files().filter(|path| run.loaded.iter().any(|loaded| loaded == path)).collect();
    ensure!(
        built.is_empty()
            || library.is_some()
            || builds.has_static_program
            || built.iter().any(|path| builds.differ_in(path)),
        "the run command runs no file that the tuning has changed. If the build installs or copies the program, give a \
         --clean-cmd that removes that copy"
    );
    Ok(run)
}
