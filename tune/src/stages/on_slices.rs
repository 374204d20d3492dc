//! Times the files' moves on the slices.

use super::memo::Memo;
use super::outcome::FileOutcome;
use super::proposals::HotFile;
use super::searched::Searched;
use super::spelling::Spelling;
use super::tuning::flags_for_patch;
use crate::forecast::{AnswerQuestions, Change, Forecast, Prediction, Question, UnitChange};
use anyhow::Result;
use cere_dumps_format::plan::AddedFlags;
use cere_search::climb::{self, Effort, Moves, Timer, Trial, Winners};
use cere_search::speedup::Speedup;
use std::collections::{BTreeMap, BTreeSet};

pub struct SliceTimer<'a> {
    spelling: &'a Spelling<'a>,
    memo: &'a Memo,
    forecaster: &'a mut dyn AnswerQuestions,
    /// How many questions the forecaster works on side by side.
    width: usize,
    /// The flags that every variant starts from.
    recipe: &'a AddedFlags,
    seconds_left: f64,
    /// The part of the budget that belongs to the files that were given up.
    seconds_set_aside: f64,
    /// What has come of each file's trials so far.
    tried: BTreeMap<usize, Vec<Forecast>>,
    /// The files whose baselines the slices cannot time, each with the reason. Nothing more is asked about them.
    given_up: BTreeMap<usize, String>,
}

/// A move that changes no code is answered without any slice.
fn has_run(forecast: &Forecast) -> bool {
    matches!(forecast, Forecast::Timed { slices, .. } if !slices.is_empty())
}

impl Timer for SliceTimer<'_> {
    type Error = anyhow::Error;

    fn width(&self) -> usize {
        self.width
    }

    fn has_time(&self) -> bool {
        self.seconds_left > 0.0
    }

    fn time(&mut self, trials: &[Trial]) -> Result<Vec<Option<Speedup>>> {
        let forecasts = self.answer(trials)?;
        let speedups = forecasts.iter().map(Forecast::speedup).collect();
        for (trial, forecast) in trials.iter().zip(forecasts) {
            self.tried.entry(trial.file).or_default().push(forecast);
        }
        Ok(speedups)
    }
}

impl<'a> SliceTimer<'a> {
    pub fn new(
        spelling: &'a Spelling,
        memo: &'a Memo,
        forecaster: &'a mut dyn AnswerQuestions,
        width: usize,
        recipe: &'a AddedFlags,
        seconds: f64,
    ) -> Self {
        Self {
            spelling,
            memo,
            forecaster,
            width,
            recipe,
            seconds_left: seconds,
            seconds_set_aside: 0.0,
            tried: BTreeMap::new(),
            given_up: BTreeMap::new(),
        }
    }

    pub fn unused_seconds(&self) -> f64 {
        self.seconds_left.max(0.0) + self.seconds_set_aside
    }

    pub fn has_given_up(&self, file: usize) -> bool {
        self.given_up.contains_key(&file)
    }

    pub fn search(&mut self, files: &BTreeSet<usize>) -> Result<Searched> {
        let winners = climb::climb(&self.spelling.slots(), files, self)?;
        let mut outcomes: BTreeMap<_, _> = files.iter().map(|&file| (file, self.outcome(file, &winners))).collect();

        let whole_winner = |(&file, gains): (&usize, &BTreeMap<usize, f64>)| Trial {
            file,
            baseline: Moves::new(),
            variant: gains.keys().copied().collect(),
            effort: Effort::Predict,
        };
        let trials: Vec<_> = winners.iter().map(whole_winner).collect();
        for (trial, forecast) in trials.iter().zip(self.answer(&trials)?) {
            outcomes.entry(trial.file).or_default().prediction = Some(Prediction::of(forecast, None));
        }
        Ok(Searched { winners, outcomes })
    }

