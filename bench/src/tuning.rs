//! Tries flags on the real programs' codelets, and holds what they predict against the programs built with those flags.

use crate::folder::{Folder, in_turns};
use crate::programs::{FORTRAN_BUILD, Program};
use crate::summary::{self, Results, Score, geometric_mean, least};
use anyhow::{Context, Result};
use cere_statistics::median;
use serde::Serialize;
use serde_json::Value;

const BASE: &str = "-O3";
/// With `-march=native`, fused operations would round differently, and a variant that does has no time.
const ROWS: [&str; 4] = ["-O1", "-O2", "-Os", "-march=native -ffp-contract=off"];
const NATIVE_ROW: usize = 3;
/// In the duel, each of the two searches gets this part of the budget, on one region.
const DUEL_PART: f64 = 1.0 / 12.0;

/// Every speed-up is over the plain build at [`BASE`].
#[derive(Serialize)]
struct Figures {
    program: &'static str,
    /// There is one for each of [`ROWS`], unless a region's variant was rejected.
    predicted: [Option<f64>; ROWS.len()],
    /// There is one for each of [`ROWS`], unless the compiler lacks the flag.
    measured: [Option<f64>; ROWS.len()],
    variant_seconds: Vec<f64>,
    rebuild_and_run_seconds: f64,
    hybrid_predicted: Option<f64>,
    hybrid_measured: f64,
    same_output: bool,
    /// The largest region's speed-up by the guided search, and by the random one.
    duel: [f64; 2],
}

/// What was measured on whole programs that were built with each row.
struct WholeBuilds {
    speedups: [Option<f64>; ROWS.len()],
    rebuild_and_run_seconds: f64,
}

/// Each program is tuned for `budget` seconds.
pub fn measure(programs: &[&Program], root: &Folder, rounds: u32, budget: f64) -> Result<Results> {
    let all = programs.iter().map(|program| measure_program(program, root, rounds, budget));
    let all = all.collect::<Result<Vec<_>>>()?;
    Results::new(&all, table(&all), scores(&all))
}

fn measure_program(program: &Program, root: &Folder, rounds: u32, budget: f64) -> Result<Figures> {
    let folder = program.lay_out(root)?;
    let whole = time_whole_builds(program, &folder, rounds)?;

    eprintln!("{}: trying the flags on codelets, and tuning", program.name);
    folder.configure(&with_flags(program.build, BASE), program.clean, program.run)?;
    let rows = ROWS.map(|row| format!("{row},{row},\n")).concat();
    folder.write("flags.csv", format!("id,mid_end,back_end\n{rows}"))?;
    let listed = cere(&folder, "flag flags.csv", "flag")?;
    let tuned = cere(&folder, &format!("tune --budget {budget}"), "tune")?;
    // A hybrid that is slower, or that has other results, fails with 3 or 4 and still has its figures.
    let command = format!("cere hybrid --json --runs {rounds} --regions-file .cere/flags/regions_flags.csv");
    let hybrid: Value = folder.json(&format!("{command} > hybrid.json || test $? -ge 3 && cat hybrid.json"))?;

    let regions = tuned["regions"].as_array().context("tune lists its regions")?;
    let largest = regions.last().and_then(|region| region["name"].as_str()).unwrap_or_default();
    let duel = |search| best_speedup(&folder, largest, search, budget * DUEL_PART);
    let is_timed = |variant: &&Value| variant["status"] == "ok" && variant["same_code_as"].is_null();
    let timed = regions.iter().flat_map(variants).filter(is_timed);
    Ok(Figures {
        program: program.name,
        predicted: ROWS.map(|row| listed["predicted_speedups"][row].as_f64()),
        measured: whole.speedups,
        variant_seconds: timed.filter_map(|variant| variant["seconds"].as_f64()).collect(),
        rebuild_and_run_seconds: whole.rebuild_and_run_seconds,
        hybrid_predicted: hybrid["predicted_speedup"].as_f64(),
        // Where nothing won, or the results differ, the user keeps the plain build.
        hybrid_measured: hybrid["measured_speedup"].as_f64().unwrap_or(1.0),
        same_output: hybrid["same_output"] != false,
        duel: [duel("guided")?, duel("random")?],
    })
}

/// Makes a build command that puts `flags` after the makefile's own.
fn with_flags(build: &str, flags: &str) -> String {
    let added: String = flags.split(' ').map(|flag| format!(" +{flag}")).collect();
    format!("export CCC_OVERRIDE_OPTIONS='#{added}' FCC_OVERRIDE_OPTIONS='#{added}' && {build}")
}

