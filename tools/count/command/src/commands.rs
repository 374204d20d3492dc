//! Runs `cere count` and the converters as commands of `cere`.

use crate::arguments::{Command, Count};
use crate::byfl_options::{self, UsageError};
use crate::{application, converters, printing, region};
use anyhow::{Result, bail, ensure};
use cere_count::options::Disabled;
use cere_pipeline::Options;
use clap::Parser;
use std::process::ExitCode;

pub fn run(command: Command, options: Options, json: bool) -> Result<ExitCode> {
    let outcome = match command {
        Command::Count(arguments) => count(arguments, options),
        Command::Converter(converter) => converters::run(&converter, json),
    };
    match outcome {
        Ok(()) => Ok(ExitCode::SUCCESS),
        // This is printed as clap prints the mistakes that it finds itself.
        Err(error) if error.is::<UsageError>() => Ok(printing::fail("error", &error)),
        Err(error) => Err(error),
    }
}

// After the first `-bf-` option, clap takes every word for another of them, even `--json`. So `cere count` reads its
// command line a second time, without those options. This is that line, with the options that all commands have.
#[derive(Parser)]
#[command(name = "cere")]
struct LineWithoutByflOptions {
    #[command(subcommand)]
    command: Command,
    /// Print the result as one JSON document
    #[arg(long, global = true)]
    json: bool,
    /// The MPI rank to capture and replay. It stays chosen until another is [default: 0]
    #[arg(long, global = true, value_name = "N")]
    rank: Option<u32>,
}

fn count(first_reading: Count, options: Options) -> Result<()> {
    let (byfl, _) = byfl_options::take(first_reading.words)?;
    let line = LineWithoutByflOptions::parse_from(std::env::args_os().filter(|word| !byfl_options::is_option(word)));
    let Command::Count(arguments) = line.command else { unreachable!("the name of the command is no -bf- option") };
    if let Some(word) = arguments.words.first() {
        bail!(UsageError(format!("unexpected argument '{}': see `cere count --help`", word.display())));
    }
    ensure!(
        !byfl.only_static && byfl.disabled == Disabled::Nothing,
        UsageError("-bf-static and -bf-disable leave nothing to count in a run: give them to bf-clang".into())
    );
    match arguments.region {
        Some(name) => {
            let options = Options { rank: line.rank, max_dump_bytes: arguments.max_dump_bytes, ..options };
            region::count(&name, &byfl, options, line.json)
        }
        None => application::count(&byfl, line.json),
    }
}
