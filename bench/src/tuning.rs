//! Tries flags on one real program's codelets, and holds what they predict against the program built with those flags.

use crate::folder::{Folder, in_turns};
use crate::programs::{FORTRAN_BUILD, Program};
use crate::{Row, geometric_mean, median};
use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

const BASE: &str = "-O3";
/// Fused operations would round differently, and a variant that does has no time.
const NATIVE: &str = "-march=native -ffp-contract=off";
const ROWS: [&str; 4] = ["-O1", "-O2", "-Os", NATIVE];
/// For each of the two searches, on one region.
const DUEL_PART: f64 = 1.0 / 12.0;

/// Every speed-up is over the plain build at [`BASE`].
#[derive(Serialize)]
pub struct Figures {
    program: &'static str,
    /// For each of [`ROWS`]. Null where a region's variant was rejected.
    predicted: [Option<f64>; 4],
    /// Not a number, and so null, where the compiler lacks the flag.
    measured: [f64; 4],
    variant_seconds: Vec<f64>,
    rebuild_and_run_seconds: f64,
    hybrid_predicted: Option<f64>,
    hybrid_measured: f64,
    same_output: bool,
    /// The largest region's, by the guided and by the random search.
    duel: [f64; 2],
}

/// `build`, with `flags` after the makefile's own.
fn with_flags(build: &str, flags: &str) -> String {
    let added: String = flags.split(' ').map(|flag| format!(" +{flag}")).collect();
    format!("export CCC_OVERRIDE_OPTIONS='#{added}' FCC_OVERRIDE_OPTIONS='#{added}' && {build}")
}

pub fn measure(program: &Program, root: &Folder, rounds: u32, budget: f64) -> Result<Figures> {
    let &Program { name, build, clean, run, .. } = program;
    let folder = program.lay_out(root)?;
    let built_with = |number: usize, flags: &str| {
        let copy = folder.copy(&number.to_string())?;
        copy.seconds(&with_flags(build, flags)).map(|seconds| (copy, seconds))
    };
    let (plain, build_seconds) = built_with(0, BASE)?;
    // flang has no -Os.
    let rows = ROWS.into_iter().enumerate().filter(|(_, flags)| *flags != "-Os" || build != FORTRAN_BUILD);
    let others = rows.map(|(row, flags)| Ok((row, built_with(row + 1, &format!("{BASE} {flags}"))?.0)));
    let others = others.collect::<Result<Vec<_>>>()?;

    eprintln!("{name}: timing the builds with each flag");
    let builds = [&plain].into_iter().chain(others.iter().map(|(_, other)| other));
    let timing = in_turns(&builds.map(|folder| (folder, run)).collect::<Vec<_>>(), rounds)?;
    let mut measured = [f64::NAN; ROWS.len()];
    for (&(row, _), speedup) in others.iter().zip(&timing.speedups[1..]) {
        measured[row] = speedup.value();
    }

    eprintln!("{name}: trying the flags on codelets, and tuning");
    folder.configure_untimed(&with_flags(build, BASE), clean, run)?;
    folder.write(
        "flags.csv",
        ROWS.iter().fold("id,mid_end,back_end\n".to_owned(), |text, row| format!("{text}{row},{row},\n")),
    )?;
    let cere = |command: &str, file: &str| -> Result<Value> {
        Ok(serde_json::from_str(&folder.run(&format!("cere {command} --json > {file}.json && cat {file}.json"))?)?)
    };
    let (listed, tuned) = (cere("flag flags.csv", "flag")?, cere(&format!("tune --budget {budget}"), "tune")?);
    // A hybrid that is slower, or that has other results, fails with 3 or 4 and still has its figures.
    let command = format!("cere hybrid --json --runs {rounds} --regions-file .cere/flags/regions_flags.csv");
    let printed = folder.run(&format!("{command} > hybrid.json || test $? -ge 3 && cat hybrid.json"))?;
    let hybrid: Value = serde_json::from_str(&printed)?;

    let regions = tuned["regions"].as_array().context("tune lists its regions")?;
    let variants = |region: &Value| region["variants"].as_array().cloned().unwrap_or_default();
    let largest = regions.last().and_then(|region| region["name"].as_str()).unwrap_or_default();
    let duel = |search: &str| -> Result<f64> {
        // Neither may find the other's variants compiled.
        folder.run("rm -r .cere/variants")?;
        let options = format!("--region {largest} --search {search} --seed 2 --budget {}", budget * DUEL_PART);
        let region = cere(&format!("tune {options}"), search)?["regions"][0].take();
        let best = variants(&region).into_iter().find(|one| one["id"] == region["best_id"]);
        Ok(best.and_then(|best| best["speedup"].as_f64()).unwrap_or(1.0))
    };
    let timed = regions.iter().flat_map(variants).filter(|one| one["status"] == "ok" && one["same_code_as"].is_null());
    Ok(Figures {
        program: name,
        predicted: ROWS.map(|row| listed["predicted_speedups"][row].as_f64()),
        measured,
        variant_seconds: timed.filter_map(|one| one["seconds"].as_f64()).collect(),
        rebuild_and_run_seconds: build_seconds + timing.seconds[0],
        hybrid_predicted: hybrid["predicted_speedup"].as_f64(),
        // Where nothing won, or the results differ, the user keeps the plain build.
        hybrid_measured: hybrid["measured_speedup"].as_f64().unwrap_or(1.0),
        same_output: hybrid["same_output"] != false,
        duel: [duel("guided")?, duel("random")?],
    })
}

