//! `replay` and `export`.

use super::{find_region, open, print_only_as_json, traced};
use crate::cli::{Limit, Replay};
use crate::log::{self, Progress};
use crate::steps::Steps;
use crate::steps::capture::{Again, Request};
use crate::steps::replay::{self, Assembled, Representative};
use crate::table;
use anyhow::{Result, anyhow, bail, ensure};
use cere_cluster::invocations::Member;
use cere_dumps_format::Invocation;
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::replay::{Report, WRONG_RESULT};
use serde_json::json;
use std::path::Path;
use std::process::ExitCode;

const MODULE: &str = "Replay";

/// The codelet of a region's representatives, or of one invocation, capturing what is missing.
fn codelet(region: &str, only: Option<Invocation>, limit: &Limit) -> Result<(Steps, String, Assembled)> {
    let mut steps = open(false)?;
    steps.any_processor = true;
    let region = find_region(&steps, region)?;
    let (name, traces) = (steps.catalogue[region].name.clone(), traced(&mut steps, &[region].into(), false)?);
    let trace = &traces[&region];
    let requests: Vec<_> = match only {
        Some(invocation) => vec![Request { region, invocation, spare: None }],
        None => Request::representatives(region, trace).collect(),
    };
    let captures = &steps.capture(&requests, &traces, Again::Missing, limit.max_dump_bytes)?[&region];
    let mut representatives = match only {
        None => Representative::all(region, trace, captures),
        Some(invocation) => {
            let member = Member { invocation, cycles: steps.times(region, trace)?[invocation.index()] };
            let represented =
                trace.clusters.iter().find(|one| one.representative == member || one.spare == Some(member));
            captures
                .outcome(&requests[0])
                .map(|_| vec![Representative::new(member, represented.map_or(1.0, |one| one.weight(member)))])
        }
    }
    .map_err(|failure| anyhow!("{name} has no verified codelet: {failure}"))?;
    if let Some(reason) = steps.occasional_io(region)?.filter(|_| only.is_none()) {
        bail!("{name} has no verified codelet: {reason}");
    }
    let assembled = steps.assemble(region, &mut representatives, steps.matched_state(region)?)?;
    Ok((steps, name, assembled))
}

fn install(codelet: &Assembled, destination: &Path) -> Result<()> {
    Ok(write_atomically(destination, 0o700, |file| {
        std::io::copy(&mut std::fs::File::open(&codelet.path)?, file).map(drop)
    })?)
}

fn exit_code(report: &Report) -> ExitCode {
    report
        .reason
        .iter()
        .for_each(|reason| log::error(MODULE, format_args!("{} is not verified: {reason}", report.region)));
    if report.verified { ExitCode::SUCCESS } else { ExitCode::from(WRONG_RESULT) }
}

pub fn replay(options: &Replay, json: bool) -> Result<ExitCode> {
    let (steps, name, codelet) = codelet(&options.region, options.invocation, &options.limit)?;
    if options.norun {
        let path = steps.project.path(format!("replays/{name}.codelet"));
        install(&codelet, &path)?;
        table::print_result(json, &json!({ "region": name, "file": path.to_string_lossy() }), |_| {
            path.display().to_string()
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let repetitions = if options.noinstrumentation { Some(1) } else { options.invitro_callcount };
    let mut arguments = vec![format!("--warmup={}", options.state.warmup.name())];
    arguments.extend(repetitions.map(|count| format!("--repetitions={count}")));
    let progress = Progress::start(MODULE, format_args!("Replaying {name}"));
    let report = replay::run(&codelet.path, &arguments)?;
    drop(progress);

    if options.noinstrumentation {
        let said = if report.verified { "verified" } else { "NOT verified" };
        table::print_result(json, &json!({ "region": name, "verified": report.verified }), |_| said.into())?;
        return Ok(exit_code(&report));
    }
    steps.write_replay_files(&report, options.invocation.is_none())?;
    if let Some(predicted) = report.predicted_cycles {
        log::info(MODULE, format_args!("Predicted cycles for region: {name}"));
        for one in &report.invocations {
            log::info(
                MODULE,
                format_args!(
                    "Invocation {}: In vitro cycles = {:?} (part = {:?})",
                    one.invocation,
                    one.cycles.float(),
                    one.weight
                ),
            );
        }
        log::info(MODULE, format_args!("Overall predicted cycles = {:?}", predicted.float()));
    }
    table::print_result(json, &report, Report::to_string)?;
    Ok(exit_code(&report))
}

pub fn export(region: &str, output: &Path, limit: &Limit, json: bool) -> Result<ExitCode> {
    let is_special = output.metadata().is_ok_and(|existing| !existing.is_file());
    ensure!(!is_special, "{} is no regular file: give -o the name of the file to write", output.display());
    let (steps, name, codelet) = codelet(region, None, limit)?;
    ensure!(
        !steps.belongs_to_application(output)?,
        "{} is one of the application's own files: give -o another name",
        output.display()
    );
    let report = replay::run(&codelet.path, &["--repetitions=1".into(), "--warmup=WORKLOAD".into()])?;
    if report.verified {
        install(&codelet, output)?;
        let bytes = output.metadata()?.len();
        log::info(
            "Export",
            format_args!(
                "Wrote {name} to {} ({bytes} bytes). It holds the program's memory, secrets included",
                output.display()
            ),
        );
        print_only_as_json(json, &json!({ "region": name, "file": output.to_string_lossy(), "bytes": bytes }))?;
    }
    Ok(exit_code(&report))
}
