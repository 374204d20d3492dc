//! Builds the hybrid, checks its results against the plain build's, and times the two.
//!
//! The hybrid stays only if it has the plain results and is not slower. After any other outcome, an error included, the
//! plain program is built again.

mod race;
mod sides;

use super::Steps;
use super::results::{Precautions, Results, WholeRun};
use super::unwatched::is_static_program;
use anyhow::{Context, Result, ensure};
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::Tuning;
use cere_results::{Comparison, FixedText};
use cere_turns::Timing;
use sides::{Builds, Side, TwoSided};
use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

const MODULE: &str = "Hybrid";
/// A hybrid is slower when its whole interval lies below this.
const LEAST_SPEEDUP: f64 = 0.97;
/// Where results differ, the plain build runs up to this often, to show which of them change from run to run.
const MAX_PLAIN_RUNS: usize = 3;
/// A hybrid is taken to hang after this many times the plain run's time, and this much more.
const HANG_FACTOR: f64 = 30.0;
const HANG_MARGIN: Duration = Duration::from_secs(20);

pub type Tunings = BTreeMap<RegionId, Tuning>;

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

impl Steps {
    pub fn try_hybrid(&mut self, regions: &Tunings, demands: Demands) -> Result<Trial> {
        let trial = match demands.runs == 0 || regions.is_empty() {
            true => self.build_hybrid(regions).map(|_| Trial::default()),
            false => self.judge_hybrid(regions, demands),
        };
        if trial.as_ref().is_ok_and(Trial::is_accepted) {
            return trial;
        }
        sides::let_file_times_pass();
        match (trial, self.build_hybrid(&Tunings::new())) {
            (trial, Ok(_)) => trial.context("the hybrid is not kept, and the plain program is in its place"),
            (Ok(_), Err(error)) => Err(error.context("the hybrid is not kept, but the plain program does not build")),
            (Err(error), Err(_)) => Err(error.context("neither the hybrid nor the plain program is built")),
        }
    }

    fn judge_hybrid(&mut self, regions: &Tunings, demands: Demands) -> Result<Trial> {
        let Demands { tolerance, may_be_slower, runs } = demands;
        // A static program cannot be watched, so a run of our own dynamic build must have shown which files it writes.
        if !self.inputs.are_known() {
            self.learn_plain_results()?;
        }
        let mut builds = Builds::make(self, regions)?;
        let plain = self.run_plain(&mut builds)?;
        let hybrid = self.run_unchecked_hybrid(&mut builds, &plain)?;

        let program = self.program_texts(&plain);
        let fixed = FixedText::of(program.iter().map(Vec::as_slice));

        // Later plain runs enclose the hybrid's, so a date that changed in between changes among them too.
        let mut reference: Vec<Results> = vec![plain.results];
        let mut comparison = self.compare_results(&reference, &hybrid.results, tolerance, &fixed);
        while comparison.difference.is_some() && reference.len() < MAX_PLAIN_RUNS {
            reference.push(self.run_plain(&mut builds)?.results);
            comparison = self.compare_results(&reference, &hybrid.results, tolerance, &fixed);
        }
        if comparison.difference.is_some() {
            builds.leave(self, Side::Plain)?;
            sides::let_file_times_pass();
            self.build_plain()?;
            // A time limit in the run command may end the slower run, which then tells nothing.
            reference.extend(self.run_dragged(MODULE).ok());
            comparison = self.compare_results(&reference, &hybrid.results, tolerance, &fixed);
            if comparison.difference.is_some() {
                return Ok(Trial { results: Some(comparison), ..Trial::default() });
            }
            builds = Builds::make(self, regions)?;
        }

        let written = plain.written.into_iter().chain(hybrid.written).collect();
        let timing = race::time(self, &mut builds, written, &[plain.habits, hybrid.habits], runs)?;
        let [_, highest] = timing.speedups[Side::Hybrid as usize].interval();
        let is_too_slow = highest < LEAST_SPEEDUP && !may_be_slower;
        let trial = Trial { results: Some(comparison), timing: Some(timing), is_too_slow };
        builds.leave(self, if trial.is_accepted() { Side::Hybrid } else { Side::Plain })?;
        Ok(trial)
    }

    /// The run command, and the built programs and libraries that the run loads. A static program is not seen to load.
    fn program_texts(&self, run: &WholeRun) -> Vec<Vec<u8>> {
        let made = self.made_by_build.iter().map(Path::new);
        let programs = made.filter(|&path| run.loaded.iter().any(|loaded| loaded == path) || is_static_program(path));
        let mut texts: Vec<_> = programs.flat_map(std::fs::read).collect();
        texts.push(self.project.config.run_cmd.clone().into_bytes());
        texts
    }

    fn run_plain(&mut self, builds: &mut Builds) -> Result<WholeRun> {
        builds.show(Side::Plain)?;
        let precautions = Precautions { time_limit: None, has_static_program: builds.has_static_program };
        self.run_whole(MODULE, Side::Plain.name(), precautions)
    }

    /// It writes to copies of the user's files, since its results may be wrong.
    fn run_unchecked_hybrid(&mut self, builds: &mut Builds, plain: &WholeRun) -> Result<WholeRun> {
        let mut files = TwoSided::copying(&self.project, &plain.written, Side::Plain)?;
        files.show(Side::Hybrid)?;
        builds.show(Side::Hybrid)?;
        let time_limit = Some(Duration::from_secs_f64(HANG_FACTOR * plain.habits.seconds()) + HANG_MARGIN);
        let precautions = Precautions { time_limit, has_static_program: builds.has_static_program };
        let run = self.run_whole(MODULE, Side::Hybrid.name(), precautions)?;
        files.show(Side::Plain)?;

        // A launcher can start a static program unseen, so it is no fault that the run shows none of the build's files.
        let mut built = run.loaded.iter().filter(|path| self.made_by_build.contains(path.as_os_str())).peekable();
        ensure!(
            built.peek().is_none() || builds.has_static_program || built.any(|path| builds.differ_in(path)),
            "the run command runs no file that the tuned regions are in. If the build installs or copies the program, give a \
             --clean-cmd that removes that copy"
        );
        Ok(run)
    }
}