fn time_whole_builds(program: &Program, folder: &Folder, rounds: u32) -> Result<WholeBuilds> {
    let &Program { name, build, run, .. } = program;
    let plain = folder.copy("0")?;
    let build_seconds = plain.seconds(&with_flags(build, BASE))?;
    let mut others = Vec::new();
    for (row, flags) in ROWS.into_iter().enumerate() {
        // flang has no -Os.
        if flags == "-Os" && build == FORTRAN_BUILD {
            continue;
        }
        let copy = folder.copy(&(row + 1).to_string())?;
        copy.run(&with_flags(build, &format!("{BASE} {flags}")))?;
        others.push((row, copy));
    }

    eprintln!("{name}: timing the builds with each flag");
    let mut scripts = vec![(&plain, run)];
    scripts.extend(others.iter().map(|(_, copy)| (copy, run)));
    let timing = in_turns(&scripts, rounds)?;
    let mut speedups = [None; ROWS.len()];
    for (&(row, _), speedup) in others.iter().zip(&timing.speedups[1..]) {
        speedups[row] = Some(speedup.value());
    }
    Ok(WholeBuilds { speedups, rebuild_and_run_seconds: build_seconds + timing.seconds[0] })
}

/// Runs a command of `cere`, and leaves its JSON in a file of that name, for a later look.
fn cere(folder: &Folder, command: &str, name: &str) -> Result<Value> {
    folder.json(&format!("cere {command} --json > {name}.json && cat {name}.json"))
}

fn variants(region: &Value) -> &[Value] {
    region["variants"].as_array().map_or(&[], Vec::as_slice)
}

/// Returns the speed-up that one search finds for one region.
fn best_speedup(folder: &Folder, region: &str, search: &str, seconds: f64) -> Result<f64> {
    // Neither search may find the other's variants compiled.
    folder.run("rm -r .cere/variants")?;
    let found = cere(folder, &format!("tune --region {region} --search {search} --seed 2 --budget {seconds}"), search)?;
    let region = &found["regions"][0];
    let best = variants(region).iter().find(|variant| variant["id"] == region["best_id"]);
    Ok(best.and_then(|best| best["speedup"].as_f64()).unwrap_or(1.0))
}

impl Figures {
    /// Lists each row's error, in percent. A row without a prediction counts as 100% off.
    fn errors(&self) -> Vec<f64> {
        let mut errors = Vec::new();
        for (predicted, measured) in self.predicted.into_iter().zip(self.measured) {
            if let Some(measured) = measured {
                let error = |predicted: f64| 100.0 * (predicted - measured).abs() / predicted.max(measured);
                errors.push(predicted.map_or(100.0, error));
            }
        }
        errors
    }

    fn seconds_of_a_variant(&self) -> f64 {
        median(self.variant_seconds.iter().copied())
    }
}

fn scores(all: &[Figures]) -> Vec<Score> {
    let mean = |figure: fn(&Figures) -> f64| geometric_mean(all.iter().map(figure));
    let variant_seconds = median(all.iter().flat_map(|program| program.variant_seconds.clone()));
    let rebuild_over_variant = mean(|program| program.rebuild_and_run_seconds / program.seconds_of_a_variant());
    let error = median(all.iter().flat_map(Figures::errors));
    let hybrids = || all.iter().map(|program| program.hybrid_measured);
    let over_native = mean(|program| program.hybrid_measured / program.measured[NATIVE_ROW].unwrap_or(f64::NAN));
    let guided_over_random = mean(|program| program.duel[0] / program.duel[1]);
    let with_other_output = all.iter().filter(|program| !program.same_output).count();
    vec![
        Score::at_most("One variant, median (s)", variant_seconds, 0.25),
        Score::at_least("A rebuild and run over one variant, geometric mean", rebuild_over_variant, 20.0),
        Score::at_most("Error of the predicted time under a flag, median (%)", error, 5.0),
        Score::at_least("Hybrid over plain -O3, geometric mean", geometric_mean(hybrids()), 1.10),
        Score::at_least("Hybrid over plain -O3, least", least(hybrids()), 0.98),
        Score::at_least("Hybrid over whole-program -O3 -march=native, geometric mean", over_native, 1.0),
        Score::at_least("Guided over random search, geometric mean", guided_over_random, 1.0),
        Score::at_most("Hybrids with another output", with_other_output as f64, 0.0),
    ]
}

fn table(all: &[Figures]) -> String {
    let row = |figures: &Figures| {
        let mut cells = vec![figures.program.to_owned(), format!("{:.2}", figures.seconds_of_a_variant())];
        for (predicted, measured) in figures.predicted.into_iter().zip(figures.measured) {
            cells.push(measured.map_or("-".into(), |measured| predicted_and_measured(predicted, measured)));
        }
        cells.push(predicted_and_measured(figures.hybrid_predicted, figures.hybrid_measured));
        cells.extend(figures.duel.map(|speedup| format!("{speedup:.2}")));
        cells.join(" | ")
    };
    let headings = "Program | Variant (s) | -O1 | -O2 | -Os | -march=native | Hybrid | Guided | Random";
    summary::table(headings, all.iter().map(row))
}

fn predicted_and_measured(predicted: Option<f64>, measured: f64) -> String {
    let predicted = predicted.map_or("none".into(), |predicted| format!("{predicted:.2}"));
    format!("{predicted} / {measured:.2}")
}
