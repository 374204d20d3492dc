//! Everything that a report shows, as plain data.
//!
//! The types that can be deserialised read the JSON that the commands print, so their fields keep the JSON's names.

use crate::explanation::Explanation;
use crate::numbers::count;
use crate::scatter::Scatter;
use cere_cluster::fit::Fit;
use cere_cluster::invocations::Cluster;
use cere_dumps_format::{Cycles, Invocation};
use cere_roofs::Roofs;
use serde::Deserialize;
use std::ops::RangeInclusive;

#[derive(Default)]
pub struct Report {
    pub title: String,
    /// The date and time at which the report was written.
    pub written: String,
    pub build_cmd: String,
    pub run_cmd: String,
    /// The processor on which the times were taken, unless a region's notes say otherwise.
    pub processor: Option<String>,
    /// That processor's cycles a second.
    pub tsc_hz: Option<u64>,
    /// What has changed since all of this was measured.
    pub outdated: Option<String>,
    /// Sentences on what is left out, and why.
    pub notes: Vec<String>,
    /// The cycles of the profiled run.
    pub app_cycles: Option<Cycles>,
    /// The regions, by falling share of the run. Elsewhere a region is known by its position here.
    pub regions: Vec<Region>,
    pub stacks: Vec<Stack>,
    pub selection: Option<Selection>,
    /// The whole application's speed-up that the last tuning predicts.
    pub predicted_speedup: Option<f64>,
    pub stages: Option<crate::stages::Stages>,
    /// The counts of the whole application.
    pub counts: Option<Counts>,
    pub roofs: Option<Ceilings>,
}

impl Report {
    /// Returns the mean cycles of one of the region's invocations, if those have been counted.
    pub fn cycles_each(&self, region: &Region) -> Option<f64> {
        let invocations = region.invocations().filter(|&invocations| invocations > 0)?;
        let total = match &region.trace {
            Some(trace) => trace.total.float(),
            None => self.app_cycles?.float() * region.percent / 100.0,
        };
        Some(total / invocations as f64)
    }

    /// Whether a region is shown only on request. Once there is a selection, that is so for all that it did not examine.
    pub(crate) fn is_minor(&self, position: usize) -> bool {
        self.selection.is_some() && !self.regions[position].is_examined()
    }

    /// Leaves out the regions that are known to take under `min_cycles` an invocation, and says so in a note.
    pub fn hide_shorter_than(&mut self, min_cycles: u64) {
        let mut new_positions = Vec::new();
        for region in std::mem::take(&mut self.regions) {
            if self.cycles_each(&region).is_none_or(|cycles| cycles >= min_cycles as f64) {
                new_positions.push(Some(self.regions.len()));
                self.regions.push(region);
            } else {
                new_positions.push(None);
            }
        }
        for stack in &mut self.stacks {
            stack.regions = stack.regions.iter().filter_map(|&position| new_positions[position]).collect();
        }
        let hidden = new_positions.len() - self.regions.len();
        if hidden > 0 {
            self.notes.push(format!(
                "--mincycles leaves out {} with under {min_cycles} cycles an invocation. Coverage, gain and predicted \
                 speed-up still count all regions.",
                count(hidden as u64, "region")
            ));
        }
    }
}

/// The ceilings of the roofline, and the processor that they were measured on.
pub struct Ceilings {
    pub roofs: Roofs,
    pub processor: String,
}

/// The percentage of the run in which exactly these regions were active.
pub struct Stack {
    /// Positions in the report's regions, the outermost first.
    pub regions: Vec<usize>,
    pub percent: f64,
}

/// The codelets that were chosen to stand for the run.
#[derive(Deserialize)]
pub struct Selection {
    /// The percentage of the run that they cover.
    pub matched_coverage: f64,
    /// How many times faster they replay than the application runs.
    pub replay_gain: Option<f64>,
    pub max_error: f64,
    /// Pairs of a tolerated error and the percentage of the run that is covered from that error on, by rising error.
    pub curve: Vec<(f64, f64)>,
}

#[derive(Default)]
pub struct Region {
    pub name: String,
    /// The kind as the commands' JSON spells it, such as `loop`, `function` or `openmp`.
    pub kind: String,
    /// Where the region starts, as `FILE:LINE`.
    pub place: String,
    /// The readable name of the function that holds it.
    pub function: String,
    /// Its percentage of the run, with the regions inside it.
    pub percent: f64,
    pub source: Option<Excerpt>,
    /// Why it cannot be outlined or traced.
    pub refusal: Option<String>,
    /// The input or output that `io-checker` found in it.
    pub io: Option<String>,
    pub notes: Vec<String>,
    pub trace: Option<Trace>,
    /// Whether every cluster has a dump.
    pub captured: bool,
    pub replay: Option<Replay>,
    pub verdict: Option<Verdict>,
    pub selected: bool,
    pub tuning: Option<Tuning>,
    pub counts: Option<Counts>,
    pub flops: Option<Flops>,
    pub explanation: Option<Explanation>,
}

impl Region {
    /// Returns the place without its folders.
    pub fn short_place(&self) -> &str {
        self.place.rsplit('/').next().unwrap_or_default()
    }

    pub fn invocations(&self) -> Option<u64> {
        match &self.trace {
            Some(trace) => Some(trace.invocations),
            None => self.verdict.as_ref()?.invocations,
        }
    }

