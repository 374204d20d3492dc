//! Recognises the files that `ship` has written.

use anyhow::{Result, bail};
use cere_pipeline::Application;
use std::path::Path;

/// Each text that we ship starts with this, by which a later command knows that it may replace it.
pub const SIGNATURE: &str = "Written by cere ship.";

/// New files replace the shipped ones. A gain over a build that has those would not be the new files' own, and theirs would be lost.
pub fn ensure_build_reads_no_shipped_file(application: &Application) -> Result<()> {
    let is_for_build = |path: &&Path| path.extension().is_some_and(|ending| ending == "mk" || ending == "cmake");
    let first_line = format!("# {SIGNATURE}");
    for path in application.build_inputs().filter(is_for_build) {
        if std::fs::read(path).is_ok_and(|text| text.starts_with(first_line.as_bytes())) {
            bail!(
                "the build already reads {}, which `cere ship` has written: give a --build-cmd that builds without it",
                path.display()
            );
        }
    }
    Ok(())
}
