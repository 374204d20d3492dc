//! Writes the counts to the standard output, or to the file of `--output`.

use crate::document::Document;
use anyhow::{Context, Result, ensure};
use cere_console::{log, table};
use cere_pipeline::system::{files, overwrite};
use std::path::Path;

/// The name under which `cere flops` logs.
pub const LOG_NAME: &str = "Flops";
/// Our text and our JSON start like this. We replace no file that starts otherwise.
const OUR_OPENINGS: [&str; 2] = ["Version: 1.1\n", "{\"threads\":["];

/// Call this before counting, so that a long run does not end in a file that cannot be written.
pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(!path.is_dir(), "--output names the folder {}: name a file", path.display());
    if path.is_file() && !path.starts_with("/dev") && !path.starts_with("/proc") {
        overwrite::check_opening(path, "give --output another name", &OUR_OPENINGS)?;
    }
    if !is_stream(path) {
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        std::fs::create_dir_all(folder)
            .and_then(|()| tempfile::tempfile_in(folder))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

/// Logs the document's warnings, and writes it.
pub fn publish(document: &Document, output: Option<&Path>, with_breakdown: bool, json: bool) -> Result<()> {
    for warning in &document.report.warnings {
        log::warn(LOG_NAME, warning);
    }
    let text = if json { serde_json::to_string(document)? } else { document.text(with_breakdown) };
    match output {
        // The program's last line may be unfinished, and the JSON must have a line of its own.
        None if json && document.is_of_program() => table::print(format_args!("\n{text}")),
        None => table::print(text),
        Some(path) if is_stream(path) => {
            std::fs::write(path, text + "\n").with_context(|| format!("cannot write {}", path.display()))
        }
        Some(path) => files::write_text(path, &(text + "\n")),
    }
}

/// A device, a pipe or a link such as `/dev/stderr` must be written to, and not replaced.
fn is_stream(path: &Path) -> bool {
    path.is_symlink() || is_device_or_pipe(path)
}

pub fn is_device_or_pipe(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}
