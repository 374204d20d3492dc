//! `bfmerge`, `bf2cgrind` and `bf2hpctk`: finds their input and writes their output.

use crate::arguments::{Callgrind, Converter, CountedRun, HpcToolkit, Merge};
use anyhow::{Context, Result, ensure};
use cere_console::table;
use cere_count::numbers::Style;
use cere_count_converters::profile::Profile;
use cere_count_converters::reports::{self, Report};
use cere_count_converters::{callgrind, hpctoolkit, merge};
use cere_pipeline::system::overwrite;
use serde_json::json;
use std::io::Read;
use std::path::{Path, PathBuf};

const STANDARD_INPUT: &str = "-";

pub fn run(converter: &Converter, json: bool) -> Result<()> {
    match converter {
        Converter::Bfmerge(arguments) => merge_reports(arguments, json),
        Converter::Bf2cgrind(arguments) => convert_for_callgrind(arguments, json),
        Converter::Bf2hpctk(arguments) => convert_for_hpctoolkit(arguments, json),
    }
}

fn merge_reports(arguments: &Merge, json: bool) -> Result<()> {
    let reports = if arguments.files.is_empty() { read_all(&[STANDARD_INPUT])? } else { read_all(&arguments.files)? };
    let merged = merge::merge(&reports, arguments.parse.as_ref())?;
    table::print_result(json, &merged, |merged| merged.text(&Style::of_user()))
}

fn convert_for_callgrind(arguments: &Callgrind, json: bool) -> Result<()> {
    let profile = read_profile(&arguments.run)?;
    let text = callgrind::write(&profile, &arguments.run.executable.to_string_lossy(), &arguments.exclude)?;
    table::print_result(json, &json!({ "profile": text }), |_| text.trim_end().into())
}

fn convert_for_hpctoolkit(arguments: &HpcToolkit, json: bool) -> Result<()> {
    let program = arguments.run.executable.file_name().unwrap_or_default().to_string_lossy();
    let folder = write_for_hpctoolkit(&read_profile(&arguments.run)?, &program, arguments.output.as_deref())?;
    table::print_only_as_json(json, &json!({ "folder": folder.to_string_lossy() }))
}

/// Returns the database's folder, which is named after the `program` unless it is given.
pub fn write_for_hpctoolkit(profile: &Profile, program: &str, folder: Option<&Path>) -> Result<PathBuf> {
    let folder = folder.map_or_else(|| format!("hpctoolkit-{program}-database").into(), Path::to_owned);
    // We replace only a database of our own. Those of HPCToolkit have a document type after the first line.
    let signature = "?>\n<HPCToolkitExperiment version=\"2.0\">\n<Header";
    overwrite::check_signature(&folder.join("experiment.xml"), "give -o another folder", signature)?;
    hpctoolkit::write(profile, program, &folder)?;
    eprintln!("Wrote {}", folder.display());
    Ok(folder)
}

fn read_profile(run: &CountedRun) -> Result<Profile> {
    Profile::of(&run.executable, &read_all(&[&run.printed])?)
}

/// Reads the reports in files and folders. Each of the `paths` must hold one, but a file inside a folder need not.
fn read_all(paths: &[impl AsRef<Path>]) -> Result<Vec<Report>> {
    let mut all = Vec::new();
    for path in paths {
        let path = path.as_ref();
        let found = if path.is_dir() { read_folder(path)? } else { read_file(path)? };
        ensure!(
            !found.is_empty(),
            "{} holds no BYFL_ lines: give the output of a program that counts, as UTF-8",
            path.display()
        );
        all.extend(found);
    }
    reports::check_whole(&all)?;
    Ok(all)
}

fn read_folder(folder: &Path) -> Result<Vec<Report>> {
    let pattern = format!("{}/**/*", glob::Pattern::escape(&folder.to_string_lossy()));
    let mut found = Vec::new();
    for entry in glob::glob(&pattern)? {
        let path = entry?;
        if path.is_file() {
            found.extend(read_file(&path)?);
        }
    }
    Ok(found)
}

fn read_file(path: &Path) -> Result<Vec<Report>> {
    let bytes = if path.as_os_str() == STANDARD_INPUT {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes).map(|_| bytes)
    } else {
        std::fs::read(path)
    };
    let bytes = bytes.with_context(|| format!("cannot read {}", path.display()))?;
    reports::find(&path.to_string_lossy(), &bytes)
}
