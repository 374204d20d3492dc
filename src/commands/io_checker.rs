//! `io-checker`.

use super::{find_region, listed_regions, open, traced};
use crate::cli::{Limit, RegionList};
use anyhow::Result;
use cere_dumps_format::Invocation;
use cere_pipeline::steps::capture::Again;
use cere_pipeline::steps::findings::Topic;
use cere_pipeline::steps::io::Finding;
use cere_pipeline::{files, table};
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct IoChecker {
    #[command(flatten)]
    regions: RegionList,
    /// Examine this invocation alone [default: the first, the representatives, and a sample of the others]
    #[arg(long, value_name = "N")]
    invocation: Option<Invocation>,
    /// Exit with 3 unless every region is free of input and output
    #[arg(long)]
    strict: bool,
    /// Capture again what already has a dump
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    limit: Limit,
}

pub fn io_checker(options: &IoChecker, json: bool) -> Result<ExitCode> {
    let mut steps = open(false)?;
    steps.any_processor = true;
    let regions = listed_regions(&steps, &options.regions)?;
    let (traces, again) =
        (traced(&mut steps, &regions, false)?, if options.force { Again::All } else { Again::Missing });
    let mut findings = steps.find_io(&traces, options.invocation, again, options.limit.max_dump_bytes)?;
    findings.sort_by(|a, b| a.name.cmp(&b.name));

    let path = steps.project.path("replays/invalid_regions");
    let mut lines: Vec<_> =
        files::read_text(&path).unwrap_or_default().lines().map(|line| format!("{line}\n")).collect();
    for Finding { name, reason, .. } in findings.iter().filter(|one| one.io == Some(true)) {
        steps.keep(Topic::Io, Some(find_region(&steps, name)?), reason)?;
        lines.retain(|line| line.split(' ').next() != Some(name));
        lines.push(format!("{name} IO not replayable\n"));
    }
    files::write_text(&path, &lines.concat())?;

    table::print_result(json, &serde_json::json!({ "regions": findings }), |_| {
        let row = |one: &Finding| {
            let answer = one.io.map_or("unknown", |io| if io { "yes" } else { "none seen" });
            [answer.into(), one.name.clone(), one.reason.clone().unwrap_or_default()]
        };
        table::render(["I/O", "region", ""], findings.iter().map(row))
    })?;
    let is_finding = options.strict && findings.iter().any(|one| one.io != Some(false));
    Ok(if is_finding { ExitCode::from(super::extract::FINDING) } else { ExitCode::SUCCESS })
}
