//! Predicts the application's time with some number of threads, from the speed-ups of its parallel regions or its slices.
//!
//! This is Amdahl's law: the serial part stays as it is, and each region's part shrinks by its speed-up. Some regions
//! have no speed-up, because they are small or have no codelet. Those give a range, from staying as they are to scaling
//! perfectly, and there is a prediction only while that range is narrow. A region that leaves another result with those
//! threads may do other work with them, and so take any time. There is no prediction if such regions are notable.

use crate::forecast::PredictionSource;
use anyhow::Result;
use cere_dumps_format::replay::{Parallel, Scaling};
use cere_dumps_format::{Cycles, RegionId};
use cere_pipeline::Context;
use cere_pipeline::verdict::hundredths;
use serde::Serialize;

/// There is no prediction where the regions without a time could change it by more than this factor.
const MAX_SPREAD: f64 = 1.25;
/// A smaller percentage of the run hardly changes a prediction.
pub const NEGLIGIBLE: f64 = 5.0;

/// A parallel region, or a slice that holds some. The fields are those of the JSON.
#[derive(Serialize)]
pub struct ParallelRegion {
    pub name: String,
    /// Its `FILE:LINE`.
    #[serde(skip)]
    pub place: String,
    /// Its percentage of the run, outside the other regions here.
    pub coverage: f64,
    /// Why it is left out of the predictions.
    pub reason: Option<String>,
    pub parallel: Option<Parallel>,
}

impl ParallelRegion {
    pub(super) fn new(context: &Context, region: RegionId, coverage: f64, replayed: Result<Parallel>) -> Self {
        Self {
            name: context.name(region).to_owned(),
            place: context.catalogue[region].location(&context.project.folder),
            coverage,
            reason: replayed.as_ref().err().map(|error| format!("{error:#}")),
            parallel: replayed.ok(),
        }
    }

    /// Finds its replay with that many threads.
    pub fn replay_with(&self, threads: u32) -> Option<&Scaling> {
        self.parallel.as_ref()?.scaling.iter().find(|replay| replay.threads == threads)
    }
}

/// The fields are those of the JSON.
#[derive(Serialize)]
pub struct Prediction {
    pub threads: u32,
    /// This and the speed-up are missing where the range is wide.
    pub cycles: Option<Cycles>,
    pub speedup: Option<f64>,
    /// Half the width of the 95% interval, in percent, from the replays' scatter.
    pub noise: f64,
    /// The range: the parallel regions that have no time stay as they are, or they scale perfectly.
    pub speedup_if_unchanged: f64,
    pub speedup_if_ideal: f64,
    /// The percentage of the run in those regions.
    pub unpredicted: f64,
    /// The percentage of the run in regions that have only an unverified time.
    pub unverified: f64,
    pub basis: PredictionSource,
}

impl Prediction {
    /// Takes `other` instead if that one leaves out notably less of the run, or if only that one has a speed-up.
    pub(super) fn or_if_it_sees_more(self, other: Self) -> Self {
        let is_only_speedup = self.speedup.is_none() && other.speedup.is_some();
        if is_only_speedup || other.unpredicted + NEGLIGIBLE < self.unpredicted { other } else { self }
    }
}

/// The run that the regions were traced in.
pub struct TracedRun<'a> {
    pub cycles: Cycles,
    pub threads: u32,
    pub basis: PredictionSource,
    pub regions: &'a [ParallelRegion],
    /// The percentage of the run in parallel regions that are in none of `regions`.
    pub not_replayed: f64,
}