    fn flags_of_unit(&self, file: usize, moves: &Moves) -> Result<Vec<String>> {
        let Spelling { project, files, .. } = self.spelling;
        let mut flags = self.recipe.of_command(files[file].is_fortran(), &[]);
        flags.extend(self.spelling.flags(moves));
        if let Some(patch) = self.spelling.patch(file, moves) {
            flags.extend(flags_for_patch(project, &files[file].source, &patch)?);
        }
        Ok(flags)
    }

    fn question(&self, Trial { file, baseline, variant, effort }: &Trial) -> Result<Question> {
        let HotFile { units, regions, .. } = &self.spelling.files[*file];
        let change = UnitChange {
            units: units.iter().map(|unit| unit.facts.key).collect(),
            flags: [self.flags_of_unit(*file, baseline)?, self.flags_of_unit(*file, variant)?],
            regions: regions.keys().copied().collect(),
            effort: *effort,
        };
        let what = self.spelling.describe(*file, &(variant - baseline));
        Ok(Question { change: Change::Units(change), what, is_exact: true })
    }

    /// Asks what the memo does not have. A remembered answer costs the budget what it cost when it was measured.
    fn answer(&mut self, trials: &[Trial]) -> Result<Vec<Forecast>> {
        let questions = trials.iter().map(|trial| self.question(trial)).collect::<Result<Vec<_>>>()?;
        let keys = questions.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        let mut answers: Vec<Option<(Forecast, f64)>> = keys.iter().map(|key| self.memo.recall(key)).collect();
        for (trial, answer) in trials.iter().zip(&mut answers) {
            if let Some(reason) = self.given_up.get(&trial.file) {
                *answer = Some((Forecast::Unavailable(reason.clone()), 0.0));
            }
        }
        let open: Vec<_> = (0..keys.len()).filter(|&position| answers[position].is_none()).collect();
        if !open.is_empty() {
            let asked: Vec<_> = open.iter().map(|&position| questions[position].clone()).collect();
            let new = self.forecaster.answer_all(&asked)?;
            for (position, answer) in open.into_iter().zip(new) {
                // What has kept the slices from answering may be gone next time.
                match &answer.forecast {
                    Forecast::Unavailable(reason) if answer.lacks_baseline => {
                        self.give_up(trials[position].file, reason)
                    }
                    Forecast::Unavailable(_) => {}
                    forecast => self.memo.keep(&keys[position], &(forecast, answer.seconds))?,
                }
                answers[position] = Some((answer.forecast, answer.seconds));
            }
        }
        let (forecasts, seconds): (Vec<_>, Vec<_>) = answers.into_iter().flatten().unzip();
        self.seconds_left -= seconds.iter().sum::<f64>();
        Ok(forecasts)
    }

    /// A file that has run on the slices stays, since its other baselines may do so too. Any other takes its share of the budget along.
    fn give_up(&mut self, file: usize, reason: &str) {
        if self.has_given_up(file) || self.tried.get(&file).is_some_and(|tried| tried.iter().any(has_run)) {
            return;
        }
        let files = self.spelling.files;
        let searched: f64 = (0..files.len()).filter(|&one| !self.has_given_up(one)).map(|one| files[one].share()).sum();
        let seconds = self.seconds_left.max(0.0) * files[file].share() / searched;
        self.seconds_left -= seconds;
        self.seconds_set_aside += seconds;
        self.given_up.insert(file, reason.into());
    }

    fn outcome(&self, file: usize, winners: &Winners) -> FileOutcome {
        let tried = self.tried.get(&file).map_or(&[][..], Vec::as_slice);
        let mut outcome = self.spelling.outcome(file, winners);
        outcome.trials = tried.iter().filter_map(Forecast::speedup).count();
        if !tried.iter().any(has_run) {
            let failure = tried.iter().find(|forecast| matches!(forecast, Forecast::Unavailable(_))).or(tried.first());
            outcome.reason = failure.and_then(|failure| Prediction::of(failure.clone(), None).reason);
        }
        outcome
    }
}
