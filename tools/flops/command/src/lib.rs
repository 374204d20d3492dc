//! The command `cere flops`, which counts what the processor executes.
//!
//! It counts any `program`, or one `region` of the configured application, or it reads the files of Intel's emulator.
//! The counting itself is done by the crate in the folder `engine`.
#![forbid(unsafe_code)]

mod arguments;
mod document;
mod output;
mod program;
mod region;

pub use arguments::Arguments;
pub use region::{CountInIr, count_for_roofline};

use anyhow::{Result, ensure};
use cere_console::{log, table};
use cere_flops::{MARKER_SOURCES, sde};
use cere_pipeline::Options;
use cere_pipeline::system::files;
use document::Document;
use output::LOG_NAME;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

/// Runs the command. After counting a program it does not return, but ends this process as the program ended.
///
/// With `count_in_ir`, a region's flops in the compiler's IR are shown beside those on the machine.
pub fn run(arguments: &Arguments, options: Options, json: bool, count_in_ir: Option<CountInIr>) -> Result<ExitCode> {
    if let Some(folder) = &arguments.write_markers {
        write_markers(folder, json)?;
    } else if let Some(files) = &arguments.from_sde {
        read_sde_files(files, arguments.output.as_deref(), json)?;
    } else if let Some(name) = &arguments.region {
        region::count(name, arguments, options, json, count_in_ir)?;
    } else {
        program::count(arguments, json)?.imitate();
    }
    Ok(ExitCode::SUCCESS)
}

fn read_sde_files(files: &[PathBuf], output: Option<&Path>, json: bool) -> Result<()> {
    let (mix, mask) = match files {
        [] => (Path::new(sde::MIX_FILE), Some(Path::new(sde::MASK_FILE)).filter(|mask| mask.exists())),
        [mix] => (mix.as_path(), None),
        [mix, mask, ..] => (mix.as_path(), Some(mask.as_path())),
    };
    if let Some(output) = output.and_then(|output| output.canonicalize().ok()) {
        let is_output = |input: &Path| input.canonicalize().is_ok_and(|input| input == output);
        ensure!(
            !is_output(mix) && !mask.is_some_and(is_output),
            "--output would overwrite {}, which is an input",
            output.display()
        );
    }
    output::publish(&Document::of(sde::read(mix, mask)?), output, false, json)
}

fn write_markers(folder: &Path, json: bool) -> Result<()> {
    // All files are checked before any is written.
    for (name, text) in MARKER_SOURCES {
        let path = folder.join(name);
        let differs = std::fs::read(&path).is_ok_and(|existing| existing != text.as_bytes());
        ensure!(!differs, "{} exists and differs: move it, or name another folder", path.display());
    }
    let mut written = Vec::new();
    for (name, text) in MARKER_SOURCES {
        let path = folder.join(name);
        files::write_text(&path, text)?;
        written.push(path.to_string_lossy().into_owned());
    }
    log::info(LOG_NAME, format_args!("The markers are in {}", folder.display()));
    table::print_only_as_json(json, &serde_json::json!({ "files": written }))
}
