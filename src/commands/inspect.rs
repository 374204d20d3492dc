//! `cere inspect`: the text of what a codelet holds.

use anyhow::Result;
use cere_console::table;
use cere_pipeline::steps::inspect::{self, Contents};
use indicatif::HumanBytes;
use std::collections::BTreeSet;
use std::path::Path;

pub fn inspect(codelet: &Path, json: bool) -> Result<()> {
    // The names come from a file that anyone may have made, and must not steer the terminal.
    let without_controls = |text: String| text.replace(|letter: char| letter.is_control() && letter != '\n', "?");
    table::print_result(json, &inspect::inspect(codelet)?, |contents| without_controls(render(contents)))
}

fn size(bytes: u64) -> String {
    HumanBytes(bytes).to_string()
}

fn list<T: AsRef<str>>(names: &BTreeSet<T>) -> String {
    names.iter().map(T::as_ref).collect::<Vec<_>>().join(", ")
}

fn summary(contents: &Contents) -> String {
    let share = contents.coverage.map_or(String::new(), |percent| format!(", where it is {percent:.1}% of the run"));
    let mut lines = vec![
        format!("{}, in a file of {}", contents.region, size(contents.file_bytes)),
        format!("Captured from {}{share}", contents.program),
        format!("It needs at most these extensions of x86-64: {}", list(&contents.processor_features)),
    ];
    if !contents.features_missing_here.is_empty() {
        lines.push(format!("This processor lacks: {}", list(&contents.features_missing_here)));
    }
    lines.join("\n")
}

fn warnings(contents: &Contents) -> String {
    let mut lines = vec![match &contents.environment {
        Some(names) if names.is_empty() => "It holds no variable of the environment.".into(),
        Some(names) => format!("It holds these variables of the environment: {}.", list(names)),
        None => {
            "It may hold the whole environment. `cere export` of this version leaves out what the region does not read."
                .into()
        }
    }];
    lines.extend(contents.has_ir.then(|| "It holds the region as LLVM IR, which is close to its source.".into()));
    lines.push("Memory is held in whole pages, so it includes what lay beside the region's own data.".into());
    lines.join("\n")
}

fn render(contents: &Contents) -> String {
    let invocations = contents.invocations.iter().map(|one| {
        [
            one.invocation.to_string(),
            format!("{:.1}", one.weight),
            one.threads.to_string(),
            size(one.data_bytes),
            size(one.io_bytes),
        ]
    });
    let files = contents.files.iter().map(|(path, file)| {
        [
            size(file.bytes),
            if file.is_whole { "whole, with its symbols" } else { "its pages in memory" }.into(),
            path.clone(),
        ]
    });
    let sized = |(name, &bytes): (&String, &u64)| [size(bytes), name.clone()];
    let mut paragraphs = vec![
        summary(contents),
        table::render([">invocation", ">weight", ">threads", ">data", ">input and output"], invocations),
        table::render([">size", "what it holds", "file"], files),
        table::render([">size", "other memory"], contents.memory.iter().map(sized)),
    ];
    if !contents.variables.is_empty() {
        paragraphs.push(table::render([">size", "variable"], contents.variables.iter().map(sized)));
    }
    paragraphs.push(warnings(contents));
    paragraphs.join("\n\n")
}
