//! The text that `tune` prints about its stages.

use cere_console::table;
use cere_tune::stages::Duel;
use cere_tune::stages::outcome::{FileOutcome, FinalistKind, Gain, Outcome, RecipeTrial};

/// A smaller gain from a tolerance is within the noise of its few runs.
const LEAST_GAIN_OF_TOLERANCE: f64 = 1.02;

fn figure(speedup: Option<f64>) -> String {
    speedup.map_or("-".into(), |speedup| format!("{speedup:.3}"))
}

pub fn render(outcome: &Outcome) -> String {
    let mut paragraphs = vec![recipes(&outcome.recipes)];
    if !outcome.recipe.is_empty() {
        let table = table::render([">speed-up", "95% interval", "part"], outcome.recipe.iter().map(row_of_part));
        paragraphs.push(format!("The best recipe, and what each part adds\n{table}"));
    }
    paragraphs.push(files(outcome));
    if !outcome.compilers.is_empty() {
        paragraphs.push(Vec::from_iter(outcome.compilers.iter().map(ToString::to_string)).join("\n"));
    }
    paragraphs.extend(outcome.with_tolerance.as_ref().and_then(tolerance));
    paragraphs.push(conclusion(outcome));
    paragraphs.join("\n\n")
}

fn row_of_part(gain: &Gain) -> [String; 3] {
    let interval = gain.interval.map(|[low, high]| format!("{low:.3} to {high:.3}"));
    [figure(gain.speedup), interval.unwrap_or_default(), gain.flags.clone()]
}

fn recipes(trials: &[RecipeTrial]) -> String {
    let row = |trial: &RecipeTrial| [figure(trial.duel.usable_speedup()), trial.change.clone()];
    let mut text = format!(
        "Recipes for the whole program, each over the best before it\n{}",
        table::render([">speed-up", "build"], trials.iter().map(row))
    );
    for trial in trials {
        if let Some(reason) = &trial.duel.reason {
            text += &format!("\nThe build {} cannot be used: {reason}", trial.change);
        }
    }
    text
}

fn files(outcome: &Outcome) -> String {
    if let Some(reason) = &outcome.no_files {
        return format!("No file has flags of its own, since {reason}.");
    }
    let rows = outcome.files.iter().flat_map(rows_of_file);
    let headings = ["file", ">% of run", ">trials", ">speed-up", "flags"];
    let mut text = format!("What each flag of a file adds in the search\n{}", table::render(headings, rows));
    for file in &outcome.files {
        if let Some(reason) = &file.reason {
            text += &format!("\nThe slices have timed no variant of {}: {reason}.", file.file);
            if file.by_whole_builds {
                text += "\n  Whole builds have searched it instead.";
            }
        }
        if let Some(measured) = &file.measured {
            let verdict = if file.kept { "kept" } else { "dropped" };
            text += &format!("\nThe flags of {} are {verdict}. Speed-up in the real build: {measured}", file.file);
            if let Some(reason) = &file.shared {
                text += &format!("\n  They are for every file of its language, since {reason}.");
            }
        }
    }
    text
}

fn rows_of_file(file: &FileOutcome) -> Vec<[String; 5]> {
    let nothing = [Gain::default()];
    let gains = if file.gains.is_empty() { &nothing[..] } else { &file.gains };
    let mut start = [file.file.clone(), format!("{:.1}", file.coverage), file.trials.to_string()];
    let row = |gain: &Gain| {
        let [name, coverage, trials] = std::mem::take(&mut start);
        [name, coverage, trials, figure(gain.speedup), gain.flags.clone()]
    };
    gains.iter().map(row).collect()
}

fn tolerance(duel: &Duel) -> Option<String> {
    let speedup = duel.speedup.filter(|&speedup| speedup >= LEAST_GAIN_OF_TOLERANCE)?;
    let results = duel.reason.as_deref().unwrap_or("this run's results show no difference");
    Some(format!("With --tolerance, -ffast-math could add {speedup:.3} to the recipe: {results}"))
}

fn conclusion(outcome: &Outcome) -> String {
    let mut lines = Vec::new();
    for finalist in &outcome.finalists {
        let verdict = if finalist.confirmed { "Confirmed" } else { "Not confirmed" };
        lines.push(format!("{verdict}: {}\nSpeed-up over your own build: {}", finalist.name, finalist.duel));
        lines.extend(finalist.check.iter().map(|duel| format!("Speed-up under --check-cmd: {duel}")));
    }
    let Some(winner) = outcome.finalists.iter().find(|finalist| finalist.confirmed) else {
        lines.push("No build was confirmed to beat your own.".into());
        return lines.join("\n");
    };
    if winner.duel.same_output.is_none() {
        lines.push("The run shows no computed result, so nothing shows that the whole program is right.".into());
    }
    if winner.kind == FinalistKind::Recipe {
        lines.push("The recipe alone is best.".into());
    }
    lines.push("Next: cere ship -o tuning".into());
    lines.join("\n")
}
