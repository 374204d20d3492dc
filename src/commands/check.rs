//! `cere check`, which compares a region's machine code in the application with the code that its replay runs.

use crate::arguments::{Limit, percent};
use anyhow::{Context, Result, ensure};
use cere_console::{exit, log, table};
use cere_pipeline::Options;
use cere_pipeline::options::DEFAULT_MAX_ERROR;
use cere_pipeline::project::Project;
use cere_pipeline::steps::check::{self, Side};
use cere_pipeline::store::Folder;
use cere_pipeline::system::files;
use serde::Serialize;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

const LOG_NAME: &str = "ASM checker";

#[derive(clap::Args)]
pub struct Check {
    #[arg(long)]
    region: String,
    /// The largest share of the instructions, in percent, that may differ
    #[arg(long, alias = "max_error", value_name = "PERCENT", default_value_t = DEFAULT_MAX_ERROR, value_parser = percent)]
    max_error: f64,
    /// Accepted; the code is read from the executable, and not from an object file
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// Show the two listings side by side
    #[arg(long)]
    diff_asm: bool,
    /// Exit with 3 when the code does not match
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    limit: Limit,
}

/// What the command prints.
#[derive(Serialize)]
struct Outcome {
    region: String,
    matching: bool,
    error: f64,
    copies: usize,
    original: Side,
    replay: Side,
    /// The listings of `original` and `replay`.
    files: [PathBuf; 2],
}

pub fn check(arguments: &Check, options: Options, json: bool) -> Result<ExitCode> {
    let options = arguments.limit.added_to(options);
    let project = Project::open_configured()?;
    project.config.ensure_build()?;
    let (context, mut application, region, traces) = cere_pipeline::open_traced(project, options, &arguments.region)?;
    context.ensure_has_ir(region)?;
    let comparison = check::compare_code(&context, &mut application, region, &traces)?;

    let name = context.name(region);
    let folder = context.project.store.folder(Folder::Check);
    let original_file = folder.join(format!("{name}.original.s"));
    let replay_file = folder.join(format!("{name}.replay.s"));
    files::write_text(&original_file, &comparison.original.listing)?;
    files::write_text(&replay_file, &comparison.replay.listing)?;

    let outcome = Outcome {
        region: name.to_owned(),
        matching: comparison.error <= arguments.max_error,
        error: comparison.error,
        copies: comparison.copies,
        original: comparison.original,
        replay: comparison.replay,
        files: [original_file, replay_file],
    };
    log_as_cere_does(&outcome);
    let difference = if arguments.diff_asm && !json { side_by_side(&outcome.files)? } else { String::new() };
    table::print_result(json, &outcome, |outcome| difference + &render(outcome))?;
    Ok(if arguments.strict && !outcome.matching { ExitCode::from(exit::FINDING) } else { ExitCode::SUCCESS })
}

fn log_as_cere_does(outcome: &Outcome) {
    let verdict = if outcome.matching { "matching" } else { "not matching" };
    log::info(
        LOG_NAME,
        format_args!(
            "Assembly {verdict}: Original lines = {} && replay lines = {} (error = {:?})",
            outcome.original.instructions, outcome.replay.instructions, outcome.error
        ),
    );
}

fn side_by_side(files: &[PathBuf; 2]) -> Result<String> {
    let output = Command::new("diff").args(["-y", "-t", "-W", "110"]).args(files).output();
    let output = output.context("cannot run diff: install diffutils, or leave out --diff-asm")?;
    // `diff` exits with 1 when the files differ.
    ensure!(matches!(output.status.code(), Some(0 | 1)), "diff failed: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into_owned() + "\n")
}

fn render(outcome: &Outcome) -> String {
    let Outcome { matching, error, copies, original, replay, .. } = outcome;
    let kinds: BTreeSet<_> = original.mix.keys().chain(replay.mix.keys()).collect();
    let mut rows = Vec::new();
    for kind in kinds {
        rows.push([kind.clone(), original.count(kind).to_string(), replay.count(kind).to_string()]);
    }
    rows.push(["all".into(), original.instructions.to_string(), replay.instructions.to_string()]);

    let mut text = table::render(["instructions", ">original", ">replay"], rows);
    let verdict = if *matching { "Matching" } else { "NOT matching" };
    text += &format!("\n\n{verdict}: {error:.1}% differ.");
    if *copies > 1 {
        let function = cere_symbols::short_name(&original.function);
        text += &format!(" Of the plain build's {copies} copies, this one in {function} differs most.");
    }
    text
}
