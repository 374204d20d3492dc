//! Reads the files of Intel's Software Development Emulator: `-mix`, with or without `-iform`, and
//! `-dyn_mask_profile`.

mod mask;
mod mix;
mod sum;

use crate::report::{Report, Thread};
use anyhow::{Context, Result, bail};
use std::io::{ErrorKind, Read};
use std::path::Path;

/// The names that SDE gives them.
pub const MIX_FILE: &str = "sde-mix-out.txt";
pub const MASK_FILE: &str = "sde-dyn-mask-profile.txt";

/// Without masked operations, no mask profile is needed. A name that ends in `.gz` is expanded.
pub fn read(mix: &Path, mask: Option<&Path>) -> Result<Report> {
    let tables = mix::parse(&text(mix)?).with_context(|| mix.display().to_string())?;
    let profiles =
        mask.map(|mask| mask::parse(&text(mask)?).with_context(|| mask.display().to_string())).transpose()?;
    report(&tables, &profiles.unwrap_or_default())
}

fn report(tables: &[mix::Table], profiles: &mask::Profiles) -> Result<Report> {
    if let Some(stray) = profiles.keys().find(|&&tid| tables.iter().all(|table| table.tid != tid)) {
        bail!("the mask profile has a thread {stray}, and the mix file has none: they are of different runs");
    }
    let thread = |table: &mix::Table| {
        let tally = sum::tally(table, profiles.get(&table.tid)).with_context(|| format!("TID {}", table.tid))?;
        Ok(Thread { tid: table.tid, os_tid: table.os_tid, pid: None, program: None, tally })
    };
    let mut report = Report::of(tables.iter().map(thread).collect::<Result<_>>()?);
    let has_avx512 = |table: &&mix::Table| table.rows.keys().any(|name| name.contains("AVX512"));
    for table in tables.iter().filter(has_avx512).filter(|table| !profiles.contains_key(&table.tid)) {
        report.warnings.push(format!(
            "TID {} ran AVX-512 and has no mask profile, so none of its work counts as masked",
            table.tid
        ));
    }
    Ok(report)
}

fn text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|mut file| match path.extension() {
        Some(extension) if extension == "gz" => flate2::read::MultiGzDecoder::new(file).read_to_end(&mut bytes),
        _ => file.read_to_end(&mut bytes),
    });
    match read {
        // The parser can say what a truncated file lacks.
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => bail!("cannot read {}: {error}", path.display()),
        _ => {
            Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
        }
    }
}

#[cfg(test)]
mod tests;
