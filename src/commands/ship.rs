//! `ship`: its arguments, and what it prints.

use anyhow::Result;
use cere_console::exit::{FINDING, WRONG_RESULT};
use cere_console::{log, table};
use cere_pipeline::Options;
use cere_tune::ship::{self, Outcome};
use clap::{Args, ValueHint};
use std::path::PathBuf;
use std::process::ExitCode;

const LOG_NAME: &str = "Ship";

#[derive(Args)]
pub struct Ship {
    /// The folder for the Make fragment, the CMake file, the profile and the patch
    #[arg(short, long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    output: PathBuf,
}

pub fn ship(arguments: &Ship, options: Options, json: bool) -> Result<ExitCode> {
    let (_, mut application) = cere_pipeline::open_configured(Options { any_processor: true, ..options })?;
    let outcome = ship::ship(&mut application, &arguments.output)?;
    table::print_result(json, &outcome, render)?;
    if let Some(reason) = &outcome.files_unused {
        log::warn(
            LOG_NAME,
            format_args!("{reason}, so only their flags were checked. tuning.md says how to add those to your build"),
        );
    }
    let Some(lost) = outcome.lost_duel() else { return Ok(ExitCode::SUCCESS) };
    let fault = if lost.reason.is_some() { "has other results" } else { "is slower" };
    log::error(
        LOG_NAME,
        format_args!("the build from the files {fault}, so they are not written. Run `cere tune --force`"),
    );
    Ok(ExitCode::from(if lost.reason.is_some() { WRONG_RESULT } else { FINDING }))
}

fn render(outcome: &Outcome) -> String {
    let mut lines = Vec::new();
    match &outcome.measured {
        Some(duel) => {
            lines.push(format!("Speed-up of the shipped build: {duel}\n`tune` measured {:.3}", outcome.tuned_speedup))
        }
        None => lines.push("Nothing was confirmed to beat the build's own flags, so the files add none.".into()),
    }
    lines.extend(outcome.check.iter().map(|duel| format!("Speed-up under --check-cmd: {duel}")));
    lines.extend(outcome.files.iter().map(|path| format!("Wrote {}", path.display())));
    lines.join("\n")
}
