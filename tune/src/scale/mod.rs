//! Predicts the whole application's time with other numbers of OpenMP threads, from its parallel regions' codelets.

mod predict;

pub use predict::{ParallelRegion, Prediction};

use anyhow::{Context as _, Result, bail, ensure};
use cere_cluster::hot;
use cere_console::log::{self, Progress};
use cere_dumps_format::region::Kind;
use cere_dumps_format::replay::{Parallel, ThreadCounts};
use cere_dumps_format::{Cycles, RegionId};
use cere_pipeline::records::{Profile, Request, Traces};
use cere_pipeline::steps::capture::{self, Retry};
use cere_pipeline::steps::{codelet, profile, replay, shares, trace};
use cere_pipeline::system::machine::TSC_HZ;
use cere_pipeline::verdict::hundredths;
use cere_pipeline::{Application, Context, Reuse};
use predict::TracedRun;
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

const LOG_NAME: &str = "Scale";
/// With these, a short region gets many calls, and a long one a call in each turn.
const SAMPLING: [&str; 2] = ["--repetitions=200", "--budget=150"];
/// A noisy machine may add this much time, which the regions share by their coverage.
const PATIENCE_MILLISECONDS: f64 = 30_000.0;
/// Doubtful times for a smaller percentage of the run hardly change a prediction.
const MIN_DOUBTED: f64 = 5.0;

/// What the user wants to know.
pub struct Question<'a> {
    pub threads: &'a ThreadCounts,
    /// The relative error that floating-point results may have with other threads.
    pub tolerance: Option<f64>,
    /// The parallel regions that take at least this percentage of the run are replayed.
    pub min_coverage: f64,
}

/// The fields are those of the JSON.
#[derive(Serialize)]
pub struct Scaling {
    pub tsc_hz: u64,
    pub app_cycles: Cycles,
    pub captured_threads: u32,
    pub cores: u32,
    pub predictions: Vec<Prediction>,
    pub regions: Vec<ParallelRegion>,
}

pub fn scale(context: &Context, application: &mut Application, question: &Question) -> Result<Scaling> {
    let profile = profile::profile(context, application, Reuse::Allowed)?;
    let (hot, small): (BTreeMap<_, _>, BTreeMap<_, _>) =
        sampled_percentages(context, &profile).partition(|&(_, percent)| percent >= question.min_coverage);
    ensure!(
        !hot.is_empty(),
        "no OpenMP parallel region takes {}% of the run: is it built with -fopenmp?",
        question.min_coverage
    );
    let traces = trace::trace_together(context, application, &hot.keys().copied().collect(), Reuse::Allowed)?;
    capture::capture(context, application, &Request::all(&traces), &traces, Retry::Missing)?;

    let names = hot.keys().map(|&region| context.name(region)).collect();
    let mut regions = Vec::new();
    for (&region, &sampled) in &hot {
        let replayed = replay_with_other_threads(context, application, region, &traces, question);
        let is_traced = traces[&region].refusal.is_none();
        let coverage = if is_traced { percentage_as_outermost(context, region, &names)? } else { sampled };
        regions.push(ParallelRegion {
            name: context.name(region).to_owned(),
            place: context.catalogue[region].location(&context.project.folder),
            coverage: hundredths(coverage),
            reason: replayed.as_ref().err().map(|error| format!("{error:#}")),
            parallel: replayed.ok(),
        });
    }
    regions.sort_by(|a, b| b.coverage.total_cmp(&a.coverage));

    let usual = usual_team(&regions)?.clone();
    leave_out_other_teams(&mut regions, &usual);
    warn_of_doubtful_times(&regions);

    let run = TracedRun {
        cycles: traces.values().next().map(|trace| trace.app_cycles).unwrap_or_default(),
        threads: usual.captured_threads,
        regions: &regions,
        in_small_regions: sum(small.into_values()),
    };
    Ok(Scaling {
        tsc_hz: *TSC_HZ,
        app_cycles: run.cycles,
        captured_threads: usual.captured_threads,
        cores: usual.cores,
        predictions: question.threads.0.iter().map(|&threads| run.predict(threads)).collect(),
        regions,
    })
}

