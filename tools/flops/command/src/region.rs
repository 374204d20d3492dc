//! `cere flops --region`: counts one region's machine code, with all that it calls, on its codelet.

use crate::arguments::Arguments;
use crate::document::{Document, RegionFigures};
use crate::output;
use anyhow::{Context, Result, ensure};
use cere_flops::{End, Report, Sections};
use cere_pipeline::Options;
use cere_pipeline::steps::{replay, report_figures};
use cere_replay_protocol::MARKERS;
use cere_tune::weighted::WeightedCodelet;
use std::ffi::OsString;

/// Counts a region's flops in the compiler's IR. That is another tool's work, so the caller brings it.
pub type CountInIr = fn(&WeightedCodelet) -> Result<u64>;

pub fn count(
    name: &str,
    arguments: &Arguments,
    options: Options,
    json: bool,
    count_in_ir: Option<CountInIr>,
) -> Result<()> {
    if let Some(path) = &arguments.output {
        output::check_writable(path)?;
    }
    let codelet = WeightedCodelet::open(name, Options { max_dump_bytes: arguments.max_dump_bytes, ..options })?;
    let document = measure(&codelet, count_in_ir)?;
    output::publish(&document, arguments.output.as_deref(), arguments.breakdown, json)?;
    report_figures::region_flops(&codelet.context, codelet.region, &document)
}

/// Counts a region only to give it its place under the roofline.
pub fn count_for_roofline(codelet: &WeightedCodelet) -> Result<()> {
    report_figures::region_flops(&codelet.context, codelet.region, &measure(codelet, None)?)
}

fn measure(codelet: &WeightedCodelet, count_in_ir: Option<CountInIr>) -> Result<Document> {
    // The timed replay comes first, because it verifies the codelet in its sandbox. The counted replays do without that.
    let seconds = verify_and_time(codelet)?;
    let mut report = count_on_machine(codelet)?;

    let mut ir_flops = None;
    if let Some(count_in_ir) = count_in_ir {
        match count_in_ir(codelet) {
            Ok(flops) => ir_flops = Some(flops),
            Err(error) => report.warnings.push(format!("there is no count in the IR. {error:#}")),
        }
    }
    report.warnings.extend(codelet.extrapolation_warning());

    let figures = RegionFigures {
        region: codelet.subject.region.clone(),
        invocations: codelet.invocations(),
        representatives: codelet.subject.members.len(),
        ir_flops,
        seconds,
        gflops: report.sum.flops() as f64 / seconds / 1e9,
    };
    Ok(Document { region: Some(figures), ..Document::of(report) })
}

/// Returns the seconds that all of the region's invocations take, weighted as their counts are.
fn verify_and_time(codelet: &WeightedCodelet) -> Result<f64> {
    let replayed = replay::run(&codelet.subject.path, &[])?;
    ensure!(replayed.verified, "{} is not verified: {}", replayed.region, replayed.reason.unwrap_or_default());
    let mut cycles = 0.0;
    for (invocation, &cluster_size) in replayed.invocations.iter().zip(&codelet.cluster_sizes) {
        cycles += invocation.cycles.float() * cluster_size as f64;
    }
    let cycles_per_second = replayed.tsc_hz.context("the codelet did not report the rate of its clock")?;
    Ok(cycles / cycles_per_second as f64)
}

/// Replays each member under the translator. With `--marked`, the codelet puts markers around the region's call.
fn count_on_machine(codelet: &WeightedCodelet) -> Result<Report> {
    let [start, stop] = MARKERS;
    let sections = Sections { start, stop, all_threads: false };
    let options = cere_flops::Options { sections: Some(sections), ..Default::default() };
    let mut runs = Vec::new();
    for (position, &cluster_size) in codelet.cluster_sizes.iter().enumerate() {
        let command: [OsString; 3] =
            [codelet.subject.path.clone().into(), format!("--worker={position}").into(), "--marked".into()];
        let run = cere_flops::count(&command, options)?;
        ensure!(
            run.end == End::Exited(0),
            "{} replays alone, but not while it is counted, as happens to a region that reads, writes or asks for the \
             time. Put markers around it, and count the program with `cere flops --markers`",
            codelet.subject.region
        );
        runs.push((run.report, cluster_size));
    }
    Ok(Report::weighted(runs))
}
