//! `cere flops -- COMMAND`: counts any program, which may be one rank of an MPI job.

use crate::arguments::Arguments;
use crate::document::Document;
use crate::output::{self, LOG_NAME};
use anyhow::Result;
use cere_console::log;
use cere_flops::{End, Run, Sections};
use clap::error::ErrorKind;
use nix::sys::signal::Signal;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The variables in which Open MPI, PMIx, MPICH and Intel MPI, MVAPICH, and Cray's launcher give a process its rank.
const RANK_VARIABLES: [&str; 5] =
    ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PALS_RANKID"];

/// Runs the command, publishes its counts, and returns how it ended.
pub fn count(arguments: &Arguments, json: bool) -> Result<End> {
    let sections = sections(arguments);
    let rank = rank_from_environment();
    let output = output_path(arguments, rank, json);
    if let Some(path) = &output {
        output::check_writable(path)?;
    }

    let options =
        cere_flops::Options { sections, functions: json || arguments.breakdown, on_waiting: Some(say_we_are_waiting) };
    let Run { report, end } = cere_flops::count(&arguments.command, options)?;

    let mut document = Document { rank, ..Document::of(report) };
    match end {
        End::Exited(code) => document.exit_code = Some(code),
        End::Killed(signal) => {
            let name = Signal::try_from(signal).map_or(format!("signal {signal}"), |known| known.to_string());
            log::warn(LOG_NAME, format_args!("{name} ended the command. The counts are those up to then"));
            document.signal = Some(signal);
        }
    }
    output::publish(&document, output.as_deref(), arguments.breakdown, json)?;
    if let (Some(rank), Some(path)) = (rank, output) {
        log::info(LOG_NAME, format_args!("The counts of rank {rank} are in {}", path.display()));
    }
    Ok(end)
}

fn sections(arguments: &Arguments) -> Option<Sections> {
    let &Arguments { markers, start_marker, stop_marker, all_threads, .. } = arguments;
    if start_marker == stop_marker {
        clap::Error::raw(ErrorKind::ArgumentConflict, "--start-marker and --stop-marker must differ\n").exit();
    }
    markers.then_some(Sections { start: start_marker, stop: stop_marker, all_threads })
}

fn say_we_are_waiting(processes: usize) {
    log::info(
        LOG_NAME,
        format_args!("The command has ended. Waiting for its {processes} other processes; an interrupt kills them"),
    );
}

fn rank_from_environment() -> Option<u32> {
    let number = |name| std::env::var(name).ok()?.parse::<u32>().ok();
    if let Some(rank) = RANK_VARIABLES.into_iter().find_map(number) {
        return Some(rank);
    }
    // Slurm numbers a batch script and an interactive shell too, and those are no ranks.
    let is_one_of_several_tasks = number("SLURM_STEP_NUM_TASKS").is_some_and(|tasks| tasks > 1);
    if is_one_of_several_tasks { number("SLURM_PROCID") } else { None }
}

/// A rank writes to a file of its own, since the ranks share their standard output. A device or a pipe keeps its name.
fn output_path(arguments: &Arguments, rank: Option<u32>, json: bool) -> Option<PathBuf> {
    let Some(rank) = rank else { return arguments.output.clone() };
    let default = Path::new(if json { "cere-flops.json" } else { "cere-flops.txt" });
    let path = arguments.output.as_deref().unwrap_or(default);
    if output::is_device_or_pipe(path) {
        return Some(path.into());
    }
    let mut extension = OsString::from(rank.to_string());
    if let Some(own_extension) = path.extension() {
        extension.push(".");
        extension.push(own_extension);
    }
    Some(path.with_extension(extension))
}
