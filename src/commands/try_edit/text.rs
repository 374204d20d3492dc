//! Puts the outcome of `cere try` into words, for a terminal or as Markdown.

use cere_console::table;
use cere_tune::edit::{Outcome, RegionSpeedup, Settings, Status};

/// A list is cut off after this many names. The JSON has them all.
const MOST_NAMES: usize = 12;
const HEADINGS: [&str; 4] = [">run %", ">speed-up", "95% interval", "where the slices start"];

fn list(names: &[String]) -> String {
    let shown = names[..names.len().min(MOST_NAMES)].join(", ");
    if names.len() > MOST_NAMES { format!("{shown} and {} more", names.len() - MOST_NAMES) } else { shown }
}

fn interval([low, high]: [f64; 2]) -> String {
    format!("{low:.3} to {high:.3}")
}

fn row(region: &RegionSpeedup) -> [String; 4] {
    [
        format!("{:.1}", region.coverage),
        format!("{:.3}", region.speedup),
        interval(region.interval),
        region.label.clone(),
    ]
}

fn what_has_changed(outcome: &Outcome) -> Vec<String> {
    let lists = [
        ("Edited", &outcome.changed),
        ("Changed functions", &outcome.functions),
        ("NOT CHECKED, since no slice runs their new code", &outcome.unexercised),
        ("NOT CHECKED, since no slice runs these lines", &outcome.unchecked_lines),
    ];
    lists
        .iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(title, names)| format!("{title}: {}", list(names)))
        .collect()
}

/// The first sentence is the verdict.
fn conclusion(outcome: &Outcome, settings: &Settings) -> Vec<String> {
    let reason = outcome.reason.as_deref().unwrap_or_default();
    match outcome.status {
        Status::Unchanged if outcome.changed.is_empty() => {
            vec!["Unchanged: nothing has been edited since `cere extract`.".into()]
        }
        Status::Unchanged => vec!["Unchanged: no machine code differs.".into()],
        Status::CompileError => vec![format!("It does not compile: {reason}")],
        Status::NeedsCapture => vec![
            format!("The slices do not fit this edit: {reason}."),
            "Compare the program's output yourself, and run `cere extract` to go on from the edited sources.".into(),
        ],
        Status::WrongResult => {
            let mut lines = vec![format!("Wrong result: {reason}.")];
            lines.extend(
                reason.contains("relative error").then(|| "If it only rounds differently, give --tolerance.".into()),
            );
            lines.extend((!settings.debugs).then(|| "`cere try --debug` opens that slice in gdb.".into()));
            lines
        }
        Status::Ok => conclusion_of_right_edit(outcome, settings),
    }
}

fn conclusion_of_right_edit(outcome: &Outcome, settings: &Settings) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(percent) = settings.max_slowdown.filter(|_| outcome.too_slow) {
        lines.push(format!("Too slow: the application loses more than {percent}%, beyond the noise."));
    }
    let tolerance = settings.leniency.tolerance;
    let within = if tolerance > 0.0 { format!(", within a relative {tolerance:e}") } else { String::new() };
    lines.push(format!("The slices give the same results{within}."));
    lines.push(match outcome.predicted_speedup.zip(outcome.interval).zip(outcome.unseen) {
        Some(((speedup, range), unseen)) => format!(
            "Predicted speed-up of the application: {speedup:.3} ({}), if the {unseen:.0}% of the run that no slice shows keeps its time.",
            interval(range)
        ),
        None => format!("The application's speed-up is unknown, since {}.", outcome.reason.as_deref().unwrap_or_default()),
    });
    lines
}

pub fn plain(outcome: &Outcome, settings: &Settings) -> String {
    let regions = (!outcome.regions.is_empty()).then(|| table::render(HEADINGS, outcome.regions.iter().map(row)));
    let paragraphs =
        [what_has_changed(outcome).join("\n"), regions.unwrap_or_default(), conclusion(outcome, settings).join("\n")];
    paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// Names of files and functions are the user's, and must not become markup, links or mentions.
fn escaped(text: &str) -> String {
    let escape = |letter: char| match letter {
        _ if letter.is_control() => " ".into(),
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '~' | '$' | '#' | '@' | '!' => {
            format!("\\{letter}")
        }
        _ => letter.to_string(),
    };
    text.chars().map(escape).collect()
}

pub fn markdown(outcome: &Outcome, settings: &Settings) -> String {
    let sentences = conclusion(outcome, settings);
    let mut lines =
        vec!["### cere try".into(), String::new(), format!("**{}**", escaped(&sentences[0])), String::new()];
    lines.extend(
        sentences[1..].iter().chain(&what_has_changed(outcome)).map(|sentence| format!("- {}", escaped(sentence))),
    );
    if !outcome.regions.is_empty() {
        let cells = |cells: [String; 4]| format!("| {} |", cells.map(|cell| escaped(&cell)).join(" | "));
        lines.extend([
            String::new(),
            cells(HEADINGS.map(|heading| heading.trim_start_matches('>').into())),
            "|--:|--:|---|---|".into(),
        ]);
        lines.extend(outcome.regions.iter().map(row).map(cells));
    }
    lines.join("\n")
}
