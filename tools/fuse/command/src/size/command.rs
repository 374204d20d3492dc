//! The entry of `cere size`.

use super::arguments::Arguments;
use super::build::{self, LOG_NAME};
use super::report::Report;
use super::{output, tables};
use anyhow::{Context, Result};
use cere_console::{log, table};
use cere_fuse::Technique;
use cere_pipeline::config::Config;
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::store::Folder;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub fn run(arguments: &Arguments, json: bool) -> Result<()> {
    let project = open_project(arguments)?;
    let folder = arguments.output.clone().unwrap_or_else(|| project.store.folder(Folder::Size));
    std::fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    // The builds may take long, so a file that is in the way is reported before them.
    output::check_folder(&folder)?;

    let techniques: BTreeSet<_> = arguments.technique.iter().copied().chain([Technique::None]).collect();
    let mut builds = BTreeMap::new();
    for technique in techniques {
        builds.insert(technique, build::build(arguments, &project, technique)?);
    }
    let mut report = Report::of(&builds)?;
    output::write(&mut report, &folder, arguments.graphs)?;
    let shown = folder.strip_prefix(std::env::current_dir()?).unwrap_or(&folder);
    log::info(LOG_NAME, format_args!("The tables and plots are in {}", Path::new(".").join(shown).display()));
    table::print_result(json, &report, tables::render)
}

/// Files that are named on the command line need no configuration.
fn open_project(arguments: &Arguments) -> Result<Project> {
    let folder = working_folder()?;
    let config =
        if arguments.files.is_empty() { Config::load(&folder)? } else { Config::new(String::new(), String::new()) };
    Project::open(folder, config)
}
