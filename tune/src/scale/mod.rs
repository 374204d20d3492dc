//! Predicts the whole application's time with other numbers of OpenMP threads, from slices of the run and from its
//! parallel regions' codelets.

mod predict;
mod replays;
mod slices;

pub use predict::{ParallelRegion, Prediction};
pub use replays::Question;

use crate::forecast::PredictionSource;
use anyhow::{Context as _, Result, bail, ensure};
use cere_console::log::{self, Progress};
use cere_dumps_format::replay::Parallel;
use cere_dumps_format::{Cycles, RegionId};
use cere_pipeline::records::{Request, Traces};
use cere_pipeline::steps::capture::{self, Retry};
use cere_pipeline::steps::{codelet, profile, replay, shares, trace};
use cere_pipeline::system::machine::TSC_HZ;
use cere_pipeline::verdict::hundredths;
use cere_pipeline::{Application, Context, Reuse};
use predict::{NEGLIGIBLE, TracedRun};
use replays::{LOG_NAME, leave_out_other_teams, replay_arguments, sampled_percentages, sum};
use serde::Serialize;
use slices::ScaledSlices;
use std::collections::{BTreeMap, BTreeSet};

/// The fields are those of the JSON.
#[derive(Serialize)]
pub struct Scaling {
    pub tsc_hz: u64,
    pub app_cycles: Cycles,
    pub captured_threads: u32,
    pub cores: u32,
    pub predictions: Vec<Prediction>,
    pub regions: Vec<ParallelRegion>,
    pub slices: Vec<ParallelRegion>,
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
        regions.push(ParallelRegion::new(context, region, hundredths(coverage), replayed));
    }
    regions.sort_by(|a, b| b.coverage.total_cmp(&a.coverage));

    let usual = usual_team(&regions)?.clone();
    leave_out_other_teams(&mut regions, &usual);
    warn_of_doubtful_times(&regions);

    let run = TracedRun {
        cycles: traces.values().next().map(|trace| trace.app_cycles).unwrap_or_default(),
        threads: usual.captured_threads,
        basis: PredictionSource::Regions,
        regions: &regions,
        not_replayed: sum(small.into_values()),
    };
    let mut predictions: Vec<_> = question.threads.0.iter().map(|&threads| run.predict(threads)).collect();
    let slices = match slices::replay_slices(context, application, &profile, question, &usual) {
        Ok(ScaledSlices { parallel, unseen }) => {
            let sliced = TracedRun { basis: PredictionSource::Slices, regions: &parallel, not_replayed: unseen, ..run };
            let improve = |by_regions: Prediction| sliced.predict(by_regions.threads).or_if_it_sees_more(by_regions);
            predictions = predictions.into_iter().map(improve).collect();
            warn_of_doubtful_times(&parallel);
            parallel
        }
        Err(error) => {
            log::warn(LOG_NAME, format_args!("the prediction is from the regions alone: {error:#}"));
            Vec::new()
        }
    };
    Ok(Scaling {
        tsc_hz: *TSC_HZ,
        app_cycles: run.cycles,
        captured_threads: usual.captured_threads,
        cores: usual.cores,
        predictions,
        regions,
        slices,
    })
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
    let report = replay::run(&codelet.path, &replay_arguments(question, trace.coverage()))?;
    report.parallel.context("it runs inside another parallel region")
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

fn warn_of_doubtful_times(regions: &[ParallelRegion]) {
    let doubt_of = |region: &ParallelRegion| region.parallel.as_ref()?.doubt();
    let doubted = sum(regions.iter().filter(|region| doubt_of(region).is_some()).map(|region| region.coverage));
    if doubted >= NEGLIGIBLE
        && let Some(doubt) = regions.iter().find_map(doubt_of)
    {
        log::warn(LOG_NAME, format_args!("In {doubted:.0}% of the run, {doubt}"));
    }
}
