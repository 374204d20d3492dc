//! `status` and `clean`.

use anyhow::Result;
use cere_pipeline::config::Config;
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::steps::status::{self, Region, Shell, State, Status};
use cere_pipeline::storage::Files;
use cere_pipeline::{lock, log, table, watch};
use clap::Args;
use indicatif::HumanBytes;
use serde::Serialize;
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
    region: &'a Region,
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
    /// `None` while another command is at work.
    freeable_bytes: Option<u64>,
}

/// `flag --codelet` and a first `extract` that fails leave a `.cere` without a `cere.json`.
fn inspect() -> Result<Project> {
    let folder = working_folder()?;
    let is_bare = !Config::exists(&folder) && folder.join(".cere").is_dir();
    let config = if is_bare { Config::new(String::new(), String::new()) } else { Config::load(&folder)? };
    Project::inspect(folder, config)
}

pub fn status(json: bool) -> Result<()> {
    let project = inspect()?;
    let (busy, status, files) =
        (lock::is_taken(&project.folder), status::of(&project, Shell::This)?, Files::of(&project));
    let sized = |region| Row { region, bytes: files.of_region(&project, region).bytes() };
    let mut regions: Vec<_> = status.regions.iter().map(sized).collect();
    regions.sort_by_key(|one| (std::cmp::Reverse(one.bytes), &one.region.name));
    let Status { build, profile, choice, .. } = status;
    let anywhere = status::of(&project, Shell::Any)?;
    let freeable_bytes = (!busy).then(|| files.freed_by(&files.unneeded(&project, &anywhere)));
    let (reason, bytes, parts) = (status.reason.as_deref(), files.bytes(), files.by_part());
    let overview = Overview { busy, reason, build, profile, choice, regions, bytes, parts, freeable_bytes };
    table::print_result(json, &overview, render)
}

fn render(all: &Overview) -> String {
    let steps = [("build", all.build), ("profile", all.profile), ("choice of regions", all.choice)];
    let mut paragraphs =
        vec![table::render(["step", "state"], steps.map(|(step, state)| [step.into(), state.name().into()]))];
    let row = |Row { region, bytes }: &Row| {
        let [trace, capture, matching] =
            [region.trace, region.capture, region.matching].map(|state| state.name().into());
        [trace, capture, matching, region.dumps.len().to_string(), HumanBytes(*bytes).to_string(), region.name.clone()]
    };
    if !all.regions.is_empty() {
        paragraphs.push(table::render(
            ["trace", "capture", "matching", ">dumps", ">in use", "region"],
            all.regions.iter().map(row),
        ));
    }
    let mut parts: Vec<_> = all.parts.iter().collect();
    parts.sort_by_key(|part| std::cmp::Reverse(part.1));
    let largest: Vec<_> = parts.iter().take(4).map(|(part, bytes)| format!("{part} {}", HumanBytes(**bytes))).collect();
    let mut lines = Vec::from_iter(all.reason.map(|reason| format!("Results are stale: {reason}.")));
    lines.extend((all.bytes > 0).then(|| format!(".cere holds {}: {}.", HumanBytes(all.bytes), largest.join(", "))));
    lines.push(match all.freeable_bytes {
        None => "Another cere command is at work.".into(),
        Some(0) if all.bytes == 0 => "Nothing is done yet: start with `cere extract`.".into(),
        Some(0) => "`cere clean` frees nothing without --region or --all.".into(),
        Some(bytes) => format!("`cere clean` frees {}.", HumanBytes(bytes)),
    });
    paragraphs.push(lines.join("\n"));
    paragraphs.join("\n\n")
}

pub fn clean(options: &Clean, json: bool) -> Result<()> {
    let project = inspect()?;
    lock::take(&project.folder)?;
    if !options.dry_run {
        watch::keeper::recover(&project.folder)?;
    }
    let files = Files::of(&project);
    let doomed = if options.all { files.everything() } else { files.unneeded(&project, &wanted(&project, options)?) };
    if !options.dry_run {
        doomed.remove(&project)?;
    }
    let listed: Vec<_> = doomed.0.keys().map(|path| format!(".cere/{}", path.display())).collect();
    let freed = files.freed_by(&doomed);
    let left = files.bytes() - freed;
    let result =
        serde_json::json!({ "dry_run": options.dry_run, "files": listed, "freed_bytes": freed, "bytes": left });
    table::print_result(json, &result, |_| {
        let amount = format!("{} in {}", HumanBytes(freed), log::count(listed.len(), "file"));
        match options.dry_run {
            true => {
                listed.iter().map(|file| format!("{file}\n")).collect::<String>()
                    + &format!("That would free {amount}.")
            }
            false => format!("Freed {amount}; .cere holds {}.", HumanBytes(left)),
        }
    })
}

/// The status, as if the named regions had never been captured.
fn wanted(project: &Project, options: &Clean) -> Result<Status> {
    let mut status = status::of(project, Shell::Any)?;
    status.reason.iter().for_each(|reason| log::info("Clean", format_args!("Results are stale: {reason}")));
    let with_results = status.regions.iter().map(|region| region.id).collect();
    for text in &options.region {
        let id = status.catalogue.find(text, &with_results)?;
        for region in status.regions.iter_mut().filter(|region| region.id == id) {
            (region.capture, region.matching) = (State::Missing, State::Missing);
            (region.dumps, region.dump_files) = Default::default();
        }
    }
    Ok(status)
}
