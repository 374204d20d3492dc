//! `cere report`, and the pictures that `profile` and `selectinv` leave.

mod gather;
pub mod keep;
pub mod pictures;
mod source;

use anyhow::{Context, Result};
use cere_pipeline::config::Config;
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::{files, log, overwrite, table};
use cere_report::page;
use clap::Args;
use std::path::PathBuf;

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

pub fn report(Report { path, mincycles, output }: Report, json: bool) -> Result<()> {
    let folder = match path {
        Some(path) => path.canonicalize().with_context(|| format!("cannot enter {}", path.display()))?,
        None => working_folder()?,
    };
    let title = folder.file_name().map_or("report".into(), |name| name.to_string_lossy().into_owned());
    let (config, output) = (Config::load(&folder)?, output.unwrap_or_else(|| folder.join(format!("{title}.html"))));
    // The default name is the application's own, which its manual may have too.
    overwrite::check_signature(&output, "give -o another name", page::SIGNATURE)?;

    let mut report = gather::report(Project::open(folder, config)?)?;
    report.hide_shorter_than(mincycles);
    (report.title, report.written) = (title, chrono::Local::now().format("%Y-%m-%d %H:%M").to_string());
    report
        .outdated
        .iter()
        .for_each(|change| log::warn("Report", format_args!("{change} The report is marked as out of date")));
    report.notes.iter().for_each(|note| log::info("Report", note));
    files::write_text(&output, &page::html(&report))?;

    let (file, regions) = (output.to_string_lossy(), report.regions.len());
    let result = serde_json::json!({ "file": file, "regions": regions, "outdated": report.outdated });
    table::print_result(json, &result, |_| file.to_string())
}
