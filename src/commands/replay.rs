//! `replay` and `export`.

use super::{find_region, open, open_traced, print_only_as_json, traced};
use crate::cli::{Export, Limit, Replay};
use anyhow::{Context, Result, ensure};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::extras::{Extras, StandIn};
use cere_dumps_format::replay::{Report, WRONG_RESULT};
use cere_dumps_format::watch::{Counted, Event, USUAL_EVENTS};
use cere_dumps_format::{Invocation, Problem};
use cere_pipeline::log::{self, Progress};
use cere_pipeline::machine::TSC_HZ;
use cere_pipeline::steps::capture::Again;
use cere_pipeline::steps::findings::Topic;
use cere_pipeline::steps::replay::variables::{self, Held};
use cere_pipeline::steps::replay::{self, Assembled};
use cere_pipeline::steps::{Steps, objects};
use cere_pipeline::tuning::compile::Compiler;
use cere_pipeline::tuning::subject::Subject;
use cere_pipeline::wrapper::linking;
use cere_pipeline::{files, payloads, shell, table};
use cere_report::model::Verdict;
use serde_json::json;
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

const MODULE: &str = "Replay";
/// A replay that is this many times faster or slower than the trace gets a warning, if it stands for this much of the region.
const OTHER_WORK: f64 = 4.0;
const NOTABLE_SHARE: f64 = 0.1;
/// A region that takes less in all is mostly first touches and probes, so its trace is no judge of a prediction.
const SETTLED_SECONDS: f64 = 0.05;

#[derive(clap::Args)]
pub struct Tools {
    /// Also make each call between a library's markers. Give what the linker needs, such as `-L. -ltimer`
    #[arg(long, value_name = "LIBRARY", allow_hyphen_values = true, default_value = linking::BUILT_IN_TIMER)]
    plugin_instr: String,
    /// Also count the processor's events in one call, by perf's names [default: the usual ones]
    #[arg(long, value_name = "EVENT,…", num_args = 0..=1, value_delimiter = ',', default_missing_value = USUAL_EVENTS)]
    #[arg(conflicts_with_all = ["norun", "noinstrumentation", "threads"])]
    counters: Vec<Event>,
}

fn codelet(region: &str, only: Option<Invocation>, limit: &Limit) -> Result<(Steps, String, Assembled)> {
    let mut steps = open(false)?;
    steps.any_processor = true;
    let region = find_region(&steps, region)?;
    let assembled = match only.map(|invocation| steps.untraced_codelet(region, invocation)).transpose()?.flatten() {
        Some(untraced) => untraced,
        None => {
            if let Some(invocation) = steps.untraced_invocation(region)?.filter(|_| only.is_none()) {
                let advice = format!("if the run never ends, interrupt this and give `--invocation {invocation}`");
                log::warn(MODULE, format_args!("the region has no trace yet, and that takes a whole run: {advice}"));
            }
            let traces = traced(&mut steps, &[region].into(), false)?;
            steps.codelet(region, &traces, only, Again::Missing, limit.max_dump_bytes)?
        }
    };
    let name = steps.catalogue[region].name.clone();
    Ok((steps, name, assembled))
}

/// Copies the codelet, with the files that hold its symbols, and without the variables that its region does not read.
fn install(steps: &Steps, codelet: &Assembled, stand_in: Option<StandIn>, destination: &Path) -> Result<Held> {
    let index = Codelet::open(&codelet.path)?.index;
    let paths: Vec<_> =
        index.members.iter().map(|one| steps.project.dump_path(&index.region, one.invocation)).collect();
    let objects = objects::carried(paths.iter().zip(&index.members).map(|(path, one)| (path.as_path(), &one.dump)))?;
    let cleaned = codelet.path.with_file_name("cleaned");
    let held = variables::leave_out_unread(&codelet.path, &cleaned)?;
    Extras { objects, stand_in }.add_to(&cleaned, destination)?;
    Ok(held)
}

/// Runs the codelet where the application runs, because a timing library leaves its files there.
fn run_with_tools(
    steps: &Steps,
    codelet: &Assembled,
    arguments: &[String],
    tools: &Tools,
    library: &[OsString],
) -> Result<Counted> {
    let (mut command, scratch) = (Command::new(&codelet.path), steps.project.scratch()?);
    command.current_dir(&steps.project.run_folder).arg("--json").args(arguments);
    command.args(tools.counters.iter().map(|event| format!("--counters={}", event.name)));
    if !library.is_empty() {
        command.arg("--plugin-instr").arg(linking::shared(library, scratch.path())?);
    }
    let log = steps.project.path("logs/replay.log");
    let output = shell::finish(command.stdout(Stdio::piped()).stderr(File::create(&log)?))?;
    let is_report = output.status.success() || output.status.code() == Some(WRONG_RESULT.into());
    ensure!(is_report, "the replay failed ({}). {}", output.status, shell::tail(&log));
    let _ = std::io::copy(&mut File::open(&log)?, &mut std::io::stderr());
    serde_json::from_slice(&output.stdout).context("the codelet's answer is unreadable")
}

