//! `scale`: the whole application's time with other numbers of OpenMP threads, from its parallel regions' codelets.

use super::open;
use crate::cli::{Limit, Threads, percent};
use anyhow::{Context, Result, bail, ensure};
use cere_cluster::hot;
use cere_dumps_format::region::Kind;
use cere_dumps_format::replay::{Parallel, Scaling as Row};
use cere_dumps_format::{Cycles, RegionId};
use cere_pipeline::log::{self, Progress};
use cere_pipeline::machine::TSC_HZ;
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::capture::{Again, Request};
use cere_pipeline::steps::replay;
use cere_pipeline::steps::trace::Traces;
use cere_pipeline::steps::verdict::hundredths;
use cere_pipeline::table;
use clap::Args;
use serde::Serialize;
use std::collections::BTreeSet;

const MODULE: &str = "Scale";
/// A short region gets many calls, and a long one a call in each turn.
const SAMPLING: [&str; 2] = ["--repetitions=200", "--budget=150"];
/// What a noisy machine may add, shared out by coverage.
const PATIENCE_MILLISECONDS: f64 = 30_000.0;
/// Doubtful times for a smaller percentage of the run hardly change a prediction.
const MIN_DOUBTED: f64 = 5.0;
/// There is no prediction where the regions without a time could change it by more than this factor.
const MAX_SPREAD: f64 = 1.25;

#[derive(Args)]
#[command(mut_arg("threads", |threads| threads.required(true)))]
pub struct Scale {
    #[command(flatten)]
    threads: Threads,
    /// Replay the parallel regions that take at least this percentage of the run
    #[arg(long, value_name = "PERCENT", default_value_t = 0.2, value_parser = percent)]
    min_coverage: f64,
    #[command(flatten)]
    limit: Limit,
}

#[derive(Serialize)]
struct Region {
    name: String,
    #[serde(skip)]
    place: String,
    /// Outside the other regions here.
    coverage: f64,
    /// Why it is left out of the predictions.
    reason: Option<String>,
    parallel: Option<Parallel>,
}

#[derive(Serialize)]
struct Prediction {
    threads: u32,
    /// Null where the next two lie far apart.
    cycles: Option<Cycles>,
    speedup: Option<f64>,
    /// Half the width of its 95% interval, in percent, from the replays' scatter.
    noise: f64,
    /// If the parallel regions that have no time stayed as they are, and if they scaled perfectly.
    speedup_if_unchanged: f64,
    speedup_if_ideal: f64,
    /// The percentage of the run in those regions, and in those that have only an unverified time.
    unpredicted: f64,
    unverified: f64,
}

#[derive(Serialize)]
struct Scaling {
    tsc_hz: u64,
    app_cycles: Cycles,
    captured_threads: u32,
    cores: u32,
    predictions: Vec<Prediction>,
    regions: Vec<Region>,
}

impl Region {
    /// Whether a `num_threads` clause decides its threads, and how many it had.
    fn team(&self) -> Option<(bool, u32)> {
        self.parallel.as_ref().map(|parallel| (parallel.has_clause, parallel.captured_threads))
    }

    fn row(&self, threads: u32) -> Option<&Row> {
        self.parallel.as_ref()?.scaling.iter().find(|row| row.threads == threads)
    }

    fn speedup(&self, threads: u32) -> Option<f64> {
        self.row(threads).filter(|_| self.reason.is_none()).and_then(|row| row.speedup.or(row.unverified_speedup))
    }
}

fn replay_scaled(steps: &mut Steps, region: RegionId, traces: &Traces, options: &Scale) -> Result<Parallel> {
    if let Some(reason) = &traces[&region].refusal {
        bail!("{reason}");
    }
    let codelet = steps.codelet(region, traces, None, Again::Missing, options.limit.max_dump_bytes)?;
    let _progress = Progress::start(MODULE, format_args!("Replaying {}", steps.catalogue[region].name));
    let patience = format!("--patience={:.0}", PATIENCE_MILLISECONDS * traces[&region].coverage() / 100.0);
    let arguments: Vec<_> = options.threads.for_codelet().chain(SAMPLING.map(String::from)).chain([patience]).collect();
    replay::run(&codelet.path, &arguments)?.parallel.context("it runs inside another parallel region")
}

