//! Measures the `cere` that stands beside this executable. `docs/performance.md` says what each figure means.
#![forbid(unsafe_code)]

mod applications;
mod count;
mod flops;
mod folder;
mod freq;
mod programs;
mod report;
mod scaling;
mod size;
mod size_check;
mod synthetic;
mod tuning;

use anyhow::{Result, ensure};
use cere_cluster::robust::median;
use clap::Parser;
use serde::Serialize;
use std::path::PathBuf;

#[derive(Parser)]
struct Options {
    /// Where to fetch and build. `results.json` is written here
    #[arg(long)]
    folder: PathBuf,
    /// Measure only these: program names, `synthetic`, `flops`, `freq` or `report`
    only: Vec<String>,
    /// Measure this project, which has a cere.json, in place of Debian's programs
    #[arg(long, value_name = "DIR")]
    project: Option<PathBuf>,
    /// Measure tuning in place of extraction, with this budget for each program
    #[arg(long, value_name = "SECONDS", num_args = 0..=1, require_equals = true, default_missing_value = "120")]
    tuning: Option<f64>,
    /// Measure the prediction for two OpenMP threads in place of extraction
    #[arg(long, conflicts_with_all = ["only", "tuning", "size"])]
    scaling: bool,
    /// Measure branch fusion in place of extraction, on more programs
    #[arg(long)]
    size: bool,
    /// Only compare random programs with and without branch fusion, for these seeds
    #[arg(long, value_name = "FIRST-LAST", value_parser = size_check::seeds)]
    size_check: Option<std::ops::RangeInclusive<u64>>,
    /// How often each figure is taken, at the least
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Print JSON in place of the tables
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    counting: count::Options,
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

fn geometric_mean(values: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = values.len() as f64;
    (values.map(f64::ln).sum::<f64>() / count).exp()
}

fn main() -> Result<()> {
    let options = Options::parse();
    let is_known = |name: &String| {
        ["synthetic", "flops", "freq", "report"].contains(&name.as_str())
            || programs::ALL.iter().any(|program| program.name == name)
            || options.size && size::MORE.iter().any(|program| program.name == name)
    };
    ensure!(options.only.iter().all(is_known), "the programs are {:?}", programs::ALL.map(|program| program.name));
    let everything = options.only.is_empty() && options.project.is_none();
    let is_named = |name: &str| everything || options.only.iter().any(|only| only == name);
    let wanted = |part: &str| is_named(part) && options.tuning.is_none() && !options.size && !options.scaling;
    let root = folder::Folder::root(&options.folder)?;
    if let Some(seeds) = options.size_check.clone() {
        return size_check::run(&root, seeds);
    }

    let project = options.project.as_ref().map(|project| programs::of_project(&root, project)).transpose()?;
    let chosen = programs::ALL.iter().filter(|program| is_named(program.name)).chain(&project);
    if options.counting.count {
        return count::run(&options.counting, &root, &chosen.collect::<Vec<_>>(), options.rounds, options.json);
    }
    let (figures, table, mut rows) = match options.tuning {
        _ if options.size => size::run(&root, &is_named, project.as_ref())?,
        _ if options.scaling => {
            let one = scaling::measure(project.as_ref().unwrap_or(&scaling::SQUISH), &root, options.rounds)?;
            (serde_json::to_value([&one])?, scaling::table(&one), scaling::summary(&one))
        }
        _ if chosen.clone().next().is_none() => (serde_json::json!([]), String::new(), Vec::new()),
        Some(budget) => {
            let all = chosen.map(|program| tuning::measure(program, &root, options.rounds, budget));
            let all = all.collect::<Result<Vec<_>>>()?;
            (serde_json::to_value(&all)?, tuning::table(&all), tuning::summary(&all))
        }
        None => {
            let all = chosen.map(|program| applications::measure(program, &root, options.rounds));
            let all = all.collect::<Result<Vec<_>>>()?;
            (serde_json::to_value(&all)?, applications::table(&all), applications::summary(&all))
        }
    };
    if wanted("synthetic") {
        rows.extend(synthetic::measure(&root, options.rounds)?);
    }

    if wanted("flops") {
        rows.extend(flops::measure(&root, options.rounds)?);
    }

    if wanted("freq") {
        rows.extend(freq::measure(&root, options.rounds)?);
    }

    if wanted("report") {
        rows.extend(report::measure(&root, options.rounds)?);
    }

    let json = serde_json::to_string_pretty(&serde_json::json!({ "programs": figures, "table": rows }))?;
    root.write("results.json", &json)?;
    if options.json {
        println!("{json}");
        return Ok(());
    }
    println!("{table}\n| Measure | Measured | Target | |\n|---|---|---|---|");
    for Row { measure, value, relation, target, met } in rows {
        println!("| {measure} | {value:.2} | {relation} {target} | {} |", if met { "met" } else { "**missed**" });
    }
    Ok(())
}
