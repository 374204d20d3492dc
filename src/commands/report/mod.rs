//! `cere report`, which writes the HTML report, and the pictures that other commands leave.

pub mod pictures;

use anyhow::{Context, Result};
use cere_console::{log, table};
use cere_pipeline::Options;
use cere_pipeline::config::Config;
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::system::{files, overwrite};
use cere_report::page;
use clap::Args;
use std::path::PathBuf;

const LOG_NAME: &str = "Report";

#[derive(Args)]
pub struct Report {
    /// The folder with cere.json [default: the working folder]
    #[arg(short, long, value_name = "DIR")]
    path: Option<PathBuf>,
    /// Leave out the regions that take fewer cycles an invocation
    #[arg(long, value_name = "CYCLES", default_value_t = 0)]
    mincycles: u64,
    /// Where to write it [default: in that folder, under the folder's name with .html]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn report(arguments: Report, options: Options, json: bool) -> Result<()> {
    let folder = match arguments.path {
        Some(path) => path.canonicalize().with_context(|| format!("cannot enter {}", path.display()))?,
        None => working_folder()?,
    };
    let config = Config::load(&folder)?;
    let title = folder.file_name().map_or("report".into(), |name| name.to_string_lossy().into_owned());
    let output = arguments.output.unwrap_or_else(|| folder.join(format!("{title}.html")));
    // The default name is the application's own, which its manual may have too.
    overwrite::check_signature(&output, "give -o another name", page::SIGNATURE)?;

    let project = Project::open(folder, config)?;
    super::explain::keep_for_report(project.clone(), options.clone())?;
    let mut report = cere_report_gather::report(project, options)?;
    report.hide_shorter_than(arguments.mincycles);
    report.title = title;
    report.written = chrono::Local::now().format("%Y-%m-%d %H:%M").to_string();
    if let Some(change) = &report.outdated {
        log::warn(LOG_NAME, format_args!("{change} The report is marked as out of date"));
    }
    for note in &report.notes {
        log::info(LOG_NAME, note);
    }
    files::write_text(&output, &page::html(&report))?;

    let file = output.to_string_lossy();
    let result = serde_json::json!({ "file": file, "regions": report.regions.len(), "outdated": report.outdated });
    table::print_result(json, &result, |_| file.to_string())
}
