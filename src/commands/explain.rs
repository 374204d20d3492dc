//! `cere explain`, and the same for each hot region of a report.

use super::tune::variant_compiler;
use anyhow::{Context as _, Result, anyhow};
use cere_console::{log, table};
use cere_dumps_format::RegionId;
use cere_pipeline::project::Project;
use cere_pipeline::steps::findings::{self, Topic};
use cere_pipeline::steps::{profile, slices};
use cere_pipeline::{Application, Context, Options, Reuse};
use cere_report::explanation::{Explanation, Line};
use cere_report::page::roofline::{self, Placement};
use cere_tune::explain::Explainer;
use clap::Args;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

const LOG_NAME: &str = "Explain";

#[derive(Args)]
pub struct Explain {
    /// The region to explain [default: the one with the most time of its own]
    #[arg(long)]
    region: Option<String>,
}

pub fn explain(arguments: &Explain, options: Options, json: bool) -> Result<()> {
    let (context, mut application) =
        cere_pipeline::open_with_known_inputs(Project::open_configured()?, options, Reuse::Allowed)?;
    let spots = profile::hot_spots(&context, &mut application)?;
    let region = match &arguments.region {
        Some(text) => context.find_region(text)?,
        None => {
            let shares =
                profile::listed_shares(&context, &profile::profile(&context, &mut application, Reuse::Allowed)?);
            // A library's function has no source that the user could change.
            shares
                .iter()
                .filter(|share| !context.catalogue[share.region].site.place.file.is_empty())
                .max_by(|one, other| one.own.total_cmp(&other.own))
                .context("no sample fell in a region")?
                .region
        }
    };
    // Capturing the slices again would take away what `cere try` holds the edits against.
    let slices = match cere_tune::edit::slices_before_edits(&context.project)? {
        Some(slices) => slices,
        None => slices::slices(&context, &mut application)?,
    };
    let explanation = Explainer::new(&context, spots, &slices, &variant_compiler()?).explain(region)?;
    let Counts { flops, traffic } = count(&context, &mut application, region);
    let (traffic_text, traffic) =
        traffic.unwrap_or_else(|error| (format!("Its data structures are unknown: {error:#}."), Value::Null));

    let report = cere_report_gather::report(context.project.clone(), context.options.clone())?;
    let shown =
        report.regions.iter().find(|shown| shown.name == explanation.region).context("it is not in the report")?;
    let under_roofline = match flops {
        Ok(()) => roofline::sentence(&report, shown),
        Err(error) => Some(format!("It has no place under the roofline: {error:#}.")),
    };
    let point = match roofline::place(shown) {
        Placement::At(point) => json!({ "gflops": point.gflops, "flops_per_byte": point.flops_per_byte }),
        _ => json!(null),
    };
    let ceilings = report.roofs.as_ref().map(|ceilings| &ceilings.roofs);
    let result = findings::with_fields(
        &explanation,
        json!({ "coverage": shown.percent, "roofline": point, "ceilings": ceilings, "traffic": traffic }),
    )?;
    let kept = shown.explanation.as_ref().context("its explanation was not kept")?;
    let heading = format!(
        "{}: {:.1}% of the run, with {} ms of samples",
        context.label(region),
        shown.percent,
        explanation.milliseconds
    );
    table::print_result(json, &result, |_| render(heading, kept, under_roofline, traffic_text))
}

/// What the side tools count on the region's codelet.
struct Counts {
    /// The FLOPs are kept in the store.
    flops: Result<()>,
    /// The traffic of the data structures, as text and as JSON.
    traffic: Result<(String, Value)>,
}

impl Counts {
    fn missing(why: &str) -> Self {
        Self { flops: Err(anyhow!("{why}")), traffic: Err(anyhow!("{why}")) }
    }
}

#[cfg(feature = "side-tools")]
fn count(context: &Context, application: &mut Application, region: RegionId) -> Counts {
    let has_flops = findings::kept::<IgnoredAny>(context, Topic::Flops, Some(region)).is_ok_and(|kept| kept.is_some());
    match cere_tune::weighted::WeightedCodelet::of(context.clone(), application, region) {
        Ok(codelet) => {
            let _progress = log::Progress::start(LOG_NAME, "Counting its operations and its accesses");
            Counts {
                flops: if has_flops { Ok(()) } else { cere_flops_command::count_for_roofline(&codelet) },
                traffic: cere_count_command::traffic(&codelet).map(|traffic| (traffic.text(), json!(traffic))),
            }
        }
        Err(error) if has_flops => Counts { flops: Ok(()), ..Counts::missing(&format!("{error:#}")) },
        Err(error) => Counts::missing(&format!("{error:#}")),
    }
}

#[cfg(not(feature = "side-tools"))]
fn count(_: &Context, _: &mut Application, _: RegionId) -> Counts {
    Counts::missing("this cere was built without the tools that count")
}

fn render_lines(title: &str, lines: &[Line]) -> String {
    let indent = lines
        .iter()
        .filter(|line| !line.text.is_empty())
        .map(|line| line.text.len() - line.text.trim_start().len())
        .min();
    let mut rows = Vec::new();
    for line in lines {
        let text = line.text.get(indent.unwrap_or(0)..).unwrap_or_default().replace('\t', "    ");
        rows.push([line.share(), line.place(), text]);
        rows.extend(line.remarks.iter().map(|remark| [String::new(), String::new(), format!("    ^ {remark}")]));
    }
    table::render([">samples %", "line", title], rows)
}

fn render(heading: String, explanation: &Explanation, under_roofline: Option<String>, traffic: String) -> String {
    let mut paragraphs = vec![heading, render_lines("the region", &explanation.lines)];
    if !explanation.called_lines.is_empty() {
        paragraphs.push(render_lines("what it calls", &explanation.called_lines));
    }
    let of_loop = explanation.hottest_loop.iter().flat_map(|hottest| hottest.sentences());
    let sentences: Vec<_> = of_loop.chain(under_roofline).chain(explanation.notes.iter().cloned()).collect();
    paragraphs.push(sentences.join("\n"));
    paragraphs.push(traffic);
    paragraphs.push("Next: edit the source, and run `cere try`".into());
    paragraphs.join("\n\n")
}

/// Explains the hot regions that have no explanation yet, as far as that takes no build and no run.
pub fn keep_for_report(project: Project, options: Options) -> Result<()> {
    let Some(known) = cere_pipeline::open_last_known(project, options)?.filter(|known| known.change.is_none()) else {
        return Ok(());
    };
    let context = &known.context;
    let Some((spots, slices)) = profile::known_hot_spots(context)?.zip(slices::known(context)?) else { return Ok(()) };
    let Some(sampled) = findings::kept_profile(context)? else { return Ok(()) };
    // A report may be written on a machine without the compiler.
    let Ok(compiler) = variant_compiler() else { return Ok(()) };
    let mut explainer = Explainer::new(context, spots, &slices, &compiler);
    for share in profile::hot_shares(context, &sampled.value) {
        if findings::kept::<IgnoredAny>(context, Topic::Explanation, Some(share.region))?.is_none()
            && let Err(error) = explainer.explain(share.region)
        {
            log::warn(LOG_NAME, format_args!("{error:#}"));
        }
    }
    Ok(())
}