/// A dump is verified against the run that captured it, which may have given that invocation other work than the traced run.
/// Returns whether the prediction as a whole is that far from the region's traced time.
fn warn_of_other_work(steps: &Steps, report: &Report) -> Result<bool> {
    let region = find_region(steps, &report.region)?;
    let is_as_traced = report.parallel.as_ref().is_none_or(|parallel| parallel.threads == parallel.captured_threads);
    let Some(trace) = steps.kept_trace(region)?.filter(|_| is_as_traced && report.verified) else { return Ok(false) };
    if steps.kept::<Verdict>(Topic::Verdict, Some(region))?.is_some_and(|verdict| verdict.value.is_matching()) {
        return Ok(false);
    }
    let members = trace.value.clusters.iter().flat_map(|one| one.spare.into_iter().chain([one.representative]));
    let both = members.filter_map(|member| {
        report.invocations.iter().find(|one| one.invocation == member.invocation).map(|one| (member.cycles, one))
    });
    for (traced, one) in both {
        let (least, most) = (traced.min(one.cycles).float(), traced.max(one.cycles).float());
        if most > OTHER_WORK * least && one.weight * most > NOTABLE_SHARE * trace.value.total.float() {
            log::warn(
                MODULE,
                format_args!(
                    "invocation {} took {traced} cycles in the trace, and {} now: do not trust the prediction before \
                     `cere check-matching --region {}` does",
                    one.invocation, one.cycles, report.region
                ),
            );
        }
    }
    let traced = trace.value.total.float();
    let is_far = |predicted: f64| predicted.max(traced) > OTHER_WORK * predicted.min(traced);
    let is_long = |predicted: f64| predicted.max(traced) > SETTLED_SECONDS * *TSC_HZ as f64;
    Ok(report.predicted_cycles.is_some_and(|predicted| is_far(predicted.float()) && is_long(predicted.float())))
}

fn exit_code(report: &Report) -> ExitCode {
    report
        .reason
        .iter()
        .for_each(|reason| log::error(MODULE, format_args!("{} is not verified: {reason}", report.region)));
    if report.verified { ExitCode::SUCCESS } else { ExitCode::from(WRONG_RESULT) }
}

pub fn replay(options: &Replay, json: bool) -> Result<ExitCode> {
    let tools = &options.tools;
    let library = if options.noinstrumentation { Vec::new() } else { linking::library(&tools.plugin_instr)? };
    let (steps, name, codelet) = codelet(&options.region, options.invocation, &options.limit)?;
    if options.norun {
        let path = steps.project.path(format!("replays/{name}.codelet"));
        let carry = |folder: tempfile::TempDir| linking::carried(&library, folder.path());
        let timing_library = (!library.is_empty()).then(|| carry(steps.project.scratch()?)).transpose()?;
        let stand_in = timing_library.map(|one| StandIn { timing_library: Some(one), ..StandIn::default() });
        install(&steps, &codelet, stand_in, &path)?;
        table::print_result(json, &json!({ "region": name, "file": path.to_string_lossy() }), |_| {
            path.display().to_string()
        })?;
        return Ok(ExitCode::SUCCESS);
    }
    let repetitions = if options.noinstrumentation { Some(1) } else { options.invitro_callcount };
    let mut arguments = vec![format!("--warmup={}", options.state.warmup.name())];
    arguments.extend(repetitions.map(|count| format!("--repetitions={count}")));
    arguments.extend(options.threads.for_codelet());
    let progress = Progress::start(MODULE, format_args!("Replaying {name}"));
    let mut counted = if library.is_empty() && tools.counters.is_empty() {
        Counted { report: replay::run(&codelet.path, &arguments)?, counters: Vec::new() }
    } else {
        run_with_tools(&steps, &codelet, &arguments, tools, &library)?
    };
    drop(progress);
    if warn_of_other_work(&steps, &counted.report)? && options.invocation.is_none() {
        counted.report.predicted_cycles = None;
        log::warn(MODULE, "there is no prediction, since the replayed times are too far from the traced ones");
    }
    let report = &counted.report;

    if options.noinstrumentation {
        let said = if report.verified { "verified" } else { "NOT verified" };
        table::print_result(json, &json!({ "region": name, "verified": report.verified }), |_| said.into())?;
        return Ok(exit_code(report));
    }
    // The files are of the run as it is configured.
    if report.parallel.as_ref().is_none_or(|parallel| parallel.threads == parallel.captured_threads) {
        super::report::keep::replay(&steps, report, options.invocation.is_none())?;
        steps.write_replay_files(report, options.invocation.is_none())?;
    }
    if let Some(one) = report.invocations.first().filter(|_| options.invocation.is_some() && library.is_empty()) {
        files::write_cycles(
            &steps.project.run_folder.join(format!("{name}.csv")),
            &name,
            one.repetitions,
            one.total_cycles,
        )?;
    }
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
    table::print_result(json, &counted, Counted::to_string)?;
    Ok(exit_code(report))
}

