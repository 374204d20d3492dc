//! Predicts an OpenMP program's run with two threads from codelets that were captured with one.

use crate::Row;
use crate::folder::{Folder, in_turns};
use crate::programs::Program;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub const SQUISH: Program = Program {
    name: "libsquish",
    prepare: |folder| folder.write("driver.cpp", include_str!("../programs/squish_driver.cpp")),
    build: "cerec++ -O2 -fopenmp -DSQUISH_USE_OPENMP -I. *.cpp -o driver",
    clean: "rm -f driver",
    run: "./driver",
};

/// The speed-ups are of two threads over one.
#[derive(Serialize)]
pub struct Figures {
    program: &'static str,
    run_seconds: f64,
    predicted: f64,
    measured: f64,
    /// The 95% interval of the measured one.
    interval: [f64; 2],
    /// Of the time, in percent.
    error: f64,
    unpredicted: f64,
    unverified: f64,
}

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

pub fn measure(program: &Program, root: &Folder, rounds: u32) -> Result<Figures> {
    let &Program { name, build, clean, run, .. } = program;
    let folder = program.lay_out(root)?;
    folder.run(build)?;
    let alone = folder.copy("alone")?;
    let together = folder.copy("together")?;

    eprintln!("{name}: capturing with one thread");
    let with = |threads: u32| format!("export OMP_NUM_THREADS={threads} && {run}");
    folder.configure_untimed(build, clean, &with(1))?;
    let Scaling { predictions } = serde_json::from_str(&folder.run("cere scale --json --threads 2")?)?;
    let &Prediction { speedup, unpredicted, unverified } = predictions.first().context("no prediction")?;
    let predicted = speedup.with_context(|| format!("{unpredicted}% of the run has no time with two threads"))?;

    eprintln!("{name}: timing the runs");
    let timing = in_turns(&[(&alone, &with(1)), (&together, &with(2))], rounds)?;
    let measured = timing.speedups[1].value();
    let error = 100.0 * (measured / predicted - 1.0).abs();
    Ok(Figures {
        program: name,
        run_seconds: timing.seconds[0],
        predicted,
        measured,
        interval: timing.speedups[1].interval(),
        error,
        unpredicted,
        unverified,
    })
}

pub fn table(one: &Figures) -> String {
    let Figures { program, run_seconds, predicted, measured, unpredicted, unverified, .. } = one;
    format!(
        "| Program | Run (s) | Predicted speed-up | Measured | Unverified (%) | Unpredicted (%) |\n|---|---|---|---|---|---|\n\
         | {program} | {run_seconds:.1} | {predicted:.2} | {measured:.2} | {unverified:.1} | {unpredicted:.1} |\n"
    )
}

pub fn summary(one: &Figures) -> Vec<Row> {
    vec![Row::at_most("Error of the time with two threads, predicted from one (%)", one.error, 10.0)]
}
