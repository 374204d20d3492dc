//! Decides whether a hybrid is kept.

use super::builds::{Builds, Tunings, is_static_program};
use super::race::{self, LOG_NAME};
use super::sides::{Side, TwoSided};
use anyhow::{Context, Result, ensure};
use cere_pipeline::Application;
use cere_pipeline::application::results::Comparer;
use cere_pipeline::application::{Builder, Precautions, Runner, WholeRun};
use cere_pipeline::steps::outlining::learn_plain_results;
use cere_results::{Comparison, FixedText};
use cere_turns::Timing;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

/// A hybrid is slower when its whole interval lies below this.
const LEAST_SPEEDUP: f64 = 0.97;
/// Where results differ, the plain build runs up to this often, to show which of them change from run to run.
const MAX_PLAIN_RUNS: usize = 3;
/// A hybrid is taken to hang after this many times the plain run's time, and this much more.
const HANG_FACTOR: f64 = 30.0;
const HANG_MARGIN: Duration = Duration::from_secs(20);

/// What a hybrid must fulfil to be kept.
#[derive(Clone, Copy)]
pub struct Demands {
    /// The relative error that floating-point results may have.
    pub tolerance: f64,
    /// Whether the user has traded speed for size.
    pub may_be_slower: bool,
    /// The least number of timed runs. With none, the hybrid is only built.
    pub runs: u32,
}

/// What was found out about a hybrid. It is empty if the hybrid was only built.
#[derive(Default)]
pub struct Trial {
    pub results: Option<Comparison>,
    /// The plain build is the first program, and the hybrid the second. A hybrid with other results is not timed.
    pub timing: Option<Timing>,
    pub is_too_slow: bool,
}

impl Trial {
    pub fn difference(&self) -> Option<&str> {
        self.results.as_ref()?.difference.as_deref()
    }

    pub fn is_accepted(&self) -> bool {
        self.difference().is_none() && !self.is_too_slow
    }
}

pub fn try_hybrid(application: &mut Application, regions: &Tunings, demands: Demands) -> Result<Trial> {
    let trial = if demands.runs == 0 || regions.is_empty() {
        application.build_hybrid(regions).map(|_| Trial::default())
    } else {
        judge(application, regions, demands)
    };
    if trial.as_ref().is_ok_and(Trial::is_accepted) {
        return trial;
    }
    match (trial, application.build_hybrid(&Tunings::new())) {
        (trial, Ok(_)) => trial.context("the hybrid is not kept, and the plain program is in its place"),
        (Ok(_), Err(error)) => Err(error.context("the hybrid is not kept, but the plain program does not build")),
        (Err(error), Err(_)) => Err(error.context("neither the hybrid nor the plain program is built")),
    }
}

fn judge(application: &mut Application, regions: &Tunings, demands: Demands) -> Result<Trial> {
    // A static program cannot be watched, so a run of our own dynamic build must have shown which files it writes.
    if !application.are_inputs_known() {
        learn_plain_results(&application.context().clone(), application)?;
    }
    let mut builds = Builds::make(application, regions)?;
    let plain = run_plain(application, &mut builds)?;
    let hybrid = run_unchecked_hybrid(application, &mut builds, &plain)?;
    let program = program_texts(application, &plain);
    let fixed = FixedText::of(program.iter().map(Vec::as_slice));
    let comparer = Comparer::new(&application.context().catalogue, demands.tolerance, fixed);

    // Later plain runs enclose the hybrid's, so a date that changed in between changes among them too.
    let mut reference = vec![plain.results];
    let mut comparison = comparer.compare(&reference, &hybrid.results);
    while comparison.difference.is_some() && reference.len() < MAX_PLAIN_RUNS {
        reference.push(run_plain(application, &mut builds)?.results);
        comparison = comparer.compare(&reference, &hybrid.results);
    }
    if comparison.difference.is_some() {
        builds.leave(application, Side::Plain)?;
        application.build_plain()?;
        // A time limit in the run command may end the slower run, which then tells nothing.
        reference.extend(application.run_slowed(LOG_NAME).ok());
        comparison = comparer.compare(&reference, &hybrid.results);
        if comparison.difference.is_some() {
            return Ok(Trial { results: Some(comparison), ..Trial::default() });
        }
        builds = Builds::make(application, regions)?;
    }

    let written = plain.written.into_iter().chain(hybrid.written).collect();
    let timing = race::time(application, &mut builds, written, &[plain.habits, hybrid.habits], demands.runs)?;
    let [_, highest] = timing.speedups[Side::Hybrid as usize].interval();
    let is_too_slow = highest < LEAST_SPEEDUP && !demands.may_be_slower;
    let trial = Trial { results: Some(comparison), timing: Some(timing), is_too_slow };
    builds.leave(application, if trial.is_accepted() { Side::Hybrid } else { Side::Plain })?;
    Ok(trial)
}

/// The run command, its scripts, and the built programs and libraries that the run loads. A static program is not seen to load.
fn program_texts(application: &Application, run: &WholeRun) -> Vec<Vec<u8>> {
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

fn run_plain(application: &mut Application, builds: &mut Builds) -> Result<WholeRun> {
    builds.show(Side::Plain)?;
    let precautions = Precautions { time_limit: None, has_static_program: builds.has_static_program };
    application.run_whole(LOG_NAME, Side::Plain.name(), precautions)
}

/// The hybrid writes to copies of the user's files, since its results may be wrong.
fn run_unchecked_hybrid(application: &mut Application, builds: &mut Builds, plain: &WholeRun) -> Result<WholeRun> {
    let mut files = TwoSided::copying(application.context().store(), &plain.written, Side::Plain)?;
    files.show(Side::Hybrid)?;
    builds.show(Side::Hybrid)?;
    let time_limit = Some(Duration::from_secs_f64(HANG_FACTOR * plain.habits.seconds()) + HANG_MARGIN);
    let precautions = Precautions { time_limit, has_static_program: builds.has_static_program };
    let run = application.run_whole(LOG_NAME, Side::Hybrid.name(), precautions)?;
    files.show(Side::Plain)?;

    // A launcher can start a static program unseen, so it is no fault that the run shows none of the build's files.
    let built: Vec<_> =
        application.built_files().filter(|path| run.loaded.iter().any(|loaded| loaded == path)).collect();
    ensure!(
        built.is_empty() || builds.has_static_program || built.iter().any(|path| builds.differ_in(path)),
        "the run command runs no file that the tuned regions are in. If the build installs or copies the program, give a \
         --clean-cmd that removes that copy"
    );
    Ok(run)
}