impl Figures {
    /// A flag without a prediction counts as 100% off.
    fn errors(&self) -> impl Iterator<Item = f64> {
        let error = |(predicted, measured): (Option<f64>, f64)| {
            predicted.map_or(100.0, |predicted| 100.0 * (predicted - measured).abs() / predicted.max(measured))
        };
        self.predicted.into_iter().zip(self.measured).filter(|(_, measured)| !measured.is_nan()).map(error)
    }

    fn variant(&self) -> f64 {
        median(self.variant_seconds.iter().copied())
    }
}

pub fn summary(all: &[Figures]) -> Vec<Row> {
    let mean = |figure: fn(&Figures) -> f64| geometric_mean(all.iter().map(figure));
    let hybrids = all.iter().map(|one| one.hybrid_measured);
    vec![
        Row::at_most("One variant, median (s)", median(all.iter().flat_map(|one| one.variant_seconds.clone())), 0.25),
        Row::at_least(
            "A rebuild and run over one variant, geometric mean",
            mean(|one| one.rebuild_and_run_seconds / one.variant()),
            20.0,
        ),
        Row::at_most(
            "Error of the predicted time under a flag, median (%)",
            median(all.iter().flat_map(Figures::errors)),
            5.0,
        ),
        Row::at_least("Hybrid over plain -O3, geometric mean", geometric_mean(hybrids.clone()), 1.10),
        Row::at_least("Hybrid over plain -O3, least", hybrids.fold(f64::INFINITY, f64::min), 0.98),
        Row::at_least(
            "Hybrid over whole-program -O3 -march=native, geometric mean",
            mean(|one| one.hybrid_measured / one.measured[3]),
            1.0,
        ),
        Row::at_least("Guided over random search, geometric mean", mean(|one| one.duel[0] / one.duel[1]), 1.0),
        Row::at_most("Hybrids with another output", all.iter().filter(|one| !one.same_output).count() as f64, 0.0),
    ]
}

/// Each pair of figures is the predicted one and the measured one.
pub fn table(all: &[Figures]) -> String {
    let mut text = format!(
        "| Program | Variant (s) | -O1 | -O2 | -Os | -march=native | Hybrid | Guided | Random |\n|{}\n",
        "---|".repeat(9)
    );
    for one in all {
        let both = |(predicted, measured): (Option<f64>, f64)| {
            if measured.is_nan() {
                return "-".into();
            }
            format!("{} / {measured:.2}", predicted.map_or("none".into(), |predicted| format!("{predicted:.2}")))
        };
        let pairs = one.predicted.into_iter().zip(one.measured).chain([(one.hybrid_predicted, one.hybrid_measured)]);
        let (pairs, [guided, random]) = (pairs.map(both).collect::<Vec<_>>().join(" | "), one.duel);
        text += &format!("| {} | {:.2} | {pairs} | {guided:.2} | {random:.2} |\n", one.program, one.variant());
    }
    text
}
