//! Builds the winners' flags into the application, and holds the measured speed-up against the predicted one.
//!
//! A *hybrid* is the application built with each region's winning flags. It stays only if it has the plain results and is not
//! slower. After any other outcome, an error included, the plain program is built again.

mod trial;

use crate::compile::Compiler;
use crate::forecast::{Change, Forecast, Forecaster, Prediction, Question, SlicedRun, Tunings};
use crate::rounded;
use crate::winners::{self, Winner};
use anyhow::Result;
use cere_console::log;
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::region::Kind;
use cere_pipeline::catalogue::Catalogue;
use cere_pipeline::steps::slices;
use cere_pipeline::{Application, Context, Reuse};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::Path;
use trial::{Demands, LOG_NAME, Trial, try_hybrid};

type Winners = BTreeMap<RegionId, Winner>;

/// What gets a region's flags.
#[derive(Clone, Copy)]
pub enum Extent {
    Region,
    WholeFunction,
}

/// A region that has flags of its own.
#[derive(Serialize)]
pub struct TunedRegion {
    pub name: String,
    #[serde(flatten)]
    pub cells: Cells,
    /// The speed-up on its codelet.
    pub speedup: Option<f64>,
}

/// What came of a hybrid. The fields are those of the JSON.
#[derive(Serialize)]
pub struct Outcome {
    /// Whether the hybrid is in place. If it is not, the plain program is.
    pub kept: bool,
    pub predicted_speedup: Option<f64>,
    pub prediction: Prediction,
    pub measured_speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    pub plain_seconds: Option<f64>,
    pub hybrid_seconds: Option<f64>,
    /// The timed runs of each build.
    pub runs: usize,
    /// Why whole runs alternated, where the builds could not take turns.
    pub why_no_turns: Option<String>,
    pub same_output: Option<bool>,
    /// Where the results first differ.
    pub difference: Option<String>,
    pub tolerance: Option<f64>,
    /// How many words were not compared, because plain runs differ in them.
    pub words_passed_over: Option<usize>,
    pub regions: Vec<TunedRegion>,
    /// Whether the interval is too wide to rely on.
    #[serde(skip)]
    pub is_rough: bool,
    #[serde(skip)]
    pub is_too_slow: bool,
}

/// Builds the hybrid for a file of winners, checks it, and times it in at least `runs` runs. With none, it is only built.
pub fn build(
    context: &Context,
    application: &mut Application,
    compiler: &Compiler,
    file: &Path,
    extent: Extent,
    runs: u32,
) -> Result<Outcome> {
    let winners = winners::of_regions(file, &context.catalogue, &context.examined_regions()?)?;
    let tunings = match extent {
        Extent::Region => winners.iter().map(|(&region, winner)| (region, winner.tuning())).collect(),
        Extent::WholeFunction => tunings_of_functions(context, &winners),
    };
    if tunings.is_empty() {
        log::warn(LOG_NAME, "every region keeps its default flags, so the hybrid is the plain build");
    }
    let tolerance = winners::widest_tolerance(winners.values());
    let prediction = Prediction::of(forecast(context, compiler, &tunings, tolerance.is_none())?, None);
    let demands = Demands {
        tolerance: tolerance.unwrap_or(0.0),
        // Only a search for size has a winner that was slower on its codelet.
        may_be_slower: winners.values().any(|winner| winner.speedup().is_some_and(|speedup| speedup < 1.0)),
        runs,
    };
    let trial = try_hybrid(application, &tunings, demands)?;
    Ok(Outcome::of(context, &winners, prediction, &trial))
}

/// The hybrid is about to be measured, so no slices are captured for it.
fn forecast(context: &Context, compiler: &Compiler, tunings: &Tunings, is_exact: bool) -> Result<Forecast> {
    let Some(slices) = slices::known(context)? else {
        return Ok(Forecast::Unavailable("no slices have been captured".into()));
    };
    let run = SlicedRun::new(context.store(), slices, Reuse::Allowed)?;
    let question = Question { change: Change::Regions(tunings.clone()), what: "the hybrid".into(), is_exact };
    Ok(Forecaster::new(&run, compiler).answer(&question)?.forecast)
}

/// Gives each function the flags of its region that has the largest speed-up.
fn tunings_of_functions(context: &Context, winners: &Winners) -> Tunings {
    let catalogue = &context.catalogue;
    let speedup = |winner: &Winner| winner.speedup().unwrap_or(0.0);
    let mut best_first = Vec::from_iter(winners);
    best_first.sort_by(|(_, a), (_, b)| speedup(b).total_cmp(&speedup(a)));

    let mut tunings = Tunings::new();
    for (&region, winner) in best_first {
        let label = context.label(region);
        let mut tuned = function_around(region, catalogue).unwrap_or(region);
        if let Some(reason) = &catalogue[tuned].site.refusal {
            log::warn(LOG_NAME, format_args!("{label} is built alone, because its function is refused: {reason}"));
            tuned = region;
        }
        let tuning = tunings.entry(tuned).or_insert_with(|| winner.tuning());
        if tuning.cells != winner.cells {
            log::warn(LOG_NAME, format_args!("{label} gets the flags of another region of its function"));
        }
    }
    tunings
}

fn function_around(region: RegionId, catalogue: &Catalogue) -> Option<RegionId> {
    let mut outwards = std::iter::successors(Some(region), |&inner| catalogue[inner].site.parent);
    outwards.find(|&outer| catalogue[outer].site.place.kind == Kind::Function)
}

impl Outcome {
    fn of(context: &Context, winners: &Winners, prediction: Prediction, trial: &Trial) -> Self {
        // The plain build is the timing's first program, and the hybrid its second.
        let timing = trial.timing.as_ref();
        let speedup = timing.map(|timing| timing.speedups[1]);
        let results = trial.results.as_ref();
        let tuned_region = |(&region, winner): (&RegionId, &Winner)| TunedRegion {
            name: context.name(region).to_owned(),
            cells: winner.cells.clone(),
            speedup: winner.speedup().map(rounded),
        };
        Self {
            kept: trial.is_accepted(),
            predicted_speedup: prediction.speedup,
            prediction,
            measured_speedup: speedup.map(|speedup| rounded(speedup.value())),
            interval: speedup.map(|speedup| speedup.interval().map(rounded)),
            plain_seconds: timing.map(|timing| rounded(timing.seconds[0])),
            hybrid_seconds: timing.map(|timing| rounded(timing.seconds[1])),
            runs: timing.map_or(0, |timing| timing.runs),
            why_no_turns: timing.and_then(|timing| timing.why_no_turns.clone()),
            same_output: results.and_then(|results| results.is_same()),
            difference: trial.difference().map(String::from),
            tolerance: winners::widest_tolerance(winners.values()),
            words_passed_over: results.map(|results| results.passed_over),
            regions: winners.iter().map(tuned_region).collect(),
            is_rough: speedup.is_some_and(|speedup| speedup.is_rough()),
            is_too_slow: trial.is_too_slow,
        }
    }
}
