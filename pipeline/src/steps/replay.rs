//! Runs a codelet, and checks its times against the trace.

use super::codelet::Assembled;
use super::findings::{self, Topic};
use crate::context::Context;
use crate::records::Trace;
use crate::system::machine::TSC_HZ;
use crate::system::shell;
use crate::wrapper::linking;
use anyhow::{Context as _, Result, bail, ensure};
use cere_console::log;
use cere_dumps_format::replay::{Report, ThreadCounts, WRONG_RESULT};
use cere_dumps_format::{Cycles, RegionId};
use cere_replay_protocol::watch::{Counted, Event};
use std::ffi::OsString;
use std::fs::File;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

pub const LOG_NAME: &str = "Replay";
/// A replay that is this many times faster or slower than the trace does other work.
const OTHER_WORK: f64 = 4.0;
/// That is worth a warning if the replay stands for this much of its region.
const NOTABLE_SHARE: f64 = 0.1;
/// A region that takes less in all is mostly first touches and probes, so its trace is no judge of a prediction.
const SETTLED_SECONDS: f64 = 0.05;

/// A codelet's options for replaying a parallel region with other numbers of threads.
pub fn thread_arguments(counts: Option<&ThreadCounts>, tolerance: Option<f64>) -> Vec<String> {
    let threads = counts.map(|counts| format!("--threads={counts}"));
    threads.into_iter().chain(tolerance.map(|tolerance| format!("--tolerance={tolerance}"))).collect()
}

/// A codelet that finds a wrong result still prints its report.
fn has_reported(status: ExitStatus) -> bool {
    status.success() || status.code() == Some(WRONG_RESULT.into())
}

/// Runs a codelet with its own `arguments`. A wrong result is a report, and no error.
pub fn run(codelet: &Path, arguments: &[String]) -> Result<Report> {
    let mut command = Command::new(codelet);
    let output = shell::finish(command.arg("--json").args(arguments).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    if !has_reported(output.status) {
        bail!("the replay failed ({}): {}", output.status, said.trim().trim_start_matches("error: "));
    }
    for line in said.lines() {
        log::warn(LOG_NAME, line.trim_start_matches("note: "));
    }
    serde_json::from_slice(&output.stdout).context("the codelet's answer is unreadable")
}

/// As [`run`], but also counts the processor's `events`, and calls the markers of a timing `library` if one is given.
pub fn run_with_tools(
    context: &Context,
    codelet: &Assembled,
    arguments: &[String],
    events: &[Event],
    library: &[OsString],
) -> Result<Counted> {
    if library.is_empty() && events.is_empty() {
        return Ok(Counted { report: run(&codelet.path, arguments)?, counters: Vec::new() });
    }
    let scratch = context.store().scratch()?;
    let mut command = Command::new(&codelet.path);
    // A timing library leaves its files where the application runs.
    command.current_dir(&context.project.run_folder).arg("--json").args(arguments);
    command.args(events.iter().map(|event| format!("--counters={}", event.name)));
    if !library.is_empty() {
        command.arg("--plugin-instr").arg(linking::shared(library, scratch.path())?);
    }
    let log = context.store().log("replay");
    let output = shell::finish(command.stdout(Stdio::piped()).stderr(File::create(&log)?))?;
    ensure!(has_reported(output.status), "the replay failed ({}). {}", output.status, shell::tail(&log));
    let _ = std::io::copy(&mut File::open(&log)?, &mut std::io::stderr());
    serde_json::from_slice(&output.stdout).context("the codelet's answer is unreadable")
}

/// Whether the replay had as many threads as the run that is configured.
pub fn is_as_configured(report: &Report) -> bool {
    report.parallel.as_ref().is_none_or(|parallel| parallel.threads == parallel.captured_threads)
}

/// Leaves the replay of all of a region's representatives for the report.
pub fn keep(context: &Context, region: RegionId, report: &Report) -> Result<()> {
    findings::keep(context, Topic::Replay, Some(region), report)
}

fn is_other_work(a: Cycles, b: Cycles) -> bool {
    a.max(b).float() > OTHER_WORK * a.min(b).float()
}

/// Returns the trace that `report` can be judged by. Once a region has matched, its replay needs no such judge.
fn comparable_trace(context: &Context, region: RegionId, report: &Report) -> Result<Option<Trace>> {
    if !report.verified || !is_as_configured(report) || findings::is_known_to_match(context, region)? {
        return Ok(None);
    }
    Ok(findings::kept_trace(context, region)?.map(|timed| timed.value))
}

/// Returns whether the prediction is so far from the region's traced time that the dumps must hold other work.
pub fn is_far_from_trace(context: &Context, region: RegionId, report: &Report) -> Result<bool> {
    let Some(trace) = comparable_trace(context, region, report)? else { return Ok(false) };
    let is_long = |predicted: Cycles| predicted.max(trace.total).float() > SETTLED_SECONDS * *TSC_HZ as f64;
    Ok(report.predicted_cycles.is_some_and(|predicted| is_other_work(predicted, trace.total) && is_long(predicted)))
}

/// Warns of each invocation that does other work than it did in the trace. That can happen to a verified dump, since
/// it is verified against the run that captured it.
pub fn warn_of_other_work(context: &Context, region: RegionId, report: &Report) -> Result<()> {
    let Some(trace) = comparable_trace(context, region, report)? else { return Ok(()) };
    for member in trace.clusters.iter().flat_map(|cluster| cluster.spare.into_iter().chain([cluster.representative])) {
        let Some(replayed) = report.invocations.iter().find(|one| one.invocation == member.invocation) else {
            continue;
        };
        let stands_for = replayed.weight * member.cycles.max(replayed.cycles).float();
        if is_other_work(member.cycles, replayed.cycles) && stands_for > NOTABLE_SHARE * trace.total.float() {
            log::warn(
                LOG_NAME,
                format_args!(
                    "invocation {} took {} cycles in the trace, and {} now: do not trust the prediction before \
                     `cere check-matching --region {}` does",
                    member.invocation, member.cycles, replayed.cycles, report.region
                ),
            );
        }
    }
    Ok(())
}
