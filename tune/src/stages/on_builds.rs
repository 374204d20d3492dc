//! Times the files' moves by whole builds and runs. That is far slower than slices for a long run, but it sees the profile and the link.

use super::builds::{Candidate, Purpose, Workshop};
use super::outcome::FileOutcome;
use super::route::Route;
use super::searched::Searched;
use super::spelling::Spelling;
use crate::duel::Terms;
use anyhow::Result;
use cere_pipeline::Application;
use cere_search::climb::{self, Effort, Timer, Trial};
use cere_search::speedup::Speedup;
use std::collections::BTreeSet;

pub struct BuildTimer<'a> {
    pub spelling: &'a Spelling<'a>,
    pub workshop: &'a mut Workshop,
    pub application: &'a mut Application,
    pub recipe: Candidate,
    pub has_lto: bool,
    pub seconds_left: f64,
    /// The file of each trial that was timed.
    pub timed: Vec<usize>,
}

impl Timer for BuildTimer<'_> {
    type Error = anyhow::Error;

    fn width(&self) -> usize {
        1
    }

    fn has_time(&self) -> bool {
        self.seconds_left > 0.0
    }

    fn time(&mut self, trials: &[Trial]) -> Result<Vec<Option<Speedup>>> {
        trials.iter().map(|trial| self.duel(trial)).collect()
    }
}

impl BuildTimer<'_> {
    pub fn search(mut self, files: &BTreeSet<usize>) -> Result<Searched> {
        let winners = climb::climb(&self.spelling.slots(), files, &mut self)?;
        let outcome = |&file| {
            let trials = self.timed.iter().filter(|&&timed| timed == file).count();
            (file, FileOutcome { trials, by_whole_builds: true, ..self.spelling.outcome(file, &winners) })
        };
        let outcomes = files.iter().map(outcome).collect();
        Ok(Searched { winners, outcomes })
    }

    fn duel(&mut self, Trial { file, baseline, variant, effort }: &Trial) -> Result<Option<Speedup>> {
        let route = Route::all(&self.spelling.files[*file], self.has_lto)[0];
        let sides = [baseline, variant].map(|moves| {
            self.recipe.with(&self.spelling.tuning(*file, moves, route), &self.spelling.describe(*file, moves))
        });
        let terms = if *effort == Effort::Screen { Terms::ROUGH } else { Terms::fine(None) };
        let (duel, seconds) =
            self.workshop.duel_and_cost(self.application, Purpose::Search, sides.each_ref(), terms)?;
        self.seconds_left -= seconds;

        let Some((speedup, [lowest, _])) = duel.usable_speedup().zip(duel.interval) else { return Ok(None) };
        self.timed.push(*file);
        Ok(Some(Speedup { centre: speedup.ln(), spread: (speedup / lowest).ln() }))
    }
}
