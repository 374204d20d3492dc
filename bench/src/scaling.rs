//! Predicts an OpenMP program's run with two threads from codelets that were captured with one, and then times that run.

use crate::folder::{Folder, in_turns};
use crate::programs::Program;
use crate::summary::{self, Results, Score};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub const SQUISH: Program = Program {
    name: "libsquish",
    prepare: |folder| folder.write("driver.cpp", include_str!("../programs/squish_driver.cpp")),
    build: "cerec++ -O2 -fopenmp -DSQUISH_USE_OPENMP -I. *.cpp -o driver",
    clean: "rm -f driver",
    run: "./driver",
};

#[derive(Serialize)]
struct Figures {
    program: &'static str,
    run_seconds: f64,
    /// These are speed-ups of two threads over one.
    predicted: f64,
    measured: f64,
    /// The 95% interval of the measured one.
    interval: [f64; 2],
    /// The error of the predicted time, in percent.
    error: f64,
    unpredicted: f64,
    unverified: f64,
}

/// What we need of the JSON of `scale`.
#[derive(Deserialize)]
struct Scaling {
    predictions: Vec<Prediction>,
}

#[derive(Deserialize)]
struct Prediction {
    speedup: Option<f64>,
    unpredicted: f64,
    unverified: f64,
}

pub fn measure(program: &Program, root: &Folder, rounds: u32) -> Result<Results> {
    let figures = measure_program(program, root, rounds)?;
    let table = table(&figures);
    let score = Score::at_most("Error of the time with two threads, predicted from one (%)", figures.error, 10.0);
    Results::new(&[figures], table, vec![score])
}

fn measure_program(program: &Program, root: &Folder, rounds: u32) -> Result<Figures> {
    let &Program { name, build, clean, run, .. } = program;
    let folder = program.lay_out(root)?;
    folder.run(build)?;
    let alone = folder.copy("alone")?;
    let together = folder.copy("together")?;
    let run_with = |threads: u32| format!("export OMP_NUM_THREADS={threads} && {run}");

    eprintln!("{name}: capturing with one thread");
    folder.configure(build, clean, &run_with(1))?;
    let Scaling { predictions } = folder.json("cere scale --json --threads 2")?;
    let &Prediction { speedup, unpredicted, unverified } = predictions.first().context("no prediction")?;
    let predicted = speedup.with_context(|| format!("{unpredicted}% of the run has no time with two threads"))?;

    eprintln!("{name}: timing the runs");
    let timing = in_turns(&[(&alone, &run_with(1)), (&together, &run_with(2))], rounds)?;
    let measured = timing.speedups[1];
    Ok(Figures {
        program: name,
        run_seconds: timing.seconds[0],
        predicted,
        measured: measured.value(),
        interval: measured.interval(),
        error: 100.0 * (measured.value() / predicted - 1.0).abs(),
        unpredicted,
        unverified,
    })
}

fn table(figures: &Figures) -> String {
    let Figures { program, run_seconds, predicted, measured, unpredicted, unverified, .. } = figures;
    summary::table(
        "Program | Run (s) | Predicted speed-up | Measured | Unverified (%) | Unpredicted (%)",
        [format!("{program} | {run_seconds:.1} | {predicted:.2} | {measured:.2} | {unverified:.1} | {unpredicted:.1}")],
    )
}
