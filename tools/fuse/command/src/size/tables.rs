//! The tables that `cere size` prints: one of all programs, and one of the functions that change most.

use super::report::{Report, Sizes};
use cere_console::table;
use std::cmp::Reverse;

const MAX_LISTED_FUNCTIONS: usize = 20;
const MAX_NAME_LENGTH: usize = 60;

pub fn render(report: &Report) -> String {
    let programs = report.programs.iter().map(|program| (program.name.clone(), &program.sizes));
    let mut parts = vec![size_table("program", programs, &report.techniques)];

    let mut changed: Vec<_> = report.functions().filter(|(_, function)| function.sizes.change()).collect();
    changed.sort_by_key(|(_, function)| Reverse(function.sizes.best_saving()));
    let listed = changed.iter().take(MAX_LISTED_FUNCTIONS).map(|(program, function)| {
        let place = if report.programs.len() > 1 { format!(" in {}", program.name) } else { String::new() };
        (format!("{:.MAX_NAME_LENGTH$}{place}", function.name), &function.sizes)
    });
    if changed.is_empty() {
        parts.push("No function changes. Fusion finds most in a build for size, and nothing at -O0.".into());
    } else {
        parts.push(size_table("function", listed, &report.techniques));
    }
    if changed.len() > MAX_LISTED_FUNCTIONS {
        let unlisted = changed.len() - MAX_LISTED_FUNCTIONS;
        parts.push(format!("{unlisted} more change: functions.csv has every function."));
    }
    parts.join("\n\n")
}

/// Writes a row for each technique of each entry. Only an entry's first row has its name.
fn size_table<'a>(heading: &str, entries: impl Iterator<Item = (String, &'a Sizes)>, techniques: &[&str]) -> String {
    let mut rows = Vec::new();
    for (mut name, sizes) in entries {
        for technique in techniques {
            let [technique, bytes, instructions, saved, percent] = sizes.cells(technique);
            rows.push([std::mem::take(&mut name), technique, bytes, instructions, saved, percent]);
        }
    }
    table::render([heading, "technique", ">text bytes", ">IR instructions", ">saved", ">%"], rows)
}
