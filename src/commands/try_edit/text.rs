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

/// A line of the output. Our own words come first, and then any text that holds the user's names.
struct Statement {
    words: String,
    detail: Option<String>,
}

fn statement(words: impl Into<String>) -> Statement {
    Statement { words: words.into(), detail: None }
}

fn with_detail(words: &str, detail: &str) -> Statement {
    Statement { words: words.into(), detail: Some(detail.into()) }
}

impl Statement {
    fn render(&self, quote: fn(&str) -> String) -> String {
        match &self.detail {
            Some(detail) => format!("{}: {}", self.words, quote(detail)),
            None => self.words.clone(),
        }
    }
}

fn what_has_changed(outcome: &Outcome) -> Vec<Statement> {
    let mut lists = vec![
        ("Edited", &outcome.changed),
        ("Changed functions", &outcome.functions),
        ("NOT CHECKED OR TIMED, since no slice runs their new code", &outcome.unexercised),
        ("NOT CHECKED OR TIMED, since no slice runs these lines", &outcome.unchecked_lines),
    ];
    lists.retain(|(_, names)| !names.is_empty());
    let notes = outcome.notes.iter().map(|note| with_detail("Note", note));
    lists.iter().map(|(title, names)| with_detail(title, &list(names))).chain(notes).collect()
}

/// The first statement is the verdict.
fn conclusion(outcome: &Outcome, settings: &Settings) -> Vec<Statement> {
    let reason = outcome.reason.as_deref().unwrap_or_default();
    match outcome.status {
        Status::Unchanged if outcome.changed.is_empty() => {
            vec![statement("Unchanged: nothing has been edited since `cere extract`.")]
        }
        Status::Unchanged => vec![statement("Unchanged: no machine code differs.")],
        Status::CompileError => vec![with_detail("It does not compile", reason)],
        Status::NeedsCapture => vec![
            with_detail("The slices do not fit this edit", &format!("{reason}.")),
            statement(
                "Compare the program's output yourself, and run `cere extract` to go on from the edited sources.",
            ),
        ],
        Status::WrongResult => vec![
            with_detail("Wrong result", &format!("{reason}.")),
            statement(
                "`cere try --debug` opens that slice in gdb. If numbers only round differently, give --tolerance.",
            ),
        ],
        Status::Ok => conclusion_of_right_edit(outcome, settings),
    }
}

fn conclusion_of_right_edit(outcome: &Outcome, settings: &Settings) -> Vec<Statement> {
    let mut lines = Vec::new();
    if let Some(percent) = settings.max_slowdown.filter(|_| outcome.too_slow) {
        lines.push(statement(format!("Too slow: the application loses more than {percent}%, beyond the noise.")));
    }
    let tolerance = settings.leniency.tolerance;
    let within = if tolerance > 0.0 { format!(", within a relative {tolerance:e}") } else { String::new() };
    lines.push(statement(format!("The slices give the same results{within}.")));
    lines.push(match outcome.predicted_speedup.zip(outcome.interval).zip(outcome.unseen) {
        Some(((speedup, range), unseen)) => statement(format!(
            "Predicted speed-up of the application: {speedup:.3} ({}), if the {unseen:.0}% of the run that no slice shows keeps its time.",
            interval(range)
        )),
        None => with_detail("The application's speed-up is unknown", outcome.reason.as_deref().unwrap_or_default()),
    });
    lines
}

pub fn plain(outcome: &Outcome, settings: &Settings) -> String {
    let paragraph = |statements: Vec<Statement>| {
        statements.iter().map(|one| one.render(str::to_owned)).collect::<Vec<_>>().join("\n")
    };
    let mut paragraphs = vec![paragraph(what_has_changed(outcome))];
    if !outcome.regions.is_empty() {
        paragraphs.push(table::render(HEADINGS, outcome.regions.iter().map(row)));
    }
    paragraphs.push(paragraph(conclusion(outcome, settings)));
    paragraphs.retain(|paragraph| !paragraph.is_empty());
    paragraphs.join("\n\n")
}

/// Names of files and functions are the user's. Only in a code span do they become no markup, link or mention.
fn code_span(text: &str) -> String {
    let longest_run = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    format!("{fence} {} {fence}", text.replace(char::is_control, " "))
}

pub fn markdown(outcome: &Outcome, settings: &Settings) -> String {
    let mut statements = conclusion(outcome, settings);
    statements[0].words = format!("**{}**", statements[0].words);
    statements.extend(what_has_changed(outcome));
    let mut lines = vec!["### cere try".to_owned(), String::new()];
    lines.extend(statements.iter().map(|one| format!("- {}", one.render(code_span))));
    if !outcome.regions.is_empty() {
        let headings = HEADINGS.map(|heading| heading.trim_start_matches('>'));
        lines.push(format!("\n| {} |\n|--:|--:|---|---|", headings.join(" | ")));
    }
    for [share, speedup, interval, label] in outcome.regions.iter().map(row) {
        lines.push(format!("| {share} | {speedup} | {interval} | {} |", code_span(&label).replace('|', "\\|")));
    }
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_can_end_its_code_span() {
        assert_eq!(code_span("``@name`\n# <b>"), "``` ``@name` # <b> ```");
    }
}