impl TracedRun<'_> {
    pub fn predict(&self, threads: u32) -> Prediction {
        // These are percentages of the traced run.
        let mut saved = 0.0;
        let mut unpredicted = self.not_replayed;
        let mut unverified = 0.0;
        let mut with_other_results = 0.0;
        let mut noise = 0.0f64;
        for region in self.regions {
            if region.reason.is_none()
                && let Some(replay) = region.replay_with(threads)
                && let Some(speedup) = replay.speedup.or(replay.unverified_speedup)
            {
                saved += region.coverage * (1.0 - 1.0 / speedup);
                noise = noise.hypot(region.coverage / speedup * replay.noise.unwrap_or(0.0) / 100.0);
                if replay.unverified_speedup.is_some() {
                    unverified += region.coverage;
                }
            } else {
                unpredicted += region.coverage;
                if region.reason.is_none() && region.replay_with(threads).is_some_and(|replay| !replay.verified) {
                    with_other_results += region.coverage;
                }
            }
        }

        let time = 1.0 - saved / 100.0;
        let ideal_time = time - unpredicted / 100.0 * (1.0 - f64::from(self.threads) / f64::from(threads));
        let is_narrow = (time / ideal_time).ln().abs() <= MAX_SPREAD.ln() && with_other_results <= NEGLIGIBLE;
        Prediction {
            threads,
            cycles: is_narrow.then_some(Cycles((self.cycles.float() * time).round() as u64)),
            speedup: is_narrow.then_some(hundredths(1.0 / time)),
            noise: hundredths(noise / time),
            speedup_if_unchanged: hundredths(1.0 / time),
            speedup_if_ideal: hundredths(1.0 / ideal_time),
            unpredicted: hundredths(unpredicted),
            unverified: hundredths(unverified),
            basis: self.basis,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a region that is twice as fast with two threads, give or take 3%.
    fn region(coverage: f64, reason: Option<&str>) -> ParallelRegion {
        let replay = serde_json::json!({ "threads": 2, "verified": true, "speedup": 2.0, "noise": 3.0 });
        let parallel = serde_json::json!({ "threads": 1, "captured_threads": 1, "cores": 2, "scaling": [replay] });
        ParallelRegion {
            name: String::new(),
            place: String::new(),
            coverage,
            reason: reason.map(String::from),
            parallel: Some(serde_json::from_value(parallel).unwrap()),
        }
    }

    fn with_two_threads(regions: &[ParallelRegion]) -> Prediction {
        TracedRun { cycles: Cycles(1000), threads: 1, basis: PredictionSource::Regions, regions, not_replayed: 4.0 }
            .predict(2)
    }

    #[test]
    fn only_the_time_in_replayed_regions_shrinks() {
        let prediction = with_two_threads(&[region(80.0, None)]);
        assert_eq!(prediction.cycles, Some(Cycles(600)));
        assert_eq!(prediction.speedup, Some(1.67));
        assert_eq!(prediction.speedup_if_ideal, 1.72);
        assert_eq!(prediction.noise, 2.0);
    }

    #[test]
    fn another_prediction_is_taken_only_if_it_sees_notably_more() {
        let leaving_out = |percent: f64| with_two_threads(&[region(10.0, None), region(percent, Some("it failed"))]);
        let chosen = |own, other| leaving_out(own).or_if_it_sees_more(leaving_out(other)).unpredicted;
        assert_eq!(
            [chosen(4.0, 0.0), chosen(6.0, 0.0), chosen(35.0, 33.0), chosen(66.0, 76.0)],
            [8.0, 4.0, 37.0, 70.0]
        );
    }

    #[test]
    fn a_notable_region_that_leaves_another_result_with_those_threads_leaves_no_prediction() {
        let speedup_with = |coverage: f64| {
            let mut wrong = region(coverage, None);
            let replay = &mut wrong.parallel.as_mut().unwrap().scaling[0];
            replay.verified = false;
            replay.speedup = None;
            with_two_threads(&[region(80.0, None), wrong]).speedup
        };
        assert_eq!([speedup_with(4.0), speedup_with(6.0)], [Some(1.67), None]);
    }

    #[test]
    fn much_time_in_regions_that_are_left_out_leaves_only_a_range() {
        let prediction = with_two_threads(&[region(40.0, None), region(36.0, Some("it has its own threads"))]);
        assert_eq!(prediction.speedup, None);
        assert_eq!(prediction.unpredicted, 40.0);
        assert_eq!([prediction.speedup_if_unchanged, prediction.speedup_if_ideal], [1.25, 1.67]);
    }
}
