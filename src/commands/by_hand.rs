//! The hidden command by which the executable of a `CERE_MODE=dump` build has itself captured.

use anyhow::Result;
use cere_dumps_format::Invocation;
use cere_pipeline::steps::by_hand;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Process {
    region: String,
    #[arg(long, value_delimiter = ',')]
    invocation: Vec<Invocation>,
    executable: PathBuf,
    /// With the program's own name first.
    #[arg(last = true, required = true)]
    arguments: Vec<OsString>,
}

/// Exits as the process did, unless the capture has failed.
pub fn capture(process: Process) -> Result<ExitCode> {
    let invocations = process.invocation.into_iter().collect();
    let status = by_hand::capture(&process.region, &invocations, &process.executable, &process.arguments)?;
    let as_a_shell_reports = status.code().unwrap_or(128 + status.signal().unwrap_or(0));
    Ok(ExitCode::from(as_a_shell_reports as u8))
}
