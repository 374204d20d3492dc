//! Searches each hot file's flags and pragmas on the slices.

use super::ingredients::ALLOW_UNUSED;
use super::memo::Memo;
use super::outcome::{FileOutcome, FilesOutcome, Gain};
use super::proposals::{HotFile, Proposal, Step};
use super::tuning::{Tuning, flags_for_patch, words};
use crate::forecast::{AnswerQuestions, Change, Forecast, Prediction, Question, UnitChange};
use crate::rounded;
use anyhow::Result;
use cere_dumps_format::plan::AddedFlags;
use cere_pipeline::project::Project;
use cere_search::climb::{self, Effort, Moves, Timer, Trial, Winners};
use cere_search::moves::KEEPS_ORDER;
use cere_search::speedup::Speedup;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub struct FileSearch<'a> {
    pub project: &'a Project,
    pub memo: &'a Memo,
    pub forecaster: &'a mut dyn AnswerQuestions,
    /// How many questions the forecaster works on side by side.
    pub width: usize,
    pub files: &'a [HotFile<'a>],
    pub proposals: &'a [Proposal],
    /// The flags that every variant starts from.
    pub recipe: &'a AddedFlags,
    pub seconds_left: f64,
    /// What has come of each file's trials so far.
    pub tried: BTreeMap<usize, Vec<Forecast>>,
}

impl Timer for FileSearch<'_> {
    type Error = anyhow::Error;

    fn width(&self) -> usize {
        self.width
    }

    fn has_time(&self) -> bool {
        self.seconds_left > 0.0
    }

    fn time(&mut self, trials: &[Trial]) -> Result<Vec<Option<Speedup>>> {
        let questions = trials.iter().map(|trial| self.question(std::slice::from_ref(trial)));
        let forecasts = self.answer(questions.collect::<Result<_>>()?)?;
        let speedups = forecasts.iter().map(Forecast::speedup).collect();
        for (trial, forecast) in trials.iter().zip(forecasts) {
            self.tried.entry(trial.file).or_default().push(forecast);
        }
        Ok(speedups)
    }
}

