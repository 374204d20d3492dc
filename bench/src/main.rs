//! Measures the `cere` that stands beside this executable. `docs/performance.md` says what each figure means.
#![forbid(unsafe_code)]

mod applications;
mod folder;
mod programs;
mod synthetic;

use anyhow::{Result, ensure};
use applications::Figures;
use clap::Parser;
use serde::Serialize;
use std::path::PathBuf;

#[derive(Parser)]
struct Options {
    /// Where to fetch and build. `results.json` is written here
    #[arg(long)]
    folder: PathBuf,
    /// Measure only these: program names, or `synthetic`
    only: Vec<String>,
    /// Measure this project, which has a cere.json, in place of Debian's programs
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// How often each ratio is taken; the median counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Print JSON in place of the tables
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row {
    measure: &'static str,
    value: f64,
    /// `>=` or `<=`.
    relation: &'static str,
    target: f64,
    met: bool,
}

impl Row {
    fn at_most(measure: &'static str, value: f64, target: f64) -> Self {
        Self { measure, value, relation: "<=", target, met: value <= target }
    }

    fn at_least(measure: &'static str, value: f64, target: f64) -> Self {
        Self { measure, value, relation: ">=", target, met: value >= target }
    }
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut sorted: Vec<_> = values.into_iter().collect();
    sorted.sort_by(f64::total_cmp);
    if sorted.is_empty() { f64::NAN } else { sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]) }
}

fn summary(all: &[Figures]) -> Vec<Row> {
    let mean = |figure: &dyn Fn(&Figures) -> f64| all.iter().map(figure).sum::<f64>() / all.len() as f64;
    let geometric_mean = |figure: fn(&Figures) -> f64| mean(&|one| figure(one).ln()).exp();
    let least_coverage = all.iter().map(|one| one.matched_coverage).fold(f64::INFINITY, f64::min);
    vec![
        Row::at_least("Run time in selected regions, mean (%)", mean(&|one| one.matched_coverage), 90.0),
        Row::at_least("Run time in selected regions, least (%)", least_coverage, 66.0),
        Row::at_most(
            "Error of the selected regions, median (%)",
            median(all.iter().flat_map(|one| one.errors.clone())),
            3.0,
        ),
        Row::at_least("Replay gain, geometric mean", geometric_mean(|one| one.replay_gain), 30.0),
        Row::at_most(
            "Extract over one build and run, worst",
            all.iter().map(|one| one.extract).fold(0.0, f64::max),
            8.0,
        ),
        Row::at_most("Idle probes over plain, geometric mean", geometric_mean(|one| one.idle), 1.03),
        Row::at_most("Tracing run over plain, geometric mean", geometric_mean(|one| one.tracing), 1.10),
        Row::at_most("Capture run over plain, geometric mean", geometric_mean(|one| one.capturing), 2.0),
    ]
}

fn main() -> Result<()> {
    let options = Options::parse();
    let is_known = |name: &String| name == "synthetic" || programs::ALL.iter().any(|program| program.name == name);
    ensure!(options.only.iter().all(is_known), "the programs are {:?}", programs::ALL.map(|program| program.name));
    let everything = options.only.is_empty() && options.project.is_none();
    let wanted = |name: &str| everything || options.only.iter().any(|only| only == name);
    let root = folder::Folder::root(&options.folder)?;

    let project = options.project.as_ref().map(|project| programs::of_project(&root, project)).transpose()?;
    let chosen = programs::ALL.iter().filter(|program| wanted(program.name)).chain(&project);
    let all =
        chosen.map(|program| applications::measure(program, &root, options.rounds)).collect::<Result<Vec<_>>>()?;
    let mut rows = if all.is_empty() { Vec::new() } else { summary(&all) };
    if wanted("synthetic") {
        rows.extend(synthetic::measure(&root, options.rounds)?);
    }

    let json = serde_json::to_string_pretty(&serde_json::json!({ "programs": all, "table": rows }))?;
    root.write("results.json", &json)?;
    if options.json {
        println!("{json}");
        return Ok(());
    }
    if !all.is_empty() {
        println!(
            "| Program | Run (s) | Covered (%) | Median error (%) | Gain | Extract | Idle | Tracing | Capture |\n|{}",
            "---|".repeat(9)
        );
    }
    for Figures {
        program,
        run_seconds,
        matched_coverage,
        errors,
        replay_gain,
        extract,
        idle,
        tracing,
        capturing,
        ..
    } in &all
    {
        let error = median(errors.clone());
        println!(
            "| {program} | {run_seconds:.1} | {matched_coverage:.1} | {error:.1} | {replay_gain:.0} | {extract:.1} | {idle:.2} | {tracing:.2} | {capturing:.2} |"
        );
    }
    println!("\n| Measure | Measured | Target | |\n|---|---|---|---|");
    for Row { measure, value, relation, target, met } in rows {
        println!("| {measure} | {value:.2} | {relation} {target} | {} |", if met { "met" } else { "**missed**" });
    }
    Ok(())
}
