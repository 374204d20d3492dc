//! Times two builds in turns. Each turn starts with that side's program and its own copies of the
//! files that a run writes, so the two do not see each other.

use super::LOG_NAME;
use super::builds::Builds;
use super::sides::{Side, TwoSided};
use anyhow::{Context, Result, ensure};
use cere_console::log::Progress;
use cere_pipeline::Application;
use cere_pipeline::application::Watch;
use cere_pipeline::system::shell::{self, Guarded};
use cere_turns::{Habits, Precision, Programs, Timing};
use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::Instant;

pub fn race(
    application: &mut Application,
    builds: &mut Builds,
    written: BTreeSet<PathBuf>,
    habits: &[Habits; 2],
    precision: Precision,
) -> Result<Timing> {
    let _progress = Progress::start(LOG_NAME, "Timing the two builds");
    cere_turns::compare(&mut Race { application, builds, written, round: None }, habits, precision)
}

struct Race<'a> {
    application: &'a mut Application,
    builds: &'a mut Builds,
    written: BTreeSet<PathBuf>,
    round: Option<Round>,
}

struct Round {
    /// The baseline has the user's own files, and the challenger has copies.
    files: TwoSided,
    /// It puts back the inputs that the baseline changes. It is attached to neither run, so it costs them no time.
    watch: Watch,
    running: [Option<Guarded>; 2],
}

impl Race<'_> {
    fn command(&self, side: Side) -> Command {
        let mut command = self.application.context().project.run_command();
        if let Some(library) = self.builds.library(side) {
            shell::preload(&mut command, library);
        }
        command
    }

    fn log(&self, side: Side) -> PathBuf {
        self.application.context().store().log(&format!("{}-timed", self.builds.name(side)))
    }

    fn round(&mut self) -> &mut Round {
        self.round.as_mut().expect("turns are taken within a round")
    }

    fn check(&self, side: Side, status: ExitStatus) -> Result<()> {
        ensure!(
            status.success(),
            "the {} build's run failed ({status}). {}",
            self.builds.name(side),
            shell::tail(&self.log(side))
        );
        Ok(())
    }
}

impl Programs for Race<'_> {
    fn count(&self) -> usize {
        Side::BOTH.len()
    }

    fn run_alone(&mut self, program: usize) -> Result<f64> {
        let side = Side::BOTH[program];
        self.builds.show(side)?;
        let watch = self.application.guard_inputs()?;
        let started = Instant::now();
        let status = shell::logged(&mut self.command(side), &self.log(side))?;
        let seconds = started.elapsed().as_secs_f64();
        self.application.put_inputs_back(watch)?;
        self.check(side, status)?;
        Ok(seconds)
    }

    fn begin_round(&mut self) -> Result<()> {
        let watch = self.application.guard_inputs()?;
        let files = TwoSided::copying(self.application.context().store(), &self.written, Side::Baseline)?;
        self.round = Some(Round { files, watch, running: [None, None] });
        Ok(())
    }

    fn begin_turn(&mut self, program: usize) -> Result<()> {
        self.builds.show(Side::BOTH[program])?;
        self.round().files.show(Side::BOTH[program])
    }

    fn start(&mut self, program: usize) -> Result<Child> {
        let path = self.log(Side::BOTH[program]);
        let log = File::create(&path).with_context(|| format!("cannot create {}", path.display()))?;
        let (guard, running) = Guarded::start(self.command(Side::BOTH[program]).stdout(log.try_clone()?).stderr(log))?;
        self.round().running[program] = Some(running);
        Ok(guard)
    }

    /// The status that is given here is the guard's own.
    fn conclude(&mut self, program: usize, _: ExitStatus) -> Result<()> {
        let running = self.round().running[program].take().expect("it was started");
        self.check(Side::BOTH[program], running.status().context("the run was killed")?)
    }

    fn end_round(&mut self) -> Result<()> {
        let Round { mut files, watch, .. } = self.round.take().expect("a round was begun");
        files.show(Side::Baseline)?;
        self.application.put_inputs_back(watch)
    }
}
