//! What a report shows. The types that can be deserialised read the JSON that the commands print.

use crate::scatter::Scatter;
use cere_cluster::fit::Fit;
use cere_cluster::invocations::Cluster;
use cere_dumps_format::{Cycles, Invocation};
use cere_roofs::Roofs;
use serde::Deserialize;

#[derive(Default)]
pub struct Report {
    pub title: String,
    pub written: String,
    pub build_cmd: String,
    pub run_cmd: String,
    /// Where the times were taken, unless a region's notes say otherwise.
    pub processor: Option<String>,
    pub tsc_hz: Option<u64>,
    /// What has changed since all of this was measured.
    pub outdated: Option<String>,
    /// What is left out, and why.
    pub notes: Vec<String>,
    pub app_cycles: Option<Cycles>,
    /// By falling share.
    pub regions: Vec<Region>,
    pub stacks: Vec<Stack>,
    pub selection: Option<Selection>,
    pub predicted_speedup: Option<f64>,
    pub counts: Option<Counts>,
    /// With the processor that they are of.
    pub roofs: Option<(Roofs, String)>,
}

/// The percent of the run in which exactly these regions were active: positions in the report's, outermost first.
pub struct Stack {
    pub regions: Vec<usize>,
    pub percent: f64,
}

#[derive(Deserialize)]
pub struct Selection {
    pub matched_coverage: f64,
    pub replay_gain: Option<f64>,
    pub max_error: f64,
    /// The percent of the run that is covered from each tolerated error on, by rising error.
    pub curve: Vec<(f64, f64)>,
}

#[derive(Default)]
pub struct Region {
    pub name: String,
    /// `loop`, `function` or any later one.
    pub kind: String,
    /// `FILE:LINE`.
    pub place: String,
    pub function: String,
    /// Of the run, with inner regions.
    pub percent: f64,
    pub source: Option<Excerpt>,
    /// Why it cannot be outlined or traced.
    pub refusal: Option<String>,
    /// What `io-checker` found.
    pub io: Option<String>,
    pub notes: Vec<String>,
    pub trace: Option<Trace>,
    pub captured: bool,
    pub replay: Option<Replay>,
    pub verdict: Option<Verdict>,
    pub selected: bool,
    pub tuning: Option<Tuning>,
    pub counts: Option<Counts>,
    pub flops: Option<Flops>,
}

pub struct Excerpt {
    /// The number of the first of `lines`.
    pub first: u32,
    pub lines: Vec<String>,
    /// The region's own.
    pub own: std::ops::RangeInclusive<u32>,
}

pub struct Trace {
    pub invocations: u64,
    pub total: Cycles,
    pub clusters: Vec<Cluster>,
    /// `None` when the file of times is lost.
    pub scatter: Option<Scatter>,
}

#[derive(Deserialize)]
pub struct Replay {
    pub verified: bool,
    pub reason: Option<String>,
    pub predicted_cycles: Option<Cycles>,
    pub warmup: String,
}

#[derive(Clone, Default, Deserialize)]
pub struct Verdict {
    pub status: String,
    pub reason: Option<String>,
    pub verified: bool,
    pub coverage: f64,
    pub invocations: Option<u64>,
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
}

#[derive(Clone, Deserialize)]
pub struct Representative {
    pub invocation: Invocation,
    pub dump_bytes: u64,
}

#[derive(Deserialize)]
pub struct Tuning {
    pub reason: Option<String>,
    pub best_id: String,
    pub tolerance: Option<f64>,
    pub variants: Vec<Variant>,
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
    pub confirmed: bool,
    pub same_code_as: Option<String>,
}

/// Of the IR.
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

/// Of the machine.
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

impl Region {
    /// Without its folders.
    pub fn short_place(&self) -> &str {
        self.place.rsplit('/').next().unwrap_or_default()
    }

    pub fn invocations(&self) -> Option<u64> {
        self.trace.as_ref().map(|trace| trace.invocations).or(self.verdict.as_ref().and_then(|one| one.invocations))
    }

    /// Why it has no codelet, or none to trust.
    pub fn reason(&self) -> Option<&str> {
        let of_replay = self.replay.as_ref().and_then(|replay| replay.reason.as_deref());
        let of_verdict = self.verdict.as_ref().and_then(|verdict| verdict.reason.as_deref());
        of_replay
            .or(of_verdict)
            .or(self.refusal.as_deref())
            .or(self.io.as_deref().filter(|_| self.replay.is_none() && self.verdict.is_none()))
    }

    /// Whether anything but the sampler has looked at it.
    pub fn is_examined(&self) -> bool {
        self.trace.is_some() || self.verdict.is_some()
    }
}

impl Verdict {
    /// Negative where the replay is the faster.
    pub fn signed_error(&self) -> Option<f64> {
        self.error.map(|error| if self.predicted_cycles < self.invivo_cycles { -error } else { error })
    }
}

impl Tuning {
    pub fn best(&self) -> Option<&Variant> {
        self.variants.iter().find(|one| one.id == self.best_id)
    }
}

impl Report {
    /// The mean cycles of one of the region's invocations, where they have been counted.
    pub fn cycles_each(&self, region: &Region) -> Option<f64> {
        let sampled = self.app_cycles.map(|run| run.float() * region.percent / 100.0);
        let total = region.trace.as_ref().map(|trace| trace.total.float()).or(sampled)?;
        Some(total / region.invocations().filter(|&count| count > 0)? as f64)
    }

    /// Leaves out the regions that are known to take under `least` cycles an invocation, and says so.
    pub fn hide_shorter_than(&mut self, least: u64) {
        let stays = |region| self.cycles_each(region).is_none_or(|each| each >= least as f64);
        let stays: Vec<_> = self.regions.iter().map(stays).collect();
        let (mut next, mut verdicts) = (0.., stays.iter());
        let moved: Vec<_> = stays.iter().map(|&stays| if stays { next.next() } else { None }).collect();
        self.regions.retain(|_| verdicts.next() == Some(&true));
        for stack in &mut self.stacks {
            stack.regions = stack.regions.iter().filter_map(|&position| moved[position]).collect();
        }
        if let hidden @ 1.. = stays.len() - self.regions.len() {
            let hidden = crate::numbers::count(hidden as u64, "region");
            self.notes.push(format!(
                "--mincycles leaves out {hidden} with under {least} cycles an invocation. Coverage, gain and predicted \
                 speed-up still count all regions."
            ));
        }
    }
}
