//! What the replays of regions and those of slices have in common.

use super::predict::ParallelRegion;
use cere_cluster::hot;
use cere_cluster::teams::Sites;
use cere_dumps_format::RegionId;
use cere_dumps_format::replay::{Parallel, ThreadCounts};
use cere_pipeline::Context;
use cere_pipeline::records::Profile;
use cere_pipeline::steps::replay;

pub const LOG_NAME: &str = "Scale";
/// With these, a short region gets many calls, and a long one a call in each turn.
const SAMPLING: [&str; 2] = ["--repetitions=200", "--budget=150"];
/// A noisy machine may add this much time, which the regions share by their coverage. The slices get as much again.
const PATIENCE_MILLISECONDS: f64 = 15_000.0;

/// What the user wants to know.
pub struct Question<'a> {
    pub threads: &'a ThreadCounts,
    /// The relative error that floating-point results may have with other threads.
    pub tolerance: Option<f64>,
    /// The parallel regions that take at least this percentage of the run are replayed.
    pub min_coverage: f64,
}

/// The standard sum of nothing is -0, which would be printed with its sign.
pub fn sum(percentages: impl Iterator<Item = f64>) -> f64 {
    percentages.fold(0.0, |sum, percent| sum + percent)
}

/// Gives each parallel region the percentage of the profile in which it is the outermost one.
pub fn sampled_percentages(context: &Context, profile: &Profile) -> impl Iterator<Item = (RegionId, f64)> {
    let is_parallel = |region: &RegionId| context.catalogue.is_parallel(*region);
    let outermost = |stack: &hot::Stack| Some((stack.regions.iter().copied().find(is_parallel)?, stack.share));
    let shares = hot::sum_by_region(profile.stacks.iter().filter_map(outermost));
    shares.into_iter().map(|(region, share)| (region, 100.0 * share))
}

/// The replay stands for `coverage` percent of the run.
pub fn replay_arguments(question: &Question, coverage: f64) -> Vec<String> {
    let mut arguments = replay::thread_arguments(Some(question.threads), question.tolerance);
    arguments.extend(SAMPLING.map(String::from));
    arguments.push(format!("--patience={:.0}", PATIENCE_MILLISECONDS * coverage / 100.0));
    arguments
}

pub fn leave_out_other_teams(regions: &mut [ParallelRegion], usual: &Parallel) {
    for region in regions {
        if let Some(own) = &region.parallel
            && (own.has_clause != usual.has_clause || own.captured_threads != usual.captured_threads)
        {
            region.reason = Some("it has its own number of threads, which may not follow the application's".into());
        }
    }
}
