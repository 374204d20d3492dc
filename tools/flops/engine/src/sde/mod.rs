//! Takes counts from the files of Intel's Software Development Emulator, SDE, for a processor that is not at hand.
//!
//! SDE's `-mix` option writes a table of executed instructions for each thread, and `-iform` adds their operands'
//! kinds to the names. `-dyn_mask_profile` writes a second file, with the active lanes of AVX-512 instructions.
//! `mix` and `mask` parse the two files, and `sum` turns one thread's part of both into counts.

mod mask;
mod mix;
mod sum;

use crate::report::{Report, Thread};
use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;

/// The name that SDE gives its mix file.
pub const MIX_FILE: &str = "sde-mix-out.txt";
/// The name that SDE gives its mask profile.
pub const MASK_FILE: &str = "sde-dyn-mask-profile.txt";

/// Reads a mix file, and the mask profile that a run with masked operations needs. A name that ends in `.gz` is expanded.
pub fn read(mix: &Path, mask: Option<&Path>) -> Result<Report> {
    let tables = mix::parse(&read_text(mix)?).with_context(|| mix.display().to_string())?;
    let profiles = match mask {
        Some(mask) => mask::parse(&read_text(mask)?).with_context(|| mask.display().to_string())?,
        None => mask::Profiles::new(),
    };
    report(&tables, &profiles)
}

fn report(tables: &[mix::Table], profiles: &mask::Profiles) -> Result<Report> {
    if let Some(stray) = profiles.keys().find(|&&tid| tables.iter().all(|table| table.tid != tid)) {
        bail!("the mask profile has a thread {stray}, and the mix file has none: they are of different runs");
    }
    let mut threads = Vec::new();
    let mut warnings = Vec::new();
    for table in tables {
        let tid = table.tid;
        let profile = profiles.get(&tid);
        let tally = sum::tally(table, profile).with_context(|| format!("TID {tid}"))?;
        threads.push(Thread { tid, os_tid: table.os_tid, pid: None, program: None, tally });
        if profile.is_none() && table.rows.keys().any(|name| name.contains("AVX512")) {
            warnings
                .push(format!("TID {tid} ran AVX-512 and has no mask profile, so none of its work counts as masked"));
        }
    }
    Ok(Report { warnings, ..Report::of(threads) })
}

/// Returns the file's text with Unix line ends, and without a byte order mark.
fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let outcome = File::open(path).and_then(|mut file| match path.extension() {
        Some(extension) if extension == "gz" => MultiGzDecoder::new(file).read_to_end(&mut bytes),
        _ => file.read_to_end(&mut bytes),
    });
    // A truncated archive goes on to the parser, which can say what it lacks.
    if let Err(error) = outcome
        && error.kind() != ErrorKind::UnexpectedEof
    {
        bail!("cannot read {}: {error}", path.display());
    }
    Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

#[cfg(test)]
mod tests;
