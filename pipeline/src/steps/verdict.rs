//! What is said of one region, and the files in which CERE's users look for it.

use super::Steps;
use super::replay::Representative;
use super::trace::Traces;
use crate::files::{self, LineEnd};
use crate::log;
use anyhow::Result;
use cere_cluster::fit::Fit;
use cere_dumps_format::region::Kind;
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::{Cycles, RegionId};
use cere_process::rounding::Tolerance;
use serde::Serialize;
use std::collections::BTreeMap;

const MODULE: &str = "Check-matching";

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Matching,
    Mismatch,
    Io,
    Refused,
}

impl Status {
    pub fn name(self) -> &'static str {
        ["matching", "mismatch", "io", "refused"][self as usize]
    }
}

/// One region in the JSON of `extract` and `check-matching`.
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
    pub coverage: f64,
    pub invocations: Option<u64>,
    pub status: Status,
    pub reason: Option<String>,
    pub verified: bool,
    pub selected: bool,
    pub invivo_cycles: Option<Cycles>,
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
    /// For a region that uses OpenMP: its threads, and the relative difference allowed if they add in any order.
    pub threads: Option<u32>,
    pub tolerance: Option<Tolerance>,
    pub representatives: Vec<Representative>,
    /// Each representative's cycles in the application and in the replay, when they were paired.
    #[serde(skip)]
    pub paired: Vec<(Cycles, Cycles)>,
    /// It is `None` for a region that is not verified.
    #[serde(skip)]
    pub fit: Option<Fit>,
}

pub fn hundredths(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

pub fn error(predicted: Cycles, real: Cycles) -> f64 {
    hundredths(100.0 * predicted.0.abs_diff(real.0) as f64 / predicted.max(real).float().max(1.0))
}

impl Steps {
    pub fn refusal(&self, id: RegionId, coverage: f64, invocations: Option<u64>, reason: Option<String>) -> Verdict {
        let (region, place) = (&self.catalogue[id], &self.catalogue[id].site.place);
        Verdict {
            id,
            name: region.name.clone(),
            kind: place.kind,
            file: place.file.clone(),
            line: place.line,
            end_line: region.site.end_line,
            function: place.function.clone(),
            coverage: hundredths(coverage),
            invocations,
            status: Status::Refused,
            reason,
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
        }
    }

    pub(super) fn write_matching_files(&self, verdicts: &[Verdict], traces: &Traces) -> Result<()> {
        let number = |value: f64| format!("{value:?}");
        let cycles = |value: Option<Cycles>| number(value.unwrap_or_default().float());
        let region_row = |one: &Verdict| {
            let trace = &traces[&one.id];
            let own_share = 100.0 * trace.nests.iter().map(|nest| nest.cycles).sum::<Cycles>().float()
                / trace.app_cycles.float().max(1.0);
            vec![
                one.name.clone(),
                cycles(one.invivo_cycles),
                cycles(one.predicted_cycles),
                number(one.error.unwrap_or(100.0)),
                number(hundredths(own_share)),
            ]
        };
        let header = "Codelet Name,Invivo,Invitro,Error,Exec Time";
        files::write_csv(
            &self.project.path("replays/matching_error.csv"),
            LineEnd::CrLf,
            header,
            verdicts.iter().map(region_row),
        )?;

        let invocation_rows = verdicts.iter().flat_map(|verdict| {
            verdict.representatives.iter().zip(&verdict.paired).zip(1u32..).map(
                |((one, &(real, replayed)), cluster)| {
                    let figures = [one.weight, replayed.float(), real.float(), error(replayed, real)].map(number);
                    [verdict.name.clone(), one.invocation.to_string(), cluster.to_string()]
                        .into_iter()
                        .chain(figures)
                        .collect()
                },
            )
        });
        let header = "Codelet Name,Invocation,Cluster,Part,Invitro,Invivo,Error";
        files::write_csv(&self.project.path("replays/invocations_error.csv"), LineEnd::CrLf, header, invocation_rows)?;

        let invalid = |one: &Verdict| {
            let message = match one.status {
                _ if one.verified => return None,
                Status::Io => "IO not replayable",
                _ if one.invivo_cycles.is_none() => "Tracing region failed",
                _ if one.representatives.is_empty() => "Dumping region failed",
                _ => "Replaying region failed",
            };
            Some(format!("{} {message}\n", one.name))
        };
        files::write_text(
            &self.project.path("replays/invalid_regions"),
            &verdicts.iter().filter_map(invalid).collect::<String>(),
        )
    }
}

impl Verdict {
    /// Whether the region would be `matching` under this `--max-error`.
    pub fn matches(&self, max_error: f64) -> bool {
        self.fit.is_some_and(|fit| fit.matches(max_error))
    }

    /// The lines that CERE's users' scripts look for.
    pub fn log(&self) {
        log::info(MODULE, format_args!("Results for region: {}", self.name));
        let outcome = if self.status == Status::Matching { "MATCHING" } else { "NOT MATCHING" };
        let [predicted, real] =
            [self.predicted_cycles, self.invivo_cycles].map(|cycles| cycles.unwrap_or_default().float());
        let (off, coverage) = (self.error.unwrap_or(100.0), self.coverage);
        log::info(
            MODULE,
            format_args!(
                "{outcome}: In vitro = {predicted:?} & invivo = {real:?} (error = {off:?}%, coverage = {coverage:?}%)"
            ),
        );
        for (one, &(real, replayed)) in self.representatives.iter().zip(&self.paired) {
            let (number, vitro, vivo, off, part) =
                (one.invocation, replayed.float(), real.float(), error(replayed, real), one.weight);
            log::info(
                MODULE,
                format_args!(
                    "Invocation {number}: In vitro cycles = {vitro:?} & in vivo cycles = {vivo:?} (error = {off:?}%, part = {part:?})"
                ),
            );
        }
    }
}
