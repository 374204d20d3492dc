//! `cere try`: verifies and times an edit of the sources on the slices that `extract` has stored. Nothing is built or run.
//!
//! 1. [`files`] finds what has been edited.
//! 2. [`units`] compiles each unit that this touches twice: as it is now, and from the form that the captured build saved.
//! 3. [`fit`] says if the captured memory cannot serve the new code.
//! 4. The new code is verified on each slice. Meanwhile [`coverage`] sees which of its lines run, and so which of the changed
//!    [`functions`] have been checked.
//! 5. If the result differs, [`doubts`] asks whether the slices themselves may be out of date.
//! 6. Otherwise the two versions take turns, and give the [`prediction`] and the verdict of the [`gate`].

mod coverage;
mod debugger;
mod doubts;
mod files;
mod fit;
mod functions;
mod gate;
mod outcome;
mod prediction;
mod settings;
mod trial;
mod units;

pub use cere_replay_protocol::Leniency;
pub use files::{slices_before_edits, watched_files};
pub use outcome::{Outcome, RegionSpeedup, Status};
pub use settings::Settings;

use crate::compile::Compiler;
use crate::forecast::bench::{Failure, SliceBench, code_of};
use crate::forecast::placement::Placement;
use crate::forecast::verification::Verification;
use crate::forecast::{SlicedRun, timing, why_irreplaceable};
use anyhow::{Context, Result, bail, ensure};
use cere_pipeline::Reuse;
use cere_pipeline::project::Project;
use cere_pipeline::records::{Slices, Sources};
use cere_replay_protocol::Fault;
use coverage::CodeLines;
use files::Edits;
use functions::{ChangedFunctions, Exercise};
use std::time::Instant;
use trial::Trial;
use units::Recompiled;

pub fn try_edits(project: &Project, compiler: &Compiler, settings: &Settings) -> Result<Outcome> {
    const ADVICE: &str =
        "there are no slices to try an edit on: run `cere extract` on the sources as they were before it";
    project.config.ensure_build()?;
    let slices = Slices::slot(&project.store).load()?.context(ADVICE)?;
    let run = SlicedRun::new(&project.store, slices, Reuse::Allowed)?;
    if let Some(reason) = run.objection() {
        bail!("an edit cannot be tried, since {reason}");
    }
    let sources = Sources::slot(&project.store).load()?.context(ADVICE)?;
    ensure!(
        !sources.is_unasked,
        "another command has captured the slices again from edited sources, so those of the last `cere extract` are gone. \
         Run `cere extract` on the sources that edits are to be held against"
    );
    let positions = prediction::chosen_slices(&run.slices, settings.region.as_deref())?;

    let edits = Edits::find(&run.slices, &sources, &project.folder);
    let mut outcome = Outcome::new(edits.names());
    if let Some(reason) = edits.why_only_a_build_can_tell(&project.config.build_cmd) {
        return Ok(outcome.needs_capture(reason));
    }
    let touched = units::touched(&run.slices, &edits);
    if touched.is_empty() {
        return Ok(outcome);
    }
    if let Some(reason) = touched.iter().find_map(|unit| why_irreplaceable(unit, &[])) {
        bail!("this edit cannot be tried: {reason}");
    }

    let mut bench = SliceBench::new(&run);
    let compiled = std::thread::scope(|scope| {
        scope.spawn(|| bench.start(&positions));
        let started = Instant::now();
        let compiled = units::compile(&run, compiler, &edits, &touched);
        outcome.compile_seconds = crate::rounded(started.elapsed().as_secs_f64());
        compiled
    });
    let units = match compiled? {
        Ok(units) => units,
        Err(complaint) => return Ok(outcome.compile_error(complaint)),
    };

    let functions = ChangedFunctions::of(&units, &edits);
    outcome.functions = functions.names();
    if let Some(reason) = fit::misfit(&run.slices, &units)? {
        return Ok(outcome.needs_capture(reason));
    }
    if let Some(weak) = functions.all.iter().find(|function| function.after.is_weak) {
        return Ok(
            outcome.needs_capture(format!("`{}` is weak, so only the link decides whose code it is", weak.name()))
        );
    }
    if code_of(&units.before) == code_of(&units.after) {
        outcome.functions.clear();
        return Ok(outcome);
    }
    Trial { run: &run, edits: &edits, units: &units, functions: &functions, settings }
        .replay(&mut bench, positions, outcome)
}

