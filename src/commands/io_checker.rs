//! `io-checker`.

use crate::arguments::{Limit, RegionList};
use crate::cere_files;
use anyhow::Result;
use cere_console::{exit, table};
use cere_dumps_format::Invocation;
use cere_pipeline::steps::capture::Retry;
use cere_pipeline::steps::io::{self, Finding};
use cere_pipeline::steps::trace;
use cere_pipeline::{Options, Reuse};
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

pub fn io_checker(arguments: &IoChecker, options: Options, json: bool) -> Result<ExitCode> {
    let (context, mut application) =
        cere_pipeline::open_configured(Options { any_processor: true, ..arguments.limit.added_to(options) })?;
    let regions = arguments.regions.find(&context)?;
    let traces = trace::trace_or_refuse(&context, &mut application, &regions, Reuse::Allowed)?;
    let retry = if arguments.force { Retry::All } else { Retry::Missing };
    let findings = io::find_io(&context, &mut application, &traces, arguments.invocation, retry)?;
    let with_io = findings.iter().filter(|finding| finding.does_io());
    cere_files::add_io_regions(&context.project, with_io.map(|finding| finding.name.as_str()))?;

    let row = |finding: &Finding| {
        let answer = finding.io.map_or("unknown", |io| if io { "yes" } else { "none seen" });
        [answer.into(), finding.name.clone(), finding.reason.clone().unwrap_or_default()]
    };
    let result = serde_json::json!({ "regions": findings });
    table::print_result(json, &result, |_| table::render(["I/O", "region", ""], findings.iter().map(row)))?;
    let is_finding = arguments.strict && findings.iter().any(|finding| finding.io != Some(false));
    Ok(if is_finding { ExitCode::from(exit::FINDING) } else { ExitCode::SUCCESS })
}
