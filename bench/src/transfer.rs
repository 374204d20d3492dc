//! Holds what `cere` predicts for a change against the program that is really built with it.

use crate::folder::{Folder, in_turns};
use crate::programs::Program;
use crate::summary::{self, Results, Score, geometric_mean, most};
use crate::tuning::{hybrid, with_flags};
use anyhow::Result;
use cere_statistics::median;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Each has a heading and its flags. With fused operations, a program would round differently and have no prediction.
const ROWS: [(&str, &str); 7] = [
    ("-O1", "-O1"),
    ("-Os", "-Os"),
    ("-O3", "-O3"),
    ("native", "-march=native -ffp-contract=off"),
    ("512 bits", "-march=native -ffp-contract=off -mprefer-vector-width=512"),
    ("no vectors", "-fno-vectorize"),
    ("unrolled", "-funroll-loops"),
];
const WINNERS: &str = "Winners";
/// A change is slower if it is measured below this.
const SLOWER: f64 = 0.99;

/// What we need of a prediction's JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Prediction {
    speedup: Option<f64>,
    interval: Option<[f64; 2]>,
    reason: Option<String>,
    basis: Option<String>,
}

#[derive(Deserialize)]
pub struct Flagged {
    pub predictions: BTreeMap<String, Prediction>,
}

#[derive(Deserialize)]
struct Hybrid {
    prediction: Prediction,
    measured_speedup: Option<f64>,
}

#[derive(Serialize)]
pub struct Change {
    pub predicted: Prediction,
    pub measured: f64,
}

/// Every speed-up is over the program as its own build makes it.
#[derive(Serialize)]
struct Figures {
    program: &'static str,
    /// A row that the compiler refuses is missing, and so are the winners if there are none.
    changes: BTreeMap<&'static str, Change>,
    /// The time of `cere flag` for one row, once the slices have been captured.
    row_seconds: f64,
    rebuild_and_run_seconds: f64,
}

/// Each program is tuned for `budget` seconds.
pub fn measure(programs: &[&Program], root: &Folder, rounds: u32, budget: f64) -> Result<Results> {
    let all = programs.iter().map(|program| measure_program(program, root, rounds, budget));
    let all = all.collect::<Result<Vec<_>>>()?;
    Results::new(&all, table(&all), scores(&all))
}

fn measure_program(program: &Program, root: &Folder, rounds: u32, budget: f64) -> Result<Figures> {
    let &Program { name, build, clean, run, .. } = program;
    let folder = program.lay_out(root)?;
    let plain = folder.copy("plain")?;
    let build_seconds = plain.seconds(build)?;
    let mut builds = Vec::new();
    for (position, (heading, flags)) in ROWS.into_iter().enumerate() {
        let copy = folder.copy(&position.to_string())?;
        if copy.run(&with_flags(build, flags)).is_ok() {
            builds.push((heading, flags, copy));
        }
    }

    eprintln!("{name}: timing the builds with each flag");
    let scripts: Vec<_> =
        [&plain].into_iter().chain(builds.iter().map(|(.., copy)| copy)).map(|copy| (copy, run)).collect();
    let timing = in_turns(&scripts, rounds)?;

    eprintln!("{name}: predicting");
    folder.configure(build, clean, run)?;
    // A row without flags has all that is needed captured, and costs little else.
    folder.run("printf 'id,mid_end,back_end\\n0,,\\n' > flags.csv && cere flag flags.csv")?;
    let rows: String = builds.iter().map(|(heading, flags, _)| format!("{heading},{flags},\n")).collect();
    folder.write("flags.csv", format!("id,mid_end,back_end\n{rows}"))?;
    let flag_seconds = folder.seconds("cere flag flags.csv --json > flag.json")?;
    let Flagged { predictions } = folder.json("cat flag.json")?;
    let mut changes = BTreeMap::new();
    for (&(heading, ..), measured) in builds.iter().zip(&timing.speedups[1..]) {
        changes.insert(heading, Change { predicted: predictions[heading].clone(), measured: measured.value() });
    }

    eprintln!("{name}: tuning");
    folder.run(&format!("cere tune --regions-only --budget {budget} --json > tune.json"))?;
    let outcome = hybrid(&folder, rounds)?;
    let has_winners = outcome["regions"].as_array().is_some_and(|regions| !regions.is_empty());
    if let (true, Hybrid { prediction, measured_speedup: Some(measured) }) =
        (has_winners, serde_json::from_value(outcome)?)
    {
        changes.insert(WINNERS, Change { predicted: prediction, measured });
    }
    Ok(Figures {
        program: name,
        changes,
        row_seconds: flag_seconds / builds.len() as f64,
        rebuild_and_run_seconds: build_seconds + timing.seconds[0],
    })
}

impl Change {
    /// In percent. A change without a prediction has none.
    pub fn error(&self) -> Option<f64> {
        Some(100.0 * (self.predicted.speedup? / self.measured - 1.0).abs())
    }

    pub fn is_by_whole_runs(&self) -> bool {
        self.predicted.basis.as_deref() == Some("runs")
    }

    /// An `r` marks a prediction by whole runs.
    pub fn cell(&self) -> String {
        let predicted = self.predicted.speedup.map_or("none".into(), |speedup| format!("{speedup:.2}"));
        format!("{predicted}{} / {:.2}", if self.is_by_whole_runs() { "r" } else { "" }, self.measured)
    }

    fn is_falsely_called_faster(&self) -> bool {
        let least = self.predicted.interval.map(|[low, _]| low).or(self.predicted.speedup);
        least.is_some_and(|least| least > 1.0) && self.measured < SLOWER
    }

    fn is_within_interval(&self) -> Option<bool> {
        // Identical code has an interval of no width, which would only test the judge.
        self.predicted
            .interval
            .filter(|[low, high]| low < high)
            .map(|[low, high]| (low..=high).contains(&self.measured))
    }
}

fn scores(all: &[Figures]) -> Vec<Score> {
    let changes = || all.iter().flat_map(|program| program.changes.values());
    let errors: Vec<_> = changes().filter_map(Change::error).collect();
    let held: Vec<_> = changes().filter_map(Change::is_within_interval).collect();
    let percent_held = 100.0 * held.iter().filter(|&&is_held| is_held).count() as f64 / held.len() as f64;
    let false_gains = changes().filter(|change| change.is_falsely_called_faster()).count();
    let gain = geometric_mean(all.iter().map(|program| program.rebuild_and_run_seconds / program.row_seconds));
    vec![
        Score::at_most("Error of the predicted speed-up, median (%)", median(errors.iter().copied()), 1.5),
        Score::at_most("Error of the predicted speed-up, worst (%)", most(errors.iter().copied()), 6.0),
        Score::at_most("Changes without a prediction", (changes().count() - errors.len()) as f64, 0.0),
        Score::at_most("Changes called faster that are slower by over 1%", false_gains as f64, 0.0),
        Score::at_least("Intervals that hold the measured value (%)", percent_held, 90.0),
        Score::at_least("A rebuild and run over one row of `cere flag`, geometric mean", gain, 30.0),
    ]
}

fn table(all: &[Figures]) -> String {
    let headings: Vec<_> = ROWS.iter().map(|&(heading, _)| heading).chain([WINNERS]).collect();
    let row = |figures: &Figures| {
        let cells: Vec<_> =
            headings.iter().map(|heading| figures.changes.get(heading).map_or("-".into(), Change::cell)).collect();
        format!("{} | {} | {:.1}", figures.program, cells.join(" | "), figures.row_seconds)
    };
    summary::table(&format!("Program | {} | Row (s)", headings.join(" | ")), all.iter().map(row))
}