impl Trial<'_> {
    fn replay(&self, bench: &mut SliceBench, mut positions: Vec<usize>, mut outcome: Outcome) -> Result<Outcome> {
        let Recompiled { before, after } = self.units;
        let check = bench.check_baseline(before)?;
        let chosen = positions.len();
        positions.retain(|position| check.usable().contains(position));
        let objection = check.first_objection().unwrap_or_default();
        ensure!(!positions.is_empty(), "this edit cannot be tried: {objection}");
        if positions.len() < chosen {
            outcome
                .notes
                .push(format!("Only {} of {chosen} slices could be used, since {objection}.", positions.len()));
        }

        let lines = CodeLines::of(after, self.edits)?;
        let mut verification = Verification::new(before, after);
        verification.leniency = self.settings.leniency.clone();
        verification.dropped_variables = fit::dropped_variables(self.units);
        verification.unreached = lines.places().into();
        let passed = match bench.verify(&positions, &verification) {
            Ok(passed) => passed,
            Err(failure) => return self.judge_failure(bench, &positions, &failure, outcome),
        };
        if verification.has_unchecked_team() {
            outcome.notes.push(
                "Races are NOT CHECKED, since the old code's result with threads differs from run to run.".into(),
            );
        }

        if verification.has_team_alone() {
            outcome.notes.push(
                "Some slices cannot run on one thread. Their numbers are checked only as far as the order of threads allows, and \
                 the lines that they run are not seen."
                    .into(),
            );
        }
        let old = self.functions.have_lost_lines().then(|| self.coverage_of_old_code(bench, &positions));
        let exercise = Exercise { new: lines.coverage(verification), old: old.transpose()? };
        let unexercised = self.functions.unexercised(&exercise);
        let is_all_exercised = unexercised.is_empty() && !self.functions.all.is_empty();
        if let Some(reason) = fit::changed_constant(self.units).filter(|_| !is_all_exercised) {
            return Ok(outcome.needs_capture(reason));
        }
        outcome.status = Status::Ok;
        outcome.unexercised = unexercised;
        outcome.unchecked_lines = self.functions.unchecked_lines(&exercise);
        outcome.predicted_speedup = None;
        outcome.interval = None;
        outcome.reason = check.why_untimeable();
        if outcome.reason.is_some() {
            return Ok(outcome);
        }

        let wants_more = |times: &[_], rounds| match self.settings.max_slowdown {
            Some(percent) => rounds == 0 || gate::wants_more(times, rounds, percent),
            // The prediction may then rest on one alignment, which needs more than one pair.
            None if self.functions.stay_in_place => rounds <= 1 && !prediction::is_narrow(times),
            None => rounds == 0 && !prediction::is_clear(times),
        };
        match timing::time(bench, [before, after], passed, Placement::Kept, wants_more) {
            Ok(timed) => prediction::fill_in(bench, &timed, self.functions, self.settings, &mut outcome),
            Err(failure) if failure.fault.is_wrong() => {
                return self.judge_failure(bench, &positions, &failure, outcome);
            }
            Err(failure) => outcome.reason = Some(format!("when it was timed {}", bench.describe(&failure))),
        }
        Ok(outcome)
    }

    /// Decides whether a failure is the edit's fault.
    fn judge_failure(
        &self,
        bench: &mut SliceBench,
        positions: &[usize],
        failure: &Failure,
        mut outcome: Outcome,
    ) -> Result<Outcome> {
        let what = bench.describe(failure);
        outcome = match failure.fault {
            Fault::Failed(_) => outcome.needs_capture(what),
            Fault::Strayed(_) => outcome.needs_capture(format!(
                "{what}. The slices hold only the memory that the old code used, so they cannot tell whether that is right"
            )),
            _ => match doubts::doubt(self, bench, positions)? {
                Some(doubt) => outcome.needs_capture(format!("{what}. That may be right, since {doubt}")),
                None => outcome.wrong_result(what),
            },
        };
        if self.settings.debugs {
            cere_console::log::info("Try", outcome.reason.as_deref().unwrap_or_default());
            debugger::open(self.run, failure.position, &self.units.after, self.functions.first_changed_lines())?;
        }
        Ok(outcome)
    }
}