/// The standard sum of nothing is -0, which would be printed with its sign.
fn sum(percentages: impl Iterator<Item = f64>) -> f64 {
    percentages.fold(0.0, |sum, percent| sum + percent)
}

/// Gives each parallel region the percentage of the profile in which it is the outermost one.
fn sampled_percentages(context: &Context, profile: &Profile) -> impl Iterator<Item = (RegionId, f64)> {
    let is_parallel = |region: &RegionId| context.catalogue[*region].site.place.kind == Kind::OpenMp;
    let outermost = |stack: &hot::Stack| Some((stack.regions.iter().copied().find(is_parallel)?, stack.share));
    let shares = hot::sum_by_region(profile.stacks.iter().filter_map(outermost));
    shares.into_iter().map(|(region, share)| (region, 100.0 * share))
}

/// Returns the percentage of the traced run in which `region` is the outermost of the regions that have these `names`.
/// The run may have traced other regions too, around this one and inside it.
fn percentage_as_outermost(context: &Context, region: RegionId, names: &BTreeSet<&str>) -> Result<f64> {
    let nests = shares::share_of_run(context, region)?.map(|part| part.shares).unwrap_or_default();
    let own = nests.iter().filter(|nest| {
        let outermost = nest.regions.iter().find(|name| names.contains(name.as_str()));
        outermost.is_some_and(|name| name == context.name(region))
    });
    Ok(sum(own.map(|nest| nest.percent)))
}

fn replay_with_other_threads(
    context: &Context,
    application: &mut Application,
    region: RegionId,
    traces: &Traces,
    question: &Question,
) -> Result<Parallel> {
    let trace = &traces[&region];
    if let Some(reason) = &trace.refusal {
        bail!("{reason}");
    }
    let codelet = codelet::codelet(context, application, region, traces, None, Retry::Missing)?;
    let label = context.label(region);
    let _progress = Progress::start(LOG_NAME, format_args!("Replaying {label}"));
    let mut arguments = replay::thread_arguments(Some(question.threads), question.tolerance);
    arguments.extend(SAMPLING.map(String::from));
    arguments.push(format!("--patience={:.0}", PATIENCE_MILLISECONDS * trace.coverage() / 100.0));
    replay::run(&codelet.path, &arguments)?.parallel.context("it runs inside another parallel region")
}

/// Finds the replay whose threads are taken for the application's: that of the largest region without a `num_threads`
/// clause, or else of the largest. `regions` has the largest first.
fn usual_team(regions: &[ParallelRegion]) -> Result<&Parallel> {
    let replayed = regions.iter().filter_map(|region| region.parallel.as_ref());
    replayed.min_by_key(|parallel| parallel.has_clause).with_context(|| {
        let ParallelRegion { place, reason, .. } = &regions[0];
        format!("no parallel region has a codelet. {place}: {}", reason.as_deref().unwrap_or_default())
    })
}

fn leave_out_other_teams(regions: &mut [ParallelRegion], usual: &Parallel) {
    for region in regions {
        if let Some(own) = &region.parallel
            && (own.has_clause != usual.has_clause || own.captured_threads != usual.captured_threads)
        {
            region.reason = Some("it has its own number of threads, which may not follow the application's".into());
        }
    }
}

fn warn_of_doubtful_times(regions: &[ParallelRegion]) {
    let doubt_of = |region: &ParallelRegion| region.parallel.as_ref()?.doubt();
    let doubted = sum(regions.iter().filter(|region| doubt_of(region).is_some()).map(|region| region.coverage));
    if doubted >= MIN_DOUBTED
        && let Some(doubt) = regions.iter().find_map(doubt_of)
    {
        log::warn(LOG_NAME, format_args!("In {doubted:.0}% of the run, {doubt}"));
    }
}