pub fn scale(options: &Scale, json: bool) -> Result<()> {
    let mut steps = open(false)?;
    let profile = steps.profile(false)?;
    let outermost = |stack: &hot::Stack| {
        let region = stack.regions.iter().find(|&&region| steps.catalogue[region].site.place.kind == Kind::OpenMp);
        region.map(|&region| (region, stack.share))
    };
    let shares = hot::sum_by_region(profile.stacks.iter().filter_map(outermost));
    let (hot, small): (Vec<_>, Vec<_>) =
        shares.into_iter().partition(|&(_, share)| 100.0 * share >= options.min_coverage);
    ensure!(
        !hot.is_empty(),
        "no OpenMP parallel region takes {}% of the run: is it built with -fopenmp?",
        options.min_coverage
    );
    let traces = steps.trace(&hot.iter().map(|one| one.0).collect::<BTreeSet<_>>(), false, true)?;
    steps.capture(&Request::all(&traces), &traces, Again::Missing, options.limit.max_dump_bytes)?;

    let (mut regions, names) =
        (Vec::new(), BTreeSet::from_iter(hot.iter().map(|one| steps.catalogue[one.0].name.clone())));
    for (region, sampled) in hot {
        let (trace, replayed) = (&traces[&region], replay_scaled(&mut steps, region, &traces, options));
        let (known, reason) = (&steps.catalogue[region], replayed.as_ref().err().map(|error| format!("{error:#}")));
        let (name, place) = (known.name.clone(), known.location(&steps.project.folder));
        // The run may have traced other regions too, around this one and inside it.
        let shares = steps.application(region)?.into_iter().flat_map(|application| application.shares);
        let own = shares.filter(|share| share.regions.iter().find(|one| names.contains(*one)) == Some(&name));
        let percent =
            if trace.refusal.is_some() { 100.0 * sampled } else { own.fold(0.0, |sum, one| sum + one.percent) };
        regions.push(Region { name, place, coverage: hundredths(percent), reason, parallel: replayed.ok() });
    }
    regions.sort_by(|a, b| b.coverage.total_cmp(&a.coverage));
    let usual = regions.iter().flat_map(|one| &one.parallel).min_by_key(|parallel| parallel.has_clause);
    let Some(&Parallel { has_clause, captured_threads, cores, .. }) = usual else {
        bail!(
            "no parallel region has a codelet. {}: {}",
            regions[0].place,
            regions[0].reason.as_deref().unwrap_or_default()
        );
    };

    for region in regions.iter_mut().filter(|one| one.team().is_some_and(|team| team != (has_clause, captured_threads)))
    {
        region.reason = Some("it has its own number of threads, which may not follow the application's".into());
    }

    let doubts: Vec<_> =
        regions.iter().filter_map(|one| Some((one.coverage, one.parallel.as_ref()?.doubt()?))).collect();
    let doubted: f64 = doubts.iter().map(|one| one.0).sum();
    if doubted >= MIN_DOUBTED {
        log::warn(MODULE, format_args!("In {doubted:.0}% of the run, {}", doubts[0].1));
    }

    let app_cycles = traces.values().next().map(|trace| trace.app_cycles).unwrap_or_default();
    let predict = |&threads: &u32| {
        let saved = |region: &Region| region.speedup(threads).map(|speedup| region.coverage * (1.0 - 1.0 / speedup));
        let unknown = regions.iter().filter(|region| saved(region).is_none()).map(|region| region.coverage);
        let unpredicted = unknown.chain(small.iter().map(|one| 100.0 * one.1)).fold(0.0, |sum, share| sum + share);
        let time = 1.0 - regions.iter().filter_map(saved).sum::<f64>() / 100.0;
        let ideal = time - unpredicted / 100.0 * (1.0 - f64::from(captured_threads) / f64::from(threads));
        let is_unverified = |region: &&Region| {
            region.reason.is_none() && region.row(threads).is_some_and(|row| row.unverified_speedup.is_some())
        };
        let doubt =
            |region: &Region| Some(region.coverage / region.speedup(threads)? * region.row(threads)?.noise? / 100.0);
        let noise = regions.iter().filter_map(doubt).fold(0.0, f64::hypot) / time;
        let is_known = (time / ideal).ln().abs() <= MAX_SPREAD.ln();
        Prediction {
            threads,
            cycles: is_known.then_some(Cycles((app_cycles.float() * time).round() as u64)),
            speedup: is_known.then_some(hundredths(1.0 / time)),
            noise: hundredths(noise),
            speedup_if_unchanged: hundredths(1.0 / time),
            unverified: hundredths(regions.iter().filter(is_unverified).fold(0.0, |sum, one| sum + one.coverage)),
            unpredicted: hundredths(unpredicted),
            speedup_if_ideal: hundredths(1.0 / ideal),
        }
    };
    let predictions = options.threads.threads.iter().flat_map(|counts| &counts.0).map(predict).collect();
    table::print_result(
        json,
        &Scaling { tsc_hz: *TSC_HZ, app_cycles, captured_threads, cores, predictions, regions },
        render,
    )
}

fn render(all: &Scaling) -> String {
    let counts = || all.predictions.iter().map(|prediction| prediction.threads);
    let region_row = |region: &Region| {
        let cell = |threads| format!("{:>7}", region.row(threads).map_or("-".into(), Row::speedup_in_words));
        [region.place.clone(), format!("{:.1}", region.coverage), counts().map(cell).collect(), region.name.clone()]
    };
    let heading: String = counts().map(|threads| format!("{:>7}", format!("on {threads}"))).collect();
    let mut text =
        table::render(["place", ">run %", &format!(">{heading}"), "region"], all.regions.iter().map(region_row));
    for region in &all.regions {
        let rows = region.parallel.iter().flat_map(|parallel| &parallel.scaling);
        let reasons = rows.filter_map(|row| {
            Some(format!("with {}, {}", log::count(row.threads as usize, "thread"), row.reason.as_ref()?))
        });
        text.extend(
            region.reason.clone().into_iter().chain(reasons).map(|reason| format!("\n{}: {reason}", region.place)),
        );
    }
    let row = |one: &Prediction| {
        let note = if one.threads > all.cores {
            format!("on {}", log::count(all.cores as usize, "core"))
        } else {
            String::new()
        };
        let figures = [one.cycles.map(|cycles| cycles.float() / all.tsc_hz as f64), one.speedup];
        let [seconds, speedup] = figures.map(|figure| figure.map_or("-".into(), |figure| format!("{figure:.2}")));
        let [unverified, unpredicted] = [one.unverified, one.unpredicted].map(|share| format!("{share:.1}"));
        let range = format!("{:.2} to {:.2}", one.speedup_if_unchanged, one.speedup_if_ideal);
        [one.threads.to_string(), seconds, speedup, format!("±{:.1}", one.noise), unverified, unpredicted, range, note]
    };
    let headings =
        [">threads", ">seconds", ">speed-up", ">noise %", ">unverified %", ">unpredicted %", ">as that scales", ""];
    let (ran, table) =
        (log::count(all.captured_threads as usize, "thread"), table::render(headings, all.predictions.iter().map(row)));
    format!("{text}\n\nThe application, which ran with {ran}:\n{table}")
}
