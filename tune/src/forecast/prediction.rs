//! What a forecast comes to, for the user.

use crate::duel::Duel;
use crate::rounded;
use cere_search::speedup::Speedup;
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
pub enum Forecast {
    Timed {
        speedup: Speedup,
        /// The share of the run that no slice stands for.
        unseen: f64,
        /// Whether every slice left the very memory that the application did. Only a tolerance lets it be otherwise.
        has_same_results: bool,
        slices: Vec<SliceSpeedup>,
    },
    /// A unit does not compile with the change, for this reason.
    NotCompiled(String),
    /// The changed program does not do what the application did, or cannot run on its memory.
    Rejected(String),
    /// Slices cannot time this change, for a reason that is no fault of the change.
    Unavailable(String),
}
cere_dumps_format::record!(Forecast, b"CEREFCST", "forecast");

/// What a change does to one slice. The fields are those of the JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SliceSpeedup {
    /// The region whose steps it times.
    pub region: String,
    /// The percentage of the run that it stands for.
    pub coverage: f64,
    pub speedup: f64,
}

impl Forecast {
    pub fn speedup(&self) -> Option<Speedup> {
        if let Self::Timed { speedup, .. } = self { Some(*speedup) } else { None }
    }

    /// The forecast for a change that leaves the machine code as it is.
    pub fn unchanged() -> Self {
        Self::Timed { speedup: Speedup::default(), unseen: 0.0, has_same_results: true, slices: Vec::new() }
    }
}

const OTHER_RESULTS: &str =
    "it computes other numbers, so a run that iterates until it converges may do more or less work";

/// What a change is expected to give the whole application. The fields are those of the JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Prediction {
    pub speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// The percentage of the run that no slice stands for, and that is taken to keep its time.
    pub unseen: Option<f64>,
    pub basis: Option<PredictionSource>,
    /// Why there is no speed-up, why it is not from slices, or why it may not hold.
    pub reason: Option<String>,
    pub slices: Vec<SliceSpeedup>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PredictionSource {
    Slices,
    /// The regions' own speed-ups were added up. That leaves out what a change does to the code around it.
    Regions,
    /// The whole application has run with the change and without it, in turns.
    Runs,
}

impl Prediction {
    /// `remark` says why slices have not answered.
    pub(crate) fn of_runs(duel: Duel, remark: Option<String>) -> Self {
        if duel.reason.is_some() {
            return Self { reason: duel.reason, ..Self::default() };
        }
        let is_unchecked = duel.same_output.is_none() && duel.speedup != Some(1.0);
        let reason = is_unchecked.then(|| "the run shows no computed result, so none was compared".into()).or(remark);
        let basis = Some(PredictionSource::Runs);
        Self { speedup: duel.speedup, interval: duel.interval, unseen: Some(0.0), basis, reason, slices: Vec::new() }
    }

    /// `by_regions` is what the regions' own speed-ups add up to, for a codelet that is tried alone.
    pub fn of(forecast: Forecast, by_regions: Option<f64>) -> Self {
        match forecast {
            Forecast::Timed { speedup, unseen, has_same_results, slices } => Self {
                slices,
                speedup: Some(rounded(speedup.value())),
                interval: Some(speedup.interval().map(rounded)),
                unseen: Some(rounded(100.0 * unseen)),
                basis: Some(PredictionSource::Slices),
                reason: (!has_same_results).then(|| OTHER_RESULTS.into()),
            },
            Forecast::Unavailable(reason) => {
                let basis = by_regions.map(|_| PredictionSource::Regions);
                Self { speedup: by_regions.map(rounded), basis, reason: Some(reason), ..Self::default() }
            }
            Forecast::NotCompiled(reason) | Forecast::Rejected(reason) => {
                Self { reason: Some(reason), ..Self::default() }
            }
        }
    }
}

/// The text follows a word such as "speed-up:".
impl std::fmt::Display for Prediction {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let reason = self.reason.as_deref().unwrap_or_default();
        match (self.speedup, self.interval.zip(self.unseen)) {
            (Some(speedup), Some(([low, high], _))) if self.basis == Some(PredictionSource::Runs) => {
                write!(f, "{speedup:.3} ({low:.3} to {high:.3}), by whole runs in turns")?;
                self.reason.as_ref().map_or(Ok(()), |reason| write!(f, "; {reason}"))
            }
            (Some(speedup), Some(([low, high], unseen))) => {
                write!(
                    f,
                    "{speedup:.3} ({low:.3} to {high:.3}), if the {unseen:.0}% of the run that no slice shows keeps its time"
                )?;
                self.reason.as_ref().map_or(Ok(()), |reason| write!(f, "; but {reason}"))
            }
            (Some(speedup), None) => write!(f, "about {speedup:.3}, by the regions' own times alone, since {reason}"),
            (None, _) => write!(f, "unknown, since {reason}"),
        }
    }
}
