//! What is said of one region.

use super::reason::{Reason, Status};
use crate::catalogue::Region;
use crate::records::Representative;
use cere_cluster::fit::Fit;
use cere_dumps_format::region::Kind;
use cere_dumps_format::replay::{Report, Warmup};
use cere_dumps_format::{Cycles, RegionId};
use cere_process::rounding::Tolerance;
use serde::Serialize;
use std::collections::BTreeMap;

/// One region in the JSON of `extract` and `check-matching`. Scripts rely on the names of the fields.
#[derive(Serialize)]
pub struct Verdict {
    #[serde(skip)]
    pub id: RegionId,
    pub name: String,
    pub kind: Kind,
    pub file: String,
    pub line: u32,
    pub end_line: u32,
    pub function: String,
    /// The percentage of the run that the region takes.
    pub coverage: f64,
    pub invocations: Option<u64>,
    pub status: Status,
    /// Only a region that matches has none.
    pub reason: Option<Reason>,
    pub verified: bool,
    pub selected: bool,
    /// The region's time in the application.
    pub invivo_cycles: Option<Cycles>,
    /// The same time, as the replays predict it.
    pub predicted_cycles: Option<Cycles>,
    pub error: Option<f64>,
    pub noise: Option<f64>,
    /// How many pairs `error` comes from.
    pub pairs: usize,
    pub warmup: Option<Warmup>,
    /// Each state's replay over the application, on the pairs that picked `warmup`.
    pub tried: BTreeMap<Warmup, f64>,
    /// The region's time over what the plain build's samples give it, where they are enough to tell.
    pub outlined_ratio: Option<f64>,
    /// How many threads a region that uses OpenMP has.
    pub threads: Option<u32>,
    /// The relative difference that is allowed if those threads add in any order.
    pub tolerance: Option<Tolerance>,
    pub representatives: Vec<Representative>,
    /// Each representative's cycles in the application and in the replay, when they were paired.
    #[serde(skip)]
    pub paired: Vec<(Cycles, Cycles)>,
    /// Only a verified region has these two.
    #[serde(skip)]
    pub fit: Option<Fit>,
    #[serde(skip)]
    pub replay: Option<Report>,
}

impl Verdict {
    /// The verdict on a region of which nothing has been measured, and against which nothing is known.
    pub(super) fn blank(id: RegionId, region: &Region) -> Self {
        let place = &region.site.place;
        Self {
            id,
            name: region.name.clone(),
            kind: place.kind,
            file: place.file.clone(),
            line: place.line,
            end_line: region.site.end_line,
            function: place.function.clone(),
            coverage: 0.0,
            invocations: None,
            status: Status::Refused,
            reason: None,
            verified: false,
            selected: false,
            invivo_cycles: None,
            predicted_cycles: None,
            error: None,
            noise: None,
            pairs: 0,
            warmup: None,
            tried: BTreeMap::new(),
            outlined_ratio: None,
            threads: None,
            tolerance: None,
            representatives: Vec::new(),
            paired: Vec::new(),
            fit: None,
            replay: None,
        }
    }

    /// The verdict on a region that could not be traced, for the reason in `words`.
    pub fn untraced(id: RegionId, region: &Region, words: String) -> Self {
        Self::blank(id, region).because(Reason::Untraced(words))
    }

    pub(super) fn because(self, reason: Reason) -> Self {
        Self { status: reason.status(), reason: Some(reason), ..self }
    }

    pub fn is_matching(&self) -> bool {
        self.status == Status::Matching
    }

    /// Whether the region would match under another `--max-error`.
    pub fn matches(&self, max_error: f64) -> bool {
        self.fit.is_some_and(|fit| fit.matches(max_error))
    }

    /// The time of one replay of each representative.
    pub fn replay_cost(&self) -> Cycles {
        self.representatives.iter().map(|representative| representative.cycles).sum()
    }
}

/// Rounds a figure as JSON and the tables give it.
pub fn hundredths(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

/// The difference between two times, in percent of the larger one.
pub fn error(predicted: Cycles, real: Cycles) -> f64 {
    let larger = predicted.max(real).float().max(1.0);
    hundredths(100.0 * predicted.0.abs_diff(real.0) as f64 / larger)
}
