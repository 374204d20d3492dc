//! `hybrid`, and the hidden command by which its builds get each region's code.

use super::tune::variant_compiler;
use anyhow::{Result, anyhow};
use cere_console::exit::{FINDING, WRONG_RESULT};
use cere_console::{log, table};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::source::Source;
use cere_pipeline::Options;
use cere_tune::compile::Product;
use cere_tune::hybrid::{self, Extent, Outcome, TunedRegion};
use clap::{Args, ValueEnum};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::process::ExitCode;

const LOG_NAME: &str = "Hybrid";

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

pub fn hybrid(arguments: &Hybrid, options: Options, json: bool) -> Result<ExitCode> {
    let options = Options { any_processor: true, ..options };
    let (context, mut application) = cere_pipeline::open_configured(options)?;
    let extent = match arguments.extraction_lvl {
        Level::Loop => Extent::Region,
        Level::Function => Extent::WholeFunction,
    };
    let compiler = super::tune::variant_compiler()?;
    let outcome =
        hybrid::build(&context, &mut application, &compiler, &arguments.regions_file, extent, arguments.runs)?;
    table::print_result(json, &outcome, render)?;

    if let Some(difference) = &outcome.difference {
        log::error(
            LOG_NAME,
            format_args!("the hybrid's results are not the plain build's. They differ in {difference}"),
        );
        return Ok(ExitCode::from(WRONG_RESULT));
    }
    if outcome.is_too_slow {
        log::error(
            LOG_NAME,
            "the hybrid is slower than the plain build. Leave some regions out of the file, and try again",
        );
        return Ok(ExitCode::from(FINDING));
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads a region's sealed IR from standard input, and prints its assembly.
pub fn assemble_region(cells: &Cells) -> Result<()> {
    let mut sealed = Vec::new();
    std::io::stdin().read_to_end(&mut sealed)?;
    let compiled = variant_compiler()?.compile(&Source::unseal(&sealed)?, cells, Product::Assembly)?;
    let assembly = compiled.map_err(|reason| anyhow!(reason))?;
    Ok(std::io::stdout().write_all(&assembly)?)
}

fn or_dash(value: Option<f64>) -> String {
    value.map_or("-".into(), |value| format!("{value:.3}"))
}

fn render(outcome: &Outcome) -> String {
    let row = |TunedRegion { name, cells, speedup }: &TunedRegion| {
        [name.clone(), or_dash(*speedup), cells.mid_end.clone(), cells.back_end.clone()]
    };
    let regions = table::render(["region", ">speed-up", "mid_end", "back_end"], outcome.regions.iter().map(row));
    let predicted = or_dash(outcome.predicted_speedup);
    let measured = describe_timing(outcome);
    let results = describe_results(outcome);
    let in_place = if outcome.kept { "The hybrid is built in place." } else { "The plain program is in place." };
    format!("{regions}\n\nPredicted speed-up: {predicted}\nMeasured speed-up:  {measured}\n{results}\n{in_place}")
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
    let Some(is_same) = outcome.same_output else {
        return "No computed result was compared, so nothing shows that the whole program is right.".into();
    };
    if !is_same {
        return "Its results DIFFER from the plain build's.".into();
    }
    let mut text = String::from("All that it prints and writes is the same");
    if let Some(tolerance) = outcome.tolerance {
        text += &format!(" within a relative {tolerance:e}");
    }
    if let Some(words @ 1..) = outcome.words_passed_over {
        text += &format!(", but for {} that plain runs differ in", log::count(words, "word"));
    }
    text + "."
}
