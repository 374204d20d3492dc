//! Makes sure that an export overwrites nothing but an earlier codelet.

use crate::application::Application;
use crate::payloads;
use anyhow::{Result, ensure};
use cere_dumps_format::Problem;
use cere_dumps_format::codelet::Codelet;
use std::fs::File;
use std::io::Read;
use std::path::Path;

pub fn check_is_regular(output: &Path) -> Result<()> {
    let is_special = output.metadata().is_ok_and(|existing| !existing.is_file());
    ensure!(!is_special, "{} is no regular file: give -o the name of the file to write", output.display());
    Ok(())
}

pub fn check_not_owned(application: &Application, output: &Path) -> Result<()> {
    let name = output.display();
    ensure!(!application.owns(output)?, "{name} is one of the application's own files: give -o another name");
    Ok(())
}

/// A damaged codelet may be replaced too: one that still ends as a codelet does, or that was cut short.
pub fn check_is_replaceable(output: &Path) -> Result<()> {
    check_is_regular(output)?;
    let name = output.display();
    let Ok(file) = File::open(output) else {
        ensure!(output.symlink_metadata().is_err(), "cannot read {name}: remove it, or give -o another name");
        return Ok(());
    };
    let mut start = Vec::new();
    file.take(payloads::LOADER.len() as u64).read_to_end(&mut start)?;
    let lacks_trailer =
        || Codelet::open(output).is_err_and(|error| matches!(error.problem, Problem::Truncated | Problem::Io(_)));
    let is_codelet = payloads::LOADER.starts_with(&start) || !lacks_trailer();
    ensure!(is_codelet, "{name} exists, and is no codelet: remove it, or give -o another name");
    Ok(())
}
