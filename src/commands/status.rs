//! `status` and `clean`.

use anyhow::Result;
use cere_console::{log, table};
use cere_pipeline::config::Config;
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::steps::clean;
use cere_pipeline::steps::status::{self, RegionStatus, Shell, State};
use cere_pipeline::store::{Store, Usage};
use clap::Args;
use indicatif::HumanBytes;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Args)]
pub struct Clean {
    /// Also free this region's dumps; may be repeated
    #[arg(long)]
    region: Vec<String>,
    /// Free every result, those of `flag` and `tune` too. cere.json stays
    #[arg(long, conflicts_with = "region")]
    all: bool,
    /// List the files, and remove none
    #[arg(short = 'n', long)]
    dry_run: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    region: &'a RegionStatus,
    bytes: u64,
}

#[derive(Serialize)]
struct Overview<'a> {
    busy: bool,
    reason: Option<&'a str>,
    build: State,
    profile: State,
    choice: State,
    regions: Vec<Row<'a>>,
    bytes: u64,
    parts: BTreeMap<String, u64>,
    /// It is `None` while another command is at work.
    freeable_bytes: Option<u64>,
}

/// `flag --codelet` and a first `extract` that fails leave a `.cere` without a `cere.json`.
fn inspect() -> Result<Project> {
    let folder = working_folder()?;
    let is_bare = !Config::exists(&folder) && Store::read_only(&folder).root().is_dir();
    let config = if is_bare { Config::new(String::new(), String::new()) } else { Config::load(&folder)? };
    Project::inspect(folder, config)
}

pub fn status(json: bool) -> Result<()> {
    let project = inspect()?;
    let store = &project.store;
    let busy = store.is_locked();
    let status = status::status(&project, Shell::This)?;
    let usage = Usage::of(store);
    let mut regions: Vec<_> = status
        .regions
        .iter()
        .map(|region| Row { region, bytes: usage.owned_by(&region.files(store)).bytes() })
        .collect();
    regions.sort_by_key(|row| (Reverse(row.bytes), &row.region.name));
    let unneeded = clean::unneeded(store, &usage, &status::status(&project, Shell::Any)?);
    let overview = Overview {
        busy,
        reason: status.reason.as_deref(),
        build: status.build,
        profile: status.profile,
        choice: status.choice,
        regions,
        bytes: usage.bytes(),
        parts: usage.by_part(),
        freeable_bytes: (!busy).then(|| usage.freed_by(&unneeded)),
    };
    table::print_result(json, &overview, render)
}

fn render(overview: &Overview) -> String {
    let steps = [("build", overview.build), ("profile", overview.profile), ("choice of regions", overview.choice)];
    let mut paragraphs =
        vec![table::render(["step", "state"], steps.map(|(step, state)| [step.into(), state.name().into()]))];
    let row = |Row { region, bytes }: &Row| {
        let [trace, capture, matching] =
            [region.trace, region.capture, region.matching].map(|state| state.name().into());
        [trace, capture, matching, region.dumps.len().to_string(), HumanBytes(*bytes).to_string(), region.name.clone()]
    };
    if !overview.regions.is_empty() {
        let headings = ["trace", "capture", "matching", ">dumps", ">in use", "region"];
        paragraphs.push(table::render(headings, overview.regions.iter().map(row)));
    }
    paragraphs.push(closing_lines(overview).join("\n"));
    paragraphs.join("\n\n")
}

fn closing_lines(overview: &Overview) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(reason) = overview.reason {
        lines.push(format!("Results are stale: {reason}."));
    }
    if overview.bytes > 0 {
        let mut parts = Vec::from_iter(&overview.parts);
        parts.sort_by_key(|&(_, bytes)| Reverse(bytes));
        let largest: Vec<_> =
            parts.iter().take(4).map(|(part, bytes)| format!("{part} {}", HumanBytes(**bytes))).collect();
        lines.push(format!(".cere holds {}: {}.", HumanBytes(overview.bytes), largest.join(", ")));
    }
    lines.push(match overview.freeable_bytes {
        None => "Another cere command is at work.".into(),
        Some(0) if overview.bytes == 0 => "Nothing is done yet: start with `cere extract`.".into(),
        Some(0) => "`cere clean` frees nothing without --region or --all.".into(),
        Some(bytes) => format!("`cere clean` frees {}.", HumanBytes(bytes)),
    });
    lines
}

pub fn clean(arguments: &Clean, json: bool) -> Result<()> {
    let project = inspect()?;
    let store = &project.store;
    store.lock()?;
    if !arguments.dry_run {
        clean::put_back_inputs(store)?;
    }
    let usage = Usage::of(store);
    let removed = if arguments.all {
        usage.everything()
    } else {
        clean::unneeded(store, &usage, &clean::status_without_dumps(&project, &arguments.region)?)
    };
    if !arguments.dry_run {
        removed.remove()?;
    }

    let files: Vec<_> = removed.paths().map(|path| format!(".cere/{}", path.display())).collect();
    let freed = usage.freed_by(&removed);
    let left = usage.bytes() - freed;
    let result =
        serde_json::json!({ "dry_run": arguments.dry_run, "files": files, "freed_bytes": freed, "bytes": left });
    table::print_result(json, &result, |_| {
        let amount = format!("{} in {}", HumanBytes(freed), log::count(files.len(), "file"));
        if arguments.dry_run {
            let list: String = files.iter().map(|file| format!("{file}\n")).collect();
            format!("{list}That would free {amount}.")
        } else {
            format!("Freed {amount}; .cere holds {}.", HumanBytes(left))
        }
    })
}
