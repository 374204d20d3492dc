//! Compares each region's replay with its traced time in the application.

use super::Steps;
use super::capture::{Again, Captures, Request};
use super::replay::{self, Representative};
use super::trace::{Trace, Traces};
use crate::cli::Matching;
use crate::files::{self, LineEnd};
use crate::log::{self, Progress};
use anyhow::Result;
use cere_dumps_format::dump::Failure;
use cere_dumps_format::region::Kind;
use cere_dumps_format::{Cycles, RegionId};
use serde::Serialize;

const MODULE: &str = "Check-matching";
/// For each representative: enough calls for a steady median of a short one, and no long wait for a long one.
const REPETITIONS: u64 = 30;
const BUDGET_MILLISECONDS: u64 = 250;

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
    /// Only paired matching could tell.
    pub noise: Option<f64>,
    pub representatives: Vec<Representative>,
    /// Each representative's replayed cycles.
    #[serde(skip)]
    replayed: Vec<Cycles>,
}

pub fn hundredths(value: f64) -> f64 {
    (value * 100.0).round() / 100.0
}

fn error(predicted: Cycles, real: Cycles) -> f64 {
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
            representatives: Vec::new(),
            replayed: Vec::new(),
        }
    }

    pub fn check_matching(&mut self, traces: &Traces, options: &Matching) -> Result<Vec<Verdict>> {
        let requests: Vec<_> =
            traces.iter().flat_map(|(&region, trace)| Request::representatives(region, trace)).collect();
        let again = if options.force { Again::All } else { Again::Missing };
        let captures = self.capture(&requests, traces, again, options.limit.max_dump_bytes)?;

        let progress = Progress::start("Replay", format_args!("Replaying {}", log::count(traces.len(), "region")));
        let judge = |(position, (&region, trace)): (usize, (&RegionId, &Trace))| {
            progress.say(format!("Replaying {} of {}: {}", position + 1, traces.len(), self.catalogue[region].name));
            self.judge(region, trace, &captures[&region], options.max_error)
        };
        let verdicts = traces.iter().enumerate().map(judge).collect::<Result<Vec<_>>>()?;
        self.write_matching_files(&verdicts, traces)?;
        Ok(verdicts)
    }

    fn judge(&self, region: RegionId, trace: &Trace, captures: &Captures, max_error: f64) -> Result<Verdict> {
        if trace.refusal.is_some() {
            return Ok(self.refusal(region, 0.0, None, trace.refusal.clone()));
        }
        let traced = Verdict {
            invivo_cycles: Some(trace.total),
            ..self.refusal(region, trace.coverage(), Some(trace.invocations()), None)
        };
        let mut representatives = match Representative::all(region, trace, captures) {
            Ok(representatives) => representatives,
            Err(failure) => {
                let status = match failure {
                    Failure::NotRepeatable(_) => Status::Mismatch,
                    _ if failure.is_io() => Status::Io,
                    _ => Status::Refused,
                };
                return Ok(Verdict { status, reason: Some(failure.to_string()), ..traced });
            }
        };
        let codelet = self.assemble(region, &mut representatives)?;
        let own_repetitions = [format!("--repetitions={REPETITIONS}"), format!("--budget={BUDGET_MILLISECONDS}")];
        let options = if std::env::var_os("CERE_REPLAY_REPETITIONS").is_some() { &[][..] } else { &own_repetitions };
        let report = match replay::run(&codelet.path, options) {
            Ok(report) => report,
            Err(error) => return Ok(Verdict { reason: Some(format!("{error:#}")), representatives, ..traced }),
        };
        self.write_replay_files(&report, true)?;
        let Some(predicted) = report.predicted_cycles else {
            return Ok(Verdict { status: Status::Mismatch, reason: report.reason, representatives, ..traced });
        };

        let error = error(predicted, trace.total);
        let reason = (error > max_error).then(|| {
            let ratio = predicted.float() / trace.total.float();
            let cause = captures
                .differing_counts
                .map(|(first, second)| format!("; the program is not repeatable ({first} invocations, then {second})"));
            format!(
                "with {} warm-up the replay takes {ratio:.2} times the application's cycles{}",
                report.warmup.name(),
                cause.unwrap_or_default()
            )
        });
        Ok(Verdict {
            status: if reason.is_some() { Status::Mismatch } else { Status::Matching },
            reason,
            verified: true,
            predicted_cycles: Some(predicted),
            error: Some(error),
            representatives,
            replayed: report.invocations.iter().map(|one| one.cycles).collect(),
            ..traced
        })
    }

    fn write_matching_files(&self, verdicts: &[Verdict], traces: &Traces) -> Result<()> {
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
            verdict.representatives.iter().zip(&verdict.replayed).zip(1u32..).map(|((one, &replayed), cluster)| {
                let figures =
                    [one.weight, replayed.float(), one.cycles.float(), error(replayed, one.cycles)].map(number);
                [verdict.name.clone(), one.invocation.to_string(), cluster.to_string()]
                    .into_iter()
                    .chain(figures)
                    .collect()
            })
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
        for (one, &replayed) in self.representatives.iter().zip(&self.replayed) {
            let (number, vitro, vivo, off, part) =
                (one.invocation, replayed.float(), one.cycles.float(), error(replayed, one.cycles), one.weight);
            log::info(
                MODULE,
                format_args!(
                    "Invocation {number}: In vitro cycles = {vitro:?} & in vivo cycles = {vivo:?} (error = {off:?}%, part = {part:?})"
                ),
            );
        }
    }
}
