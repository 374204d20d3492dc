//! `cere try`: its arguments, its exit code, and watching the sources.

mod text;

use super::tune::{slowdown, variant_compiler};
use anyhow::{Result, ensure};
use cere_console::{exit, log, table};
use cere_dumps_format::replay::fraction;
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::store::Store;
use cere_pipeline::system::{files, guard};
use cere_tune::edit::{self, Leniency, Outcome, Settings, Status};
use clap::Args;
use std::process::{Command, ExitCode};
use std::time::Duration;

const WATCH_FLAG: &str = "--watch";
const WATCH_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Try {
    /// Use only the slices that run this region
    #[arg(long)]
    region: Option<String>,
    /// Accept floating-point results within this relative error [default: exact]
    #[arg(long, value_name = "REL", value_parser = fraction)]
    tolerance: Option<f64>,
    /// Accept any content in this variable, or behind this pointer, such as a scratch array that the edit no longer fills
    #[arg(long, value_name = "NAME")]
    ignore: Vec<String>,
    /// Exit with 3 if the application gets slower by more than this, beyond the noise
    #[arg(long, value_name = "PERCENT", value_parser = slowdown)]
    max_slowdown: Option<f64>,
    /// Try again whenever a source is saved
    #[arg(long)]
    watch: bool,
    /// Open the slice that fails in gdb
    #[arg(long, conflicts_with_all = ["watch", "json"])]
    debug: bool,
    /// Print the result as Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub fn try_edit(arguments: Try, json: bool) -> Result<ExitCode> {
    let Try { region, tolerance, ignore, max_slowdown, watch: watches, debug, markdown } = arguments;
    if watches {
        return watch();
    }
    let leniency = Leniency { tolerance: tolerance.unwrap_or(0.0), ignored_names: ignore };
    let settings = Settings { region, leniency, max_slowdown, debugs: debug };
    let outcome = edit::try_edits(&Project::open_configured()?, &variant_compiler()?, &settings)?;
    eprint!("{}", outcome.compiler_output);
    table::print_result(json, &outcome, |outcome| {
        if markdown { text::markdown(outcome, &settings) } else { text::plain(outcome, &settings) }
    })?;
    Ok(exit_code(&outcome, &settings))
}

fn exit_code(outcome: &Outcome, settings: &Settings) -> ExitCode {
    // A gate that could not measure must not let the change through.
    let is_unjudged = settings.max_slowdown.is_some() && outcome.predicted_speedup.is_none();
    match outcome.status {
        Status::WrongResult => exit::WRONG_RESULT.into(),
        Status::CompileError | Status::NeedsCapture => ExitCode::FAILURE,
        _ if outcome.too_slow => exit::FINDING.into(),
        _ if is_unjudged => ExitCode::FAILURE,
        Status::Ok | Status::Unchanged => ExitCode::SUCCESS,
    }
}

/// Each try is a process of its own, so the project is not locked in between, and a new `extract` is seen.
fn watch() -> Result<ExitCode> {
    let store = Store::read_only(&working_folder()?);
    loop {
        let watched = edit::watched_files(&store)?;
        ensure!(!watched.is_empty(), "there are no slices to try an edit on: run `cere extract` first");
        let times = || watched.iter().map(|path| files::modified(path)).collect::<Vec<_>>();
        let mut last = times();
        let mut once = Command::new(std::env::current_exe()?);
        guard::tie(once.args(std::env::args_os().skip(1).filter(|word| word != WATCH_FLAG)));
        once.status()?;
        log::info("Try", "Waiting for a source to be saved. Ctrl-C ends this");

        // An editor may save in several steps, so the files must have come to rest.
        let mut has_changed = false;
        loop {
            std::thread::sleep(WATCH_INTERVAL);
            let now = times();
            if has_changed && now == last {
                break;
            }
            has_changed |= now != last;
            last = now;
        }
    }
}