    /// Returns why the region has no codelet, or none to trust.
    pub fn reason(&self) -> Option<&str> {
        let of_replay = self.replay.as_ref().and_then(|replay| replay.reason.as_deref());
        let of_verdict = self.verdict.as_ref().and_then(|verdict| verdict.reason.as_deref());
        // A replay or a verdict knows better than `io-checker`.
        let of_io_checker = if self.replay.is_none() && self.verdict.is_none() { self.io.as_deref() } else { None };
        of_replay.or(of_verdict).or(self.refusal.as_deref()).or(of_io_checker)
    }

    /// Whether anything but the sampler has looked at the region.
    pub fn is_examined(&self) -> bool {
        self.trace.is_some() || self.verdict.is_some()
    }
}

/// Some lines of a source file.
pub struct Excerpt {
    /// The number of the first of `lines`.
    pub first: u32,
    pub lines: Vec<String>,
    /// The numbers of the region's own lines, which may go on beyond the excerpt.
    pub own: RangeInclusive<u32>,
}

pub struct Trace {
    pub invocations: u64,
    pub total: Cycles,
    pub clusters: Vec<Cluster>,
    /// The plot of the invocations, unless the file of their times is lost.
    pub scatter: Option<Scatter>,
}

/// What `cere replay` found, without timing the application beside it.
#[derive(Deserialize)]
pub struct Replay {
    pub verified: bool,
    pub reason: Option<String>,
    pub predicted_cycles: Option<Cycles>,
    pub warmup: String,
}

/// What matching a codelet against the application found.
#[derive(Clone, Default, Deserialize)]
pub struct Verdict {
    pub status: String,
    pub reason: Option<String>,
    pub verified: bool,
    pub coverage: f64,
    pub invocations: Option<u64>,
    /// The region's cycles in the application.
    pub invivo_cycles: Option<Cycles>,
    pub predicted_cycles: Option<Cycles>,
    pub error: Option<f64>,
    pub noise: Option<f64>,
    pub pairs: u64,
    pub warmup: Option<String>,
    pub threads: Option<u32>,
    pub representatives: Vec<Representative>,
    /// Each representative's cycles in the application and in the replay.
    pub paired: Vec<(Cycles, Cycles)>,
    pub max_error: f64,
}

impl Verdict {
    /// A stored status may come from a release that did not count the noise, so the figures are asked again.
    pub fn is_matching(&self) -> bool {
        let fit = self.error.map(|error| Fit { error, noise: self.noise, outlining: 0.0 });
        self.status == "matching" && fit.is_some_and(|fit| fit.matches(self.max_error))
    }

    /// Returns the error with a sign, which is negative where the replay is the faster.
    pub fn signed_error(&self) -> Option<f64> {
        let error = self.error?;
        Some(if self.predicted_cycles < self.invivo_cycles { -error } else { error })
    }
}

#[derive(Clone, Deserialize)]
pub struct Representative {
    pub invocation: Invocation,
    pub dump_bytes: u64,
}

/// What `cere flag` or `cere tune` found for a region.
#[derive(Deserialize)]
pub struct Tuning {
    /// Why nothing could be tried.
    pub reason: Option<String>,
    pub best_id: String,
    pub tolerance: Option<f64>,
    pub variants: Vec<Variant>,
}

impl Tuning {
    /// Returns the winner, unless that is the default.
    pub fn best(&self) -> Option<&Variant> {
        self.variants.iter().find(|variant| variant.id == self.best_id)
    }

    /// Whether any variant compiled, ran and gave the right result. If none did, nothing is known about gains.
    pub fn has_working_variant(&self) -> bool {
        self.variants.iter().any(Variant::works)
    }
}

#[derive(Deserialize)]
pub struct Variant {
    pub id: String,
    pub mid_end: String,
    pub back_end: String,
    pub status: String,
    pub reason: Option<String>,
    pub speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// Whether it was timed a second time.
    pub confirmed: bool,
    pub same_code_as: Option<String>,
}

impl Variant {
    pub fn works(&self) -> bool {
        self.status == "ok"
    }
}

/// What `cere count` counted in the IR.
#[derive(Deserialize)]
pub struct Counts {
    pub totals: Totals,
    pub warnings: Vec<String>,
    /// What the counted work takes on the processor of the roofs, if that is known and the counts are of all of it.
    pub seconds: Option<f64>,
}

#[derive(Default, Deserialize)]
pub struct Totals {
    pub flops: u64,
    pub integer_ops: u64,
    pub bytes_loaded: u64,
    pub bytes_stored: u64,
    pub loads: u64,
    pub stores: u64,
    pub conditional_branches: u64,
    pub unique_bytes: Option<u64>,
}

impl Totals {
    pub fn bytes(&self) -> u64 {
        self.bytes_loaded + self.bytes_stored
    }
}

/// What `cere flops` counted in the machine code.
#[derive(Deserialize)]
pub struct Flops {
    pub sum: Executed,
    pub warnings: Vec<String>,
    pub seconds: f64,
    /// Whether `seconds` were taken on the processor of the roofs.
    #[serde(skip)]
    pub under_roofs: bool,
}

#[derive(Default, Deserialize)]
pub struct Executed {
    pub flops: u64,
    pub instructions: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
}

impl Executed {
    pub fn bytes(&self) -> u64 {
        self.bytes_read + self.bytes_written
    }
}
