//! What a forecast is made for, and what comes back.

use super::prediction::Forecast;
use anyhow::Result;
use cere_dumps_format::plan::Tuning;
use cere_dumps_format::{RegionId, record};
use cere_pipeline::records::SliceUnit;
use cere_search::climb::Effort;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Each region's flags.
pub type Tunings = BTreeMap<RegionId, Tuning>;

#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    /// The compiler gets more flags for the units that hold these regions. With `None`, it does for every hot unit. The slices
    /// verify within the `tolerance`, if no region's codelet has done that.
    Flags { flags: Vec<String>, regions: Option<BTreeSet<RegionId>>, tolerance: Option<f64> },
    /// Some regions have flags of their own, as `cere hybrid` builds them.
    Regions(Tunings),
    /// Some units get other flags, and their baselines have more flags than the user's build too.
    Units(UnitChange),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UnitChange {
    /// The keys of the units.
    pub units: BTreeSet<u64>,
    /// The flags of their baselines, and those of their variants. Both end any link-time optimisation.
    pub flags: [Vec<String>; 2],
    /// The hot regions of those units.
    pub regions: BTreeSet<RegionId>,
    pub effort: Effort,
}

impl Change {
    pub(super) fn regions(&self) -> Option<BTreeSet<RegionId>> {
        match self {
            Self::Flags { regions, .. } => regions.clone(),
            Self::Regions(tunings) => Some(tunings.keys().copied().collect()),
            Self::Units(change) => Some(change.regions.clone()),
        }
    }

    pub(super) fn concerns(&self, unit: &SliceUnit) -> bool {
        match self {
            Self::Units(change) => change.units.contains(&unit.facts.key),
            _ => {
                let regions = self.regions();
                unit.facts.regions.keys().any(|held| regions.as_ref().is_none_or(|all| all.contains(held)))
            }
        }
    }

    /// Returns the flags that each unit's baseline gets, and those that its variant gets.
    pub(super) fn flags(&self) -> [&[String]; 2] {
        match self {
            Self::Flags { flags, .. } => [&[], flags],
            Self::Regions(_) => [&[], &[]],
            Self::Units(change) => change.flags.each_ref().map(Vec::as_slice),
        }
    }

    pub(super) fn tolerance(&self) -> Option<f64> {
        if let Self::Flags { tolerance, .. } = self { *tolerance } else { None }
    }

    pub(super) fn effort(&self) -> Effort {
        if let Self::Units(change) = self { change.effort } else { Effort::Predict }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    pub change: Change,
    /// What the log calls the change.
    pub what: String,
    /// Whether the change must leave every byte as the application does.
    pub is_exact: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub forecast: Forecast,
    /// The regions in which the change has other lines of source compiled.
    pub regions_with_other_lines: BTreeSet<RegionId>,
    /// Whether the slices cannot time the baseline, so that no other variant of it would get a forecast either.
    pub lacks_baseline: bool,
    /// Its part of the time for all questions. Work that is done side by side counts once, and waiting in a queue does not count.
    pub seconds: f64,
}
record!(Answer, b"CEREANSW", "answer of slices");

impl Answer {
    pub(super) fn without_baseline(reason: String) -> Self {
        Self { lacks_baseline: true, ..Forecast::Unavailable(reason).into() }
    }
}

impl From<Forecast> for Answer {
    fn from(forecast: Forecast) -> Self {
        Self { forecast, regions_with_other_lines: BTreeSet::new(), lacks_baseline: false, seconds: 0.0 }
    }
}

/// The place where changes are timed on slices, which is this machine or a cluster.
pub trait AnswerQuestions {
    /// The answers are in the order of the questions. Those come together, because each call may wait in a queue.
    fn answer_all(&mut self, questions: &[Question]) -> Result<Vec<Answer>>;
}

/// Gives every question the same reason why slices cannot answer it.
pub struct NoSlices(pub String);

impl AnswerQuestions for NoSlices {
    fn answer_all(&mut self, questions: &[Question]) -> Result<Vec<Answer>> {
        Ok(questions.iter().map(|_| Forecast::Unavailable(self.0.clone()).into()).collect())
    }
}
