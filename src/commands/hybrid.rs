//! `hybrid`, and the command by which its builds get each region's code.

use super::extract::FINDING;
use super::open;
use anyhow::{Result, anyhow};
use cere_dumps_format::RegionId;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::region::Kind;
use cere_dumps_format::source::Source;
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::hybrid::{Demands, Trial, Tunings};
use cere_pipeline::tuning::compile::{Compiler, Product};
use cere_pipeline::tuning::report::rounded;
use cere_pipeline::tuning::winners::{self, Winner};
use cere_pipeline::{log, table};
use cere_tune::predict::{Gain, Run};
use clap::{Args, ValueEnum};
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

const MODULE: &str = "Hybrid";
const WRONG_RESULT: u8 = 4;

#[derive(Args)]
pub struct Hybrid {
    /// Each region's flags, as `flag` and `tune` write them to .cere/flags/regions_flags.csv
    #[arg(long, value_name = "FILE")]
    regions_file: PathBuf,
    /// What gets a region's flags: the region alone, or its whole function
    #[arg(long, value_enum, value_name = "LEVEL", default_value = "loop")]
    extraction_lvl: Level,
    /// The least number of timed runs of each build. With 0, only build the hybrid, and check nothing
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(0..=1000))]
    runs: u32,
    /// Accepted; both builds are always timed
    #[arg(long)]
    instrumentation: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Level {
    Loop,
    Function,
}

type Winners = BTreeMap<RegionId, Winner>;

#[derive(Serialize)]
struct Choice {
    name: String,
    #[serde(flatten)]
    cells: Cells,
    /// On its codelet.
    speedup: Option<f64>,
}

#[derive(Serialize)]
struct Outcome {
    /// Whether the hybrid is in place. If it is not, the plain program is.
    kept: bool,
    predicted_speedup: Option<f64>,
    measured_speedup: Option<f64>,
    interval: Option<[f64; 2]>,
    plain_seconds: Option<f64>,
    hybrid_seconds: Option<f64>,
    /// The timed runs of each build.
    runs: usize,
    /// Why whole runs alternated, where the builds could not take turns.
    why_no_turns: Option<String>,
    same_output: Option<bool>,
    difference: Option<String>,
    tolerance: Option<f64>,
    words_passed_over: Option<usize>,
    regions: Vec<Choice>,
    #[serde(skip)]
    is_rough: bool,
}

impl Outcome {
    fn of(steps: &Steps, winners: &Winners, predicted_speedup: Option<f64>, trial: &Trial) -> Self {
        let timing = trial.timing.as_ref();
        let speedup = timing.map(|timing| timing.speedups[1]);
        let choice = |(&region, winner): (&RegionId, &Winner)| Choice {
            name: steps.catalogue[region].name.clone(),
            cells: winner.cells.clone(),
            speedup: winner.speedup().map(rounded),
        };
        Self {
            kept: trial.is_accepted(),
            predicted_speedup,
            measured_speedup: speedup.map(|speedup| rounded(speedup.value())),
            interval: speedup.map(|speedup| speedup.interval().map(rounded)),
            plain_seconds: timing.map(|timing| rounded(timing.seconds[0])),
            hybrid_seconds: timing.map(|timing| rounded(timing.seconds[1])),
            runs: timing.map_or(0, |timing| timing.runs),
            why_no_turns: timing.and_then(|timing| timing.why_no_turns.clone()),
            same_output: trial.results.as_ref().and_then(|results| results.is_same()),
            difference: trial.difference().map(String::from),
            tolerance: winners::widest_tolerance(winners.values()),
            words_passed_over: trial.results.as_ref().map(|results| results.passed_over),
            regions: winners.iter().map(choice).collect(),
            is_rough: speedup.is_some_and(|speedup| speedup.is_rough()),
        }
    }
}

fn predict(steps: &mut Steps, winners: &Winners) -> Result<Option<f64>> {
    if winners.values().any(|winner| winner.speedup().is_none()) {
        return Ok(None);
    }
    steps.trace(&winners.keys().copied().collect(), false, true)?;
    let parts = winners.keys().map(|&region| steps.application(region)).collect::<Result<Option<Vec<_>>>>()?;
    let gain = |(&region, winner): (&RegionId, &'_ Winner)| {
        let own = &steps.catalogue[region];
        Some(Gain { region: &own.name, unit: &own.unit, speedup: winner.speedup()? })
    };
    let gains: Vec<_> = winners.iter().filter_map(gain).collect();
    Ok(parts.as_ref().and_then(Run::of).map(|run| rounded(run.speedup(&gains))))
}

