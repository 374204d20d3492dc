//! Holds what `cere try` predicts for an edit against the program that is really built with it.

use super::improvements::{self, Improvement};
use super::subject::{Subject, Tried, with_text};
use crate::folder::{Folder, in_turns};
use crate::programs::Program;
use crate::summary::{self, Results, Score, most};
use anyhow::Result;
use cere_statistics::median;
use serde::Serialize;

#[derive(Serialize)]
struct Figures {
    program: &'static str,
    matched_coverage: f64,
    edit: &'static str,
    /// The first try of a file also checks the baseline, which later ones need not.
    first: Tried,
    later: Tried,
    measured: f64,
}

impl Tried {
    fn seconds_beyond_compiling(&self) -> f64 {
        self.seconds - self.compile_seconds
    }
}

fn try_twice(subject: &Subject, edit: &Improvement) -> Result<[Tried; 2]> {
    let text = subject.edited(edit.file, edit.replacements)?;
    Ok([subject.try_text(edit.file, &text, "")?, subject.try_text(edit.file, &text, "")?])
}

pub fn measure(programs: &[&Program], root: &Folder, rounds: u32) -> Result<Results> {
    let mut all = Vec::new();
    for &&Program { name, build, run, .. } in programs {
        let subject = Subject::new(name, root, "true")?;
        let plain = subject.real.copy("plain")?;
        for edit in improvements::ALL.iter().filter(|edit| edit.program == name) {
            let [first, later] = try_twice(&subject, edit)?;
            let text = subject.edited(edit.file, edit.replacements)?;
            with_text(&subject.real, edit.file, &text, || subject.real.run(build))?;
            let measured = in_turns(&[(&plain, run), (&subject.real, run)], rounds)?.speedups[1].value();
            let figures = Figures {
                program: name,
                matched_coverage: subject.matched_coverage,
                edit: edit.title,
                first,
                later,
                measured,
            };
            eprintln!("{}", row(&figures));
            all.push(figures);
        }
    }

    let errors: Vec<_> =
        all.iter().filter_map(|one| Some(100.0 * (one.first.predicted_speedup? / one.measured - 1.0).abs())).collect();
    let scores = vec![
        Score::at_most(
            "A later try, beyond compiling, median (s)",
            median(all.iter().map(|one| one.later.seconds_beyond_compiling())),
            1.5,
        ),
        Score::at_most("Error of the predicted speed-up, median (%)", median(errors.iter().copied()), 2.0),
        Score::at_most("Error of the predicted speed-up, worst (%)", most(errors.iter().copied()), 8.0),
        Score::at_most("Edits without a prediction", (all.len() - errors.len()) as f64, 0.0),
    ];
    let table =
        summary::table("Program | Edit | Predicted | Measured | First try (s) | Later try (s)", all.iter().map(row));
    Results::new(&all, table, scores)
}

fn row(Figures { program, edit, first, later, measured, .. }: &Figures) -> String {
    let without_number = || format!("{}: {}", first.status, first.reason.as_deref().unwrap_or_default());
    let predicted = first.predicted_speedup.map_or_else(without_number, |speedup| format!("{speedup:.3}"));
    let [first, later] = [first, later].map(Tried::seconds_beyond_compiling);
    format!("{program} | {edit} | {predicted} | {measured:.3} | {first:.1} | {later:.1}")
}

pub fn measure_long_run(root: &Folder) -> Result<Results> {
    const ITERATIONS: [u32; 2] = [300, 3000];
    let edit = &improvements::ALL[improvements::ALL.len() - 1];
    let mut tries = Vec::new();
    for iterations in ITERATIONS {
        let subject = Subject::new(edit.program, root, &format!("sed -i 's/>= 1300/>= {iterations}/' driver.f90"))?;
        let [_, later] = try_twice(&subject, edit)?;
        tries.push(later);
    }
    let seconds: Vec<_> = tries.iter().map(Tried::seconds_beyond_compiling).collect();
    let rows = ITERATIONS.iter().zip(&seconds).map(|(iterations, seconds)| format!("{iterations} | {seconds:.1}"));
    let score = Score::at_most("A later try for a run ten times as long, beyond compiling (s)", seconds[1], 1.5);
    Results::new(&tries, summary::table("Iterations | Later try (s)", rows), vec![score])
}