pub fn export(options: &Export, json: bool) -> Result<ExitCode> {
    let (region, limit) = (options.region.as_deref().unwrap_or_default(), &options.limit);
    let Some(ir_path) = &options.ir else {
        return export_codelet(
            region,
            options.invocation,
            options.output.as_deref().unwrap_or(Path::new("")),
            limit,
            json,
        );
    };
    ensure!(ir_path.is_none() || options.output.is_none(), "--ir writes the IR alone: name one file");
    let output = ir_path.as_deref().or(options.output.as_deref());
    let (steps, subject) = match &options.codelet {
        Some(path) => {
            ensure!(
                output.is_none_or(|output| output.canonicalize().ok() != path.canonicalize().ok()),
                "that would overwrite the codelet"
            );
            (None, Subject::open_exported(path)?)
        }
        None => {
            let (mut steps, region, _) = open_traced(region)?;
            let subject = steps.subject(region, limit.max_dump_bytes)?.0;
            (Some(steps), subject)
        }
    };
    let text = String::from_utf8(Compiler::find()?.as_text(&subject.sources[0])?)?;
    let Some(output) = output else {
        table::print_result(json, &json!({ "region": subject.region, "ir": text }), |_| text.trim_end().into())?;
        return Ok(ExitCode::SUCCESS);
    };
    check_output(steps.as_ref(), output)?;
    let is_edited = std::fs::read(output).is_ok_and(|there| there != text.as_bytes());
    ensure!(!is_edited, "{} exists and holds something else: remove it, or name another file", output.display());
    files::write_text(output, &text)?;
    log::info("Export", format_args!("Wrote the IR of {} to {}", subject.region, output.display()));
    print_only_as_json(
        json,
        &json!({ "region": subject.region, "file": output.to_string_lossy(), "bytes": text.len() }),
    )?;
    Ok(ExitCode::SUCCESS)
}

fn check_output(steps: Option<&Steps>, output: &Path) -> Result<()> {
    let is_special = output.metadata().is_ok_and(|existing| !existing.is_file());
    ensure!(!is_special, "{} is no regular file: give -o the name of the file to write", output.display());
    let is_theirs = steps.map(|steps| steps.belongs_to_application(output)).transpose()? == Some(true);
    ensure!(!is_theirs, "{} is one of the application's own files: give -o another name", output.display());
    Ok(())
}

/// A damaged codelet is to be replaced too: one that still ends as a codelet does, or that was cut short.
fn check_is_codelet(output: &Path) -> Result<()> {
    let Ok(file) = File::open(output) else {
        ensure!(
            output.symlink_metadata().is_err(),
            "cannot read {}: remove it, or give -o another name",
            output.display()
        );
        return Ok(());
    };
    let mut start = Vec::new();
    file.take(payloads::LOADER.len() as u64).read_to_end(&mut start)?;
    let has_trailer = || {
        Codelet::open(output).err().is_none_or(|error| !matches!(error.problem, Problem::Truncated | Problem::Io(_)))
    };
    ensure!(
        payloads::LOADER.starts_with(&start) || has_trailer(),
        "{} exists, and is no codelet: remove it, or give -o another name",
        output.display()
    );
    Ok(())
}

fn export_codelet(
    region: &str,
    only: Option<Invocation>,
    output: &Path,
    limit: &Limit,
    json: bool,
) -> Result<ExitCode> {
    check_output(None, output)?;
    // Before the work as well as after it, since a build or a run may make the file.
    check_is_codelet(output)?;
    let (steps, name, codelet) = codelet(region, only, limit)?;
    check_output(Some(&steps), output)?;
    check_is_codelet(output)?;
    let report = replay::run(&codelet.path, &["--repetitions=1".into(), "--warmup=WORKLOAD".into()])?;
    if report.verified {
        warn_of_other_work(&steps, &report)?;
        let held = install(&steps, &codelet, None, output)?.describe();
        let glibc = replay::needed_glibc()?;
        let bytes = output.metadata()?.len();
        log::info(
            "Export",
            format_args!(
                "Wrote {name} to {} ({bytes} bytes). It needs glibc {glibc} or later. It holds pages of the program's \
                 memory, with any input or key that is on them. Of the environment, it holds {held}",
                output.display()
            ),
        );
        print_only_as_json(
            json,
            &json!({ "region": name, "file": output.to_string_lossy(), "bytes": bytes, "glibc": glibc }),
        )?;
    }
    Ok(exit_code(&report))
}