impl FileSearch<'_> {
    /// Returns the flags and the patches of the files that have gained, and what the user is told.
    pub fn run(mut self) -> Result<(Tuning, FilesOutcome)> {
        let slots: Vec<_> = self.proposals.iter().map(|proposal| proposal.slot.clone()).collect();
        let winners = climb::climb(&slots, &mut self)?;

        let mut tuning = Tuning::default();
        let mut together = Vec::new();
        for (&file, gains) in &winners {
            let moves: Moves = gains.keys().copied().collect();
            let name = self.name(file).to_owned();
            tuning.flags.files.insert(name.clone(), self.flags(&moves));
            tuning.patches.extend(self.patch(file, &moves).map(|patch| (name, patch)));
            together.push(Trial { file, baseline: Moves::new(), variant: moves, effort: Effort::Predict });
        }
        let forecast = if together.is_empty() { None } else { self.answer(vec![self.question(&together)?])?.pop() };
        let prediction = forecast.map(|forecast| Prediction::of(forecast, None));
        let files = (0..self.files.len()).map(|file| self.outcome(file, &winners)).collect();
        Ok((tuning, FilesOutcome { files, prediction, ..FilesOutcome::default() }))
    }

    fn name(&self, file: usize) -> &Path {
        let source = &self.files[file].source;
        source.strip_prefix(&self.project.folder).unwrap_or(source)
    }

    fn flags(&self, moves: &Moves) -> Vec<String> {
        let mut texts: Vec<_> = moves
            .iter()
            .map(|&one| match self.proposals[one].step {
                Step::Flag(text) => text,
                Step::Pragma(..) => KEEPS_ORDER,
            })
            .collect();
        // A level sets other flags, so it goes first.
        texts.sort_by_key(|&text| (!text.starts_with("-O"), text));
        texts.dedup();
        texts.into_iter().flat_map(words).collect()
    }

    fn patch(&self, file: usize, moves: &Moves) -> Option<String> {
        let text = self.files[file].text.as_ref()?;
        let mut patched = String::new();
        for (number, line) in (1..).zip(text.split_inclusive('\n')) {
            for &one in moves {
                if let Step::Pragma(at, pragma) = self.proposals[one].step
                    && at == number
                {
                    let indent = &line[..line.len() - line.trim_start().len()];
                    let ending = if line.ends_with("\r\n") { "\r\n" } else { "\n" };
                    patched += &format!("{indent}#pragma clang loop {pragma}{ending}");
                }
            }
            patched += line;
        }
        let [old, new] = ["a", "b"].map(|side| format!("{side}/{}", self.name(file).display()));
        let mut options = diffy::DiffOptions::new();
        options.set_original_filename(old).set_modified_filename(new);
        (patched != *text).then(|| options.create_patch(text, &patched).to_string())
    }

    fn flags_of_unit(&self, file: usize, moves: &Moves) -> Result<Vec<String>> {
        let mut flags = self.recipe.of_command(self.files[file].is_fortran(), &[]);
        flags.extend(self.flags(moves));
        if let Some(patch) = self.patch(file, moves) {
            flags.extend(flags_for_patch(self.project, &self.files[file].source, &patch)?);
        }
        Ok(flags)
    }

    /// Asks what the `trials` of several files give together.
    fn question(&self, trials: &[Trial]) -> Result<Question> {
        let mut change = UnitChange { flags: BTreeMap::new(), regions: BTreeSet::new(), effort: trials[0].effort };
        let mut names = Vec::new();
        for Trial { file, baseline, variant, .. } in trials {
            let sides = [self.flags_of_unit(*file, baseline)?, self.flags_of_unit(*file, variant)?];
            change.flags.extend(self.files[*file].units.iter().map(|unit| (unit.facts.key, sides.clone())));
            change.regions.extend(self.files[*file].regions.keys());
            let new: Vec<_> = (variant - baseline).into_iter().map(|one| self.describe(one)).collect();
            names.push(format!("{} with {}", self.name(*file).display(), new.join(" ")));
        }
        Ok(Question { change: Change::Units(change), what: names.join(", and "), is_exact: true })
    }

    fn describe(&self, one: usize) -> String {
        match self.proposals[one].step {
            Step::Flag(text) => text.into(),
            Step::Pragma(line, pragma) => format!("#pragma clang loop {pragma} at line {line}"),
        }
    }

    /// Asks what the memo does not have. A remembered answer costs the budget what it cost when it was measured.
    fn answer(&mut self, questions: Vec<Question>) -> Result<Vec<Forecast>> {
        let keys = questions.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        let mut answers: Vec<Option<(Forecast, f64)>> = keys.iter().map(|key| self.memo.recall(key)).collect();
        let open: Vec<_> = (0..keys.len()).filter(|&position| answers[position].is_none()).collect();
        if !open.is_empty() {
            let asked: Vec<_> = open.iter().map(|&position| questions[position].clone()).collect();
            let new = self.forecaster.answer_all(&asked)?;
            for (position, answer) in open.into_iter().zip(new) {
                // What has kept the slices from answering may be gone next time.
                if !matches!(answer.forecast, Forecast::Unavailable(_)) {
                    self.memo.keep(&keys[position], &(&answer.forecast, answer.seconds))?;
                }
                answers[position] = Some((answer.forecast, answer.seconds));
            }
        }
        let (forecasts, seconds): (Vec<_>, Vec<_>) = answers.into_iter().flatten().unzip();
        self.seconds_left -= seconds.iter().sum::<f64>();
        Ok(forecasts)
    }

    fn outcome(&self, file: usize, winners: &Winners) -> FileOutcome {
        let tried = self.tried.get(&file).map_or(&[][..], Vec::as_slice);
        let is_timed = |forecast: &Forecast| forecast.speedup().is_some();
        let failure = tried.first().filter(|_| !tried.iter().any(is_timed));
        let gain =
            |(&one, &speedup): (&usize, &f64)| Gain { flags: self.describe(one), speedup: Some(rounded(speedup)) };
        FileOutcome {
            file: self.name(file).display().to_string(),
            coverage: rounded(100.0 * self.files[file].share()),
            trials: tried.len(),
            gains: winners.get(&file).into_iter().flatten().map(gain).collect(),
            reason: self.files[file].obstacle.clone().or_else(|| Prediction::of(failure?.clone(), None).reason),
        }
    }
}

/// Adds the files' own flags and patches to a recipe. Under link-time optimisation a file's flags would not reach its code, so such
/// a file leaves that.
pub fn combine(recipe: &Tuning, files: &Tuning, has_lto: bool) -> Tuning {
    let mut combined = Tuning { patches: files.patches.clone(), ..recipe.clone() };
    for (source, flags) in &files.flags.files {
        let more = [has_lto.then_some("-fno-lto"), Some(ALLOW_UNUSED)].into_iter().flatten().map(String::from);
        combined.flags.files.insert(source.clone(), flags.iter().cloned().chain(more).collect());
    }
    combined
}
