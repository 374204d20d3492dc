//! `compare`: the table of two machines' times.

use anyhow::Result;
use cere_console::table;
use cere_tune::compare::{self, Comparison, RegionComparison};
use std::path::PathBuf;

pub fn compare([first, second]: [&PathBuf; 2], json: bool) -> Result<()> {
    table::print_result(json, &compare::compare(first, second)?, render)
}

fn render(comparison: &Comparison) -> String {
    let printable = |name: &Option<String>| name.as_deref().unwrap_or("unknown").replace(char::is_control, "?");
    let [a, b] = comparison.processors.each_ref().map(printable);
    let headings = ["region", ">run %", ">A (s)", ">B (s)", ">speed-up"];
    let regions = table::render(headings, comparison.regions.iter().map(row));
    format!("A: {a}\nB: {b}\n\n{regions}\n\n{}", describe_prediction(comparison))
}

fn row(region: &RegionComparison) -> [String; 5] {
    let coverage = region.coverage.map_or("-".into(), |coverage| format!("{coverage:.1}"));
    let [a, b] = region.seconds;
    [region.name.clone(), coverage, format!("{a:.4}"), format!("{b:.4}"), format!("{:.3}", region.speedup)]
}

fn describe_prediction(comparison: &Comparison) -> String {
    let (Some([a, b]), Some(coverage)) = (comparison.predicted_seconds, comparison.coverage) else {
        return "No prediction for the application: that takes whole regions that one run traced, as `cere extract` does."
            .into();
    };
    format!(
        "The application: {a:.3} s on A and {b:.3} s on B, a speed-up of {:.3}.\n\
         The codelets cover {coverage:.1}% of the run; the rest is taken to change as they do.",
        a / b
    )
}
