//! Runs the search of the regions and the [stages](crate::stages) as one command.

use super::{Goal, Session};
use crate::compile::compilers_at_once;
use crate::duel::Arena;
use crate::findings::Findings;
use crate::stages::outcome::Outcome;
use crate::stages::{FileBench, Stages, Wishes};
use anyhow::{Context, Result};
use cere_pipeline::steps::slices;

/// The regions' codelets get this part of the budget. Their winners serve `cere hybrid`, and suggest flags for their files.
const PART_OF_REGIONS: f64 = 0.25;
/// This many questions repay the start of a task, which restores every slice.
const QUESTIONS_OF_A_TASK: usize = 2;

impl Session {
    pub fn search_in_stages(mut self, goal: Goal, seconds: f64, wishes: &Wishes) -> Result<(Findings, Outcome)> {
        let sbatch = self.settings.slurm.as_ref().map(|submission| &submission.options);
        let conditions = format!("{} {sbatch:?}", self.compiler.identity());
        let tolerance = self.conditions.tolerance;
        let reuse = self.settings.reuse;
        let stages = Stages::start(self.application()?, wishes, &conditions, tolerance, reuse)?;
        let seconds_of_regions = if self.targets.is_empty() { 0.0 } else { PART_OF_REGIONS * seconds };
        let findings = self.search(goal, seconds_of_regions)?;
        let outcome = self.run_stages(stages, &findings, seconds - seconds_of_regions);
        // After an error too, the user's next `make` must find no object of ours.
        let restored = Arena::leave_plain(self.application()?);
        let outcome = outcome?;
        restored.map(|()| (findings, outcome))
    }

    fn run_stages(&mut self, mut stages: Stages, findings: &Findings, seconds: f64) -> Result<Outcome> {
        stages.choose_recipe(self.application()?)?;
        self.search_files(&mut stages, findings, seconds)?;
        stages.confirm(self.application()?)
    }

    fn search_files(&mut self, stages: &mut Stages, findings: &Findings, seconds: f64) -> Result<()> {
        let run = self.slices(findings);
        let run = match run {
            Ok(run) if !run.slices.members.is_empty() => run,
            Ok(run) => return stages.search_files(self.application()?, Err(run.objection().unwrap_or_default())),
            Err(reason) => return stages.search_files(self.application()?, Err(reason)),
        };
        // The forecaster borrows the rest of the session.
        let mut application = self.application.take().context("an exported codelet has no files")?;
        let winners = findings
            .regions
            .iter()
            .filter(|region| region.selected)
            .filter_map(|region| region.tuning(&region.best_id));
        let mut forecaster = self.forecaster(&run);
        let bench = FileBench {
            slices: &run.slices,
            compiler: &self.compiler,
            forecaster: &mut *forecaster,
            width: self.settings.slurm.as_ref().map_or(compilers_at_once(), |slurm| slurm.tasks * QUESTIONS_OF_A_TASK),
            seconds,
            winners: winners
                .map(|(region, tuning)| (region, format!("{} {}", tuning.cells.mid_end, tuning.cells.back_end)))
                .collect(),
        };
        let searched = stages.search_files(&mut application, Ok(bench));
        drop(forecaster);
        slices::ensure_same_sources(self.application.insert(application))?;
        searched
    }
}
