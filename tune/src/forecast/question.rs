//! What a forecast is made for, and what comes back.

use super::prediction::Forecast;
use crate::hybrid::Tunings;
use anyhow::Result;
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Serialize, Deserialize)]
pub enum Change {
    /// The compiler gets more flags for the units that hold these regions. With `None`, it does for every hot unit.
    Flags { flags: Vec<String>, regions: Option<BTreeSet<RegionId>> },
    /// Some regions have flags of their own, as `cere hybrid` builds them.
    Regions(Tunings),
}

impl Change {
    pub(super) fn regions(&self) -> Option<BTreeSet<RegionId>> {
        match self {
            Self::Flags { regions, .. } => regions.clone(),
            Self::Regions(tunings) => Some(tunings.keys().copied().collect()),
        }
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
}
record!(Answer, b"CEREANSW", "answer of slices");

impl From<Forecast> for Answer {
    fn from(forecast: Forecast) -> Self {
        Self { forecast, regions_with_other_lines: BTreeSet::new() }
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
