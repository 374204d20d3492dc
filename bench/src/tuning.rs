//! Tunes the real programs, and measures what that gains and costs.

use crate::folder::{Folder, in_turns};
use crate::programs::Program;
use crate::summary::{self, Results, Score, geometric_mean, least};
use anyhow::{Context, Result};
use cere_statistics::median;
use serde::Serialize;
use serde_json::Value;

const BASE: &str = "-O3";
/// Without the second flag, fused operations would round differently, as no winner may.
const NATIVE: &str = "-march=native -ffp-contract=off";
/// In the duel, each of the two searches gets this part of the budget, on one region.
const DUEL_PART: f64 = 1.0 / 12.0;

/// Every speed-up is over the plain build at [`BASE`].
#[derive(Serialize)]
struct Figures {
    program: &'static str,
    /// The whole program, built with [`NATIVE`].
    native: f64,
    variant_seconds: Vec<f64>,
    rebuild_and_run_seconds: f64,
    hybrid_measured: f64,
    same_output: bool,
    /// The largest region's speed-up by the guided search, and by the random one.
    duel: [f64; 2],
}

/// Each program is tuned for `budget` seconds.
pub fn measure(programs: &[&Program], root: &Folder, rounds: u32, budget: f64) -> Result<Results> {
    let all = programs.iter().map(|program| measure_program(program, root, rounds, budget));
    let all = all.collect::<Result<Vec<_>>>()?;
    Results::new(&all, table(&all), scores(&all))
}

fn measure_program(program: &Program, root: &Folder, rounds: u32, budget: f64) -> Result<Figures> {
    let folder = program.lay_out(root)?;
    let plain = folder.copy("plain")?;
    let build_seconds = plain.seconds(&with_flags(program.build, BASE))?;
    let native = folder.copy("native")?;
    native.run(&with_flags(program.build, &format!("{BASE} {NATIVE}")))?;
    let timing = in_turns(&[(&plain, program.run), (&native, program.run)], rounds)?;

    eprintln!("{}: tuning", program.name);
    folder.configure(&with_flags(program.build, BASE), program.clean, program.run)?;
    let tuned = cere(&folder, &format!("tune --regions-only --budget {budget}"), "tune")?;
    let hybrid = hybrid(&folder, rounds)?;

    let regions = tuned["regions"].as_array().context("tune lists its regions")?;
    let largest = regions.last().and_then(|region| region["name"].as_str()).unwrap_or_default();
    let duel = |search| best_speedup(&folder, largest, search, budget * DUEL_PART);
    let is_timed = |variant: &&Value| variant["status"] == "ok" && variant["same_code_as"].is_null();
    let timed = regions.iter().flat_map(variants).filter(is_timed);
    Ok(Figures {
        program: program.name,
        native: timing.speedups[1].value(),
        variant_seconds: timed.filter_map(|variant| variant["seconds"].as_f64()).collect(),
        rebuild_and_run_seconds: build_seconds + timing.seconds[0],
        // Where nothing won, or the results differ, the user keeps the plain build.
        hybrid_measured: hybrid["measured_speedup"].as_f64().unwrap_or(1.0),
        same_output: hybrid["same_output"] != false,
        duel: [duel("guided")?, duel("random")?],
    })
}

/// Makes a build command that puts `flags` after the makefile's own.
pub fn with_flags(build: &str, flags: &str) -> String {
    let added: String = flags.split(' ').map(|flag| format!(" +{flag}")).collect();
    format!("export CCC_OVERRIDE_OPTIONS='#{added}' FCC_OVERRIDE_OPTIONS='#{added}' && {build}")
}

/// Builds the winners in, and returns the JSON of that.
pub fn hybrid(folder: &Folder, rounds: u32) -> Result<Value> {
    // A hybrid that is slower, or that has other results, fails with 3 or 4 and still has its figures.
    let command = format!("cere hybrid --json --runs {rounds} --regions-file .cere/flags/regions_flags.csv");
    folder.json(&format!("{command} > hybrid.json || test $? -ge 3 && cat hybrid.json"))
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
    fn seconds_of_a_variant(&self) -> f64 {
        median(self.variant_seconds.iter().copied())
    }
}

fn scores(all: &[Figures]) -> Vec<Score> {
    let mean = |figure: fn(&Figures) -> f64| geometric_mean(all.iter().map(figure));
    let variant_seconds = median(all.iter().flat_map(|program| program.variant_seconds.clone()));
    let rebuild_over_variant = mean(|program| program.rebuild_and_run_seconds / program.seconds_of_a_variant());
    let hybrids = || all.iter().map(|program| program.hybrid_measured);
    let over_native = mean(|program| program.hybrid_measured / program.native);
    let guided_over_random = mean(|program| program.duel[0] / program.duel[1]);
    let with_other_output = all.iter().filter(|program| !program.same_output).count();
    vec![
        Score::at_most("One variant, median (s)", variant_seconds, 0.25),
        Score::at_least("A rebuild and run over one variant, geometric mean", rebuild_over_variant, 20.0),
        Score::at_least("Hybrid over plain -O3, geometric mean", geometric_mean(hybrids()), 1.10),
        Score::at_least("Hybrid over plain -O3, least", least(hybrids()), 0.98),
        Score::at_least("Hybrid over whole-program -O3 -march=native, geometric mean", over_native, 1.0),
        Score::at_least("Guided over random search, geometric mean", guided_over_random, 1.0),
        Score::at_most("Hybrids with another output", with_other_output as f64, 0.0),
    ]
}

fn table(all: &[Figures]) -> String {
    let row = |figures: &Figures| {
        let Figures { program, native, hybrid_measured, duel: [guided, random], .. } = figures;
        let seconds = figures.seconds_of_a_variant();
        format!("{program} | {seconds:.2} | {native:.2} | {hybrid_measured:.2} | {guided:.2} | {random:.2}")
    };
    summary::table("Program | Variant (s) | -march=native | Hybrid | Guided | Random", all.iter().map(row))
}
