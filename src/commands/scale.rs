//! `scale`: its arguments, and the tables of the regions' speed-ups and of the application's.

use crate::arguments::{Limit, Threads, percent};
use anyhow::{Context, Result};
use cere_console::{log, table};
use cere_pipeline::Options;
use cere_tune::forecast::PredictionSource;
use cere_tune::scale::{self, ParallelRegion, Prediction, Question, Scaling};
use clap::Args;

#[derive(Args)]
#[command(mut_arg("threads", |threads| threads.required(true)))]
pub struct Scale {
    #[command(flatten)]
    threads: Threads,
    /// Replay the parallel regions that take at least this percentage of the run
    #[arg(long, value_name = "PERCENT", default_value_t = 0.2, value_parser = percent)]
    min_coverage: f64,
    #[command(flatten)]
    limit: Limit,
}

pub fn scale(arguments: &Scale, options: Options, json: bool) -> Result<()> {
    let question = Question {
        threads: arguments.threads.threads.as_ref().context("give --threads")?,
        tolerance: arguments.threads.tolerance,
        min_coverage: arguments.min_coverage,
    };
    let options = arguments.limit.added_to(options);
    let (context, mut application) = cere_pipeline::open_configured(options)?;
    table::print_result(json, &scale::scale(&context, &mut application, &question)?, render)
}

fn render(scaling: &Scaling) -> String {
    let mut lines = vec![table_of_regions(scaling)];
    lines.extend(scaling.regions.iter().flat_map(reasons));
    // The slices tend to fail alike, so one reason is enough.
    lines.extend(scaling.slices.iter().flat_map(reasons).next().map(|reason| format!("A slice in {reason}")));
    let threads = log::count(scaling.captured_threads as usize, "thread");
    lines.push(format!("\nThe application, which ran with {threads}:"));
    let headings = [
        ">threads",
        ">seconds",
        ">speed-up",
        ">noise %",
        ">unverified %",
        ">unpredicted %",
        ">as that scales",
        "from",
        "",
    ];
    lines.push(table::render(headings, scaling.predictions.iter().map(|prediction| row(prediction, scaling))));
    lines.join("\n")
}

/// The speed-ups for all numbers of threads share one column, since a table has a fixed number of them.
fn table_of_regions(scaling: &Scaling) -> String {
    let for_each_count = |cell: &dyn Fn(u32) -> String| -> String {
        scaling.predictions.iter().map(|prediction| format!("{:>7}", cell(prediction.threads))).collect()
    };
    let row = |region: &ParallelRegion| {
        let speedup = |threads| region.replay_with(threads).map_or("-".into(), |replay| replay.speedup_in_words());
        [region.place.clone(), format!("{:.1}", region.coverage), for_each_count(&speedup), region.name.clone()]
    };
    let heading = format!(">{}", for_each_count(&|threads| format!("on {threads}")));
    table::render(["place", ">run %", &heading, "region"], scaling.regions.iter().map(row))
}

/// Lists why a region is left out, and why it is not verified with some numbers of threads.
fn reasons(region: &ParallelRegion) -> Vec<String> {
    let place = &region.place;
    let mut lines = Vec::new();
    if let Some(reason) = &region.reason {
        lines.push(format!("{place}: {reason}"));
    }
    for replay in region.parallel.iter().flat_map(|parallel| &parallel.scaling) {
        if let Some(reason) = &replay.reason {
            lines.push(format!("{place}: with {}, {reason}", log::count(replay.threads as usize, "thread")));
        }
    }
    lines
}

fn row(prediction: &Prediction, scaling: &Scaling) -> [String; 9] {
    let or_dash = |figure: Option<f64>| figure.map_or("-".into(), |figure| format!("{figure:.2}"));
    let lacks_cores = prediction.threads > scaling.cores;
    [
        prediction.threads.to_string(),
        or_dash(prediction.cycles.map(|cycles| cycles.float() / scaling.tsc_hz as f64)),
        or_dash(prediction.speedup),
        format!("±{:.1}", prediction.noise),
        format!("{:.1}", prediction.unverified),
        format!("{:.1}", prediction.unpredicted),
        format!("{:.2} to {:.2}", prediction.speedup_if_unchanged, prediction.speedup_if_ideal),
        if prediction.basis == PredictionSource::Slices { "slices" } else { "regions" }.into(),
        if lacks_cores { format!("on {}", log::count(scaling.cores as usize, "core")) } else { String::new() },
    ]
}