/// Each function takes the flags of its region that is listed with the largest speed-up.
fn by_function(steps: &Steps, winners: &Winners) -> Tunings {
    let mut best_first = Vec::from_iter(winners);
    best_first.sort_by(|a, b| b.1.speedup().unwrap_or(0.0).total_cmp(&a.1.speedup().unwrap_or(0.0)));
    let mut plan = Tunings::new();
    for (&region, winner) in best_first {
        let name = &steps.catalogue[region].name;
        let mut outwards = std::iter::successors(Some(region), |&inner| steps.catalogue[inner].site.parent);
        let mut function =
            outwards.find(|&outer| steps.catalogue[outer].site.place.kind == Kind::Function).unwrap_or(region);
        if let Some(reason) = &steps.catalogue[function].site.refusal {
            log::warn(MODULE, format_args!("{name} is built alone, because its function is refused: {reason}"));
            function = region;
        }
        if plan.entry(function).or_insert_with(|| winner.tuning()).cells != winner.cells {
            log::warn(MODULE, format_args!("{name} gets the flags of another region of its function"));
        }
    }
    plan
}

pub fn hybrid(options: &Hybrid, json: bool) -> Result<ExitCode> {
    let mut steps = open(false)?;
    steps.any_processor = true;
    let winners = winners::of_regions(&options.regions_file, &steps.catalogue, &steps.known_choice()?)?;
    let predicted_speedup = predict(&mut steps, &winners)?;
    let plan = match options.extraction_lvl {
        Level::Loop => winners.iter().map(|(&region, winner)| (region, winner.tuning())).collect(),
        Level::Function => by_function(&steps, &winners),
    };
    if plan.is_empty() {
        log::warn(MODULE, "every region keeps its default flags, so the hybrid is the plain build");
    }
    let demands = Demands {
        tolerance: winners::widest_tolerance(winners.values()).unwrap_or(0.0),
        // Only a search for size has a winner that was slower on its codelet.
        may_be_slower: winners.values().any(|winner| winner.speedup().is_some_and(|speedup| speedup < 1.0)),
        runs: options.runs,
    };
    let trial = steps.try_hybrid(&plan, demands)?;
    table::print_result(json, &Outcome::of(&steps, &winners, predicted_speedup, &trial), render)?;

    Ok(if let Some(difference) = trial.difference() {
        log::error(MODULE, format_args!("the hybrid's results are not the plain build's. They differ in {difference}"));
        ExitCode::from(WRONG_RESULT)
    } else if trial.is_too_slow {
        log::error(MODULE, "the hybrid is slower than the plain build");
        ExitCode::from(FINDING)
    } else {
        ExitCode::SUCCESS
    })
}

fn or_dash(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.3}"))
}

fn render(outcome: &Outcome) -> String {
    let row =
        |one: &Choice| [one.name.clone(), or_dash(one.speedup), one.cells.mid_end.clone(), one.cells.back_end.clone()];
    let regions = table::render(["region", ">speed-up", "mid_end", "back_end"], outcome.regions.iter().map(row));
    let predicted = or_dash(outcome.predicted_speedup);
    let in_place = if outcome.kept { "The hybrid is built in place." } else { "The plain program is in place." };
    format!(
        "{regions}\n\nPredicted speed-up: {predicted}\nMeasured speed-up:  {}\n{}\n{in_place}",
        describe_timing(outcome),
        describe_results(outcome)
    )
}

fn describe_timing(outcome: &Outcome) -> String {
    let Some([low, high]) = outcome.interval else { return "-".into() };
    let mut text = format!(
        "{} ({low:.3} to {high:.3}), from {} s to {} s in {} of each",
        or_dash(outcome.measured_speedup),
        or_dash(outcome.plain_seconds),
        or_dash(outcome.hybrid_seconds),
        log::count(outcome.runs, "run")
    );
    if let Some(reason) = &outcome.why_no_turns {
        text += &format!("\nThe builds ran one after the other, and not in turns, because {reason}");
    }
    if outcome.is_rough {
        text += "\nThe interval is wide, so the speed-up is rough. A larger --runs or a quieter machine narrows it.";
    }
    text
}

fn describe_results(outcome: &Outcome) -> String {
    match outcome.same_output {
        Some(true) => {
            let within = outcome.tolerance.map(|tolerance| format!(" within a relative {tolerance:e}"));
            let varying = outcome.words_passed_over.filter(|&count| count > 0);
            let but = varying.map(|count| format!(", but for {} that plain runs differ in", log::count(count, "word")));
            format!(
                "All that it prints and writes is the same{}{}.",
                within.unwrap_or_default(),
                but.unwrap_or_default()
            )
        }
        Some(false) => "Its results DIFFER from the plain build's.".into(),
        None => "No computed result was compared, so nothing shows that the whole program is right.".into(),
    }
}

pub fn assemble_region(cells: &Cells) -> Result<()> {
    let mut sealed = Vec::new();
    std::io::stdin().read_to_end(&mut sealed)?;
    let assembly = Compiler::find()?.compile(&Source::unseal(&sealed)?, cells, Product::Assembly)?;
    Ok(std::io::stdout().write_all(&assembly.map_err(|reason| anyhow!(reason))?)?)
}
