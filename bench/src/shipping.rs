//! Holds the build that `cere ship` describes against the recipes that an engineer would try by hand.

use crate::folder::{Folder, in_turns, in_turns_with};
use crate::programs::Program;
use crate::summary::{self, Results, Score, geometric_mean, least};
use crate::tuning::with_flags;
use anyhow::{Context, Result};
use cere_statistics::median;
use cere_turns::Precision;
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeMap;

const BASE: &str = "-O3";
/// The first of these that keeps the program's results is the processor's recipe.
const NATIVE: [&str; 2] = ["-O3 -march=native", "-O3 -march=native -ffp-contract=off"];
const LINKS: [&str; 3] = ["", " -flto=thin -fuse-ld=lld", " -flto -fuse-ld=lld"];
/// All recipes get a quick look, and this many are timed again beside the shipped build.
const LEADERS: usize = 2;

/// Every speed-up is over the build at [`BASE`].
#[derive(Serialize)]
struct Figures {
    program: &'static str,
    /// A recipe that does not build, or that has other results, is missing.
    recipes: BTreeMap<String, f64>,
    best_recipe: String,
    /// These two come from a second timing, since the best of many times is partly luck.
    best_recipe_again: f64,
    shipped: f64,
    /// How many flags and pragmas each file has whose winner was kept.
    flags_of_files: Vec<usize>,
    on_slices: FileSearch,
    on_whole_builds: FileSearch,
    tune_seconds: f64,
    rebuild_and_run_seconds: f64,
}

/// What the search for the files' flags has come to.
#[derive(Serialize)]
struct FileSearch {
    trials: u64,
    /// The speed-up over the recipe of `cere tune`, as that command has measured it.
    gain: f64,
}

fn files(tuned: &Value) -> impl Iterator<Item = &Value> {
    tuned["stages"]["files"].as_array().into_iter().flatten()
}

fn kept_files(tuned: &Value) -> impl Iterator<Item = &Value> {
    files(tuned).filter(|file| file["kept"] == true)
}

impl FileSearch {
    /// Counts only the files that were timed in the given way, since whole builds also take over where slices fail.
    fn of(tuned: &Value, by_whole_builds: bool) -> Self {
        let is_counted = |file: &&Value| file["by_whole_builds"] == by_whole_builds;
        Self {
            trials: files(tuned).filter(is_counted).filter_map(|file| file["trials"].as_u64()).sum(),
            gain: kept_files(tuned)
                .filter(is_counted)
                .filter_map(|file| file["measured"]["speedup"].as_f64())
                .product(),
        }
    }
}

/// Each program is tuned for `budget` seconds.
pub fn measure(programs: &[&Program], root: &Folder, rounds: u32, budget: f64) -> Result<Results> {
    let all = programs.iter().map(|program| measure_program(program, root, rounds, budget));
    let all = all.collect::<Result<Vec<_>>>()?;
    Results::new(&all, table(&all), scores(&all))
}

/// Runs the program, and returns all that it prints and writes, but for its own reports of time and memory.
fn results(program: &Program, folder: &Folder) -> Result<String> {
    let run = program.run;
    folder.output(&format!(
        "touch started && ({run}) > printed && grep -aiv 'time\\|memory' printed; find . -type f -newer started ! -name printed -exec cksum {{}} + | sort"
    ))
}

struct Rivals<'a> {
    program: &'a Program,
    sources: &'a Folder,
    right_results: String,
    /// Each recipe comes with the folder that it is built in.
    builds: Vec<(String, Folder)>,
}

impl Rivals<'_> {
    /// Returns whether the recipe builds and keeps the results.
    fn add(&mut self, name: String, flags: &str) -> Result<bool> {
        let copy = self.sources.copy(&self.builds.len().to_string())?;
        let outcome = copy.run(&with_flags(self.program.build, flags)).and_then(|()| results(self.program, &copy));
        let is_right = outcome.is_ok_and(|results| results == self.right_results);
        if is_right {
            self.builds.push((name, copy));
        }
        Ok(is_right)
    }

    /// Adds the other five recipes that have these flags.
    fn add_links_and_profile(&mut self, flags: &str) -> Result<()> {
        let training = self.sources.copy("training")?;
        training.run(&with_flags(self.program.build, &format!("{flags} -fprofile-generate")))?;
        training.run(&format!("export LLVM_PROFILE_FILE=$PWD/%m.profraw && {}", self.program.run))?;
        training.run(r#""$(cerec -print-prog-name=llvm-profdata)" merge -o merged.profdata *.profraw"#)?;
        let profile = format!("-fprofile-use={}/merged.profdata", training.path.display());
        for link in LINKS {
            let name = format!("{flags}{link}");
            self.add(format!("{name} with a profile"), &format!("{name} {profile}"))?;
            if !link.is_empty() {
                self.add(name.clone(), &name)?;
            }
        }
        Ok(())
    }
}

/// Builds from the shipped files in a fresh copy. A build without make gets the flags that the summary lists.
fn build_shipped(program: &Program, tuned: &Folder, shipment: &Value, copy: &Folder) -> Result<()> {
    let files = tuned.path.join("tuning");
    let files = files.display();
    copy.run(&format!("test ! -e {files}/tuning.patch || patch -p1 < {files}/tuning.patch"))?;
    if shipment["files_unused"].is_null() {
        return copy.run(&format!("export MAKEFILES=tuning.mk MAKEFLAGS=-I{files} && {}", program.build));
    }
    let summary = tuned.output("sed -n '/^## Flags/,$ s/^    [^:]*: //p' tuning/tuning.md")?;
    let flags = Vec::from_iter(summary.split_whitespace()).join(" ");
    copy.run(&with_flags(program.build, &flags.replace("FOLDER", &files.to_string())))
}

fn measure_program(program: &Program, root: &Folder, rounds: u32, budget: f64) -> Result<Figures> {
    let &Program { name, build, clean, run, .. } = program;
    let sources = program.lay_out(root)?;
    let base = sources.copy("0")?;
    let build_seconds = base.seconds(&with_flags(build, BASE))?;
    let right_results = results(program, &base)?;
    let mut rivals = Rivals { program, sources: &sources, right_results, builds: vec![(BASE.into(), base.clone())] };
    rivals.add_links_and_profile(BASE)?;
    for flags in NATIVE {
        if rivals.add(flags.into(), flags)? {
            rivals.add_links_and_profile(flags)?;
            break;
        }
    }

    eprintln!("{name}: timing {} stock recipes", rivals.builds.len());
    let timing = in_turns_with(&Vec::from_iter(rivals.builds.iter().map(|(_, copy)| (copy, run))), Precision::GLANCE)?;
    let speedups = || rivals.builds.iter().zip(timing.speedups.iter().map(|speedup| speedup.value()));
    let mut leaders = Vec::from_iter(speedups());
    leaders.sort_by(|(_, one), (_, other)| other.total_cmp(one));
    leaders.truncate(LEADERS);

    eprintln!("{name}: tuning");
    let tuned = sources.copy("tuned")?;
    tuned.configure(build, clean, run)?;
    let tune_seconds = tuned.seconds(&format!("cere tune --budget {budget} --json > tune.json"))?;
    let found: Value = tuned.json("cat tune.json")?;
    let shipment = tuned.json("cere ship -o tuning --json > ship.json && cat ship.json")?;
    let shipped = sources.copy("shipped")?;
    build_shipped(program, &tuned, &shipment, &shipped)?;
    anyhow::ensure!(results(program, &shipped)? == rivals.right_results, "the shipped {name} has other results");
    let finalists = [&base, &shipped].into_iter().chain(leaders.iter().map(|((_, copy), _)| copy));
    let last = in_turns(&Vec::from_iter(finalists.map(|copy| (copy, run))), rounds)?;
    let again = leaders.iter().zip(&last.speedups[2..]).map(|(((recipe, _), _), speedup)| (recipe, speedup.value()));
    let (best_recipe, best_recipe_again) =
        again.max_by(|(_, one), (_, other)| one.total_cmp(other)).context("no recipe")?;

    eprintln!("{name}: tuning by whole builds");
    let command = format!("cere tune --budget {budget} --whole-builds --json");
    let found_by_builds = tuned.json(&format!("{command} > builds.json && cat builds.json"))?;
    let figures = Figures {
        program: name,
        recipes: speedups().map(|((recipe, _), speedup)| (recipe.clone(), speedup)).collect(),
        best_recipe: best_recipe.clone(),
        best_recipe_again,
        shipped: last.speedups[1].value(),
        flags_of_files: kept_files(&found).filter_map(|file| file["gains"].as_array().map(Vec::len)).collect(),
        on_slices: FileSearch::of(&found, false),
        on_whole_builds: FileSearch::of(&found_by_builds, true),
        tune_seconds,
        rebuild_and_run_seconds: build_seconds + timing.seconds[0],
    };
    eprintln!("{}", row(&figures));
    Ok(figures)
}

fn scores(all: &[Figures]) -> Vec<Score> {
    let over_recipe = || all.iter().map(|figures| figures.shipped / figures.best_recipe_again);
    let flags = Vec::from_iter(all.iter().flat_map(|figures| &figures.flags_of_files).map(|&count| count as f64));
    let over_builds = geometric_mean(all.iter().map(|one| one.on_slices.gain / one.on_whole_builds.gain));
    let mut scores = vec![
        Score::at_least("Shipped build over the best stock recipe, least", least(over_recipe()), 0.99),
        Score::at_least("The same, geometric mean", geometric_mean(over_recipe()), 1.05),
        Score::at_least(
            "Shipped build over -O3, geometric mean",
            geometric_mean(all.iter().map(|one| one.shipped)),
            1.25,
        ),
        Score::at_least("The files' gain on slices over that on whole builds, geometric mean", over_builds, 1.0),
    ];
    if !flags.is_empty() {
        scores.push(Score::at_most("Flags in a file's winner, median", median(flags), 3.0));
    }
    scores
}

fn row(figures: &Figures) -> String {
    let Figures { program, best_recipe, best_recipe_again, shipped, flags_of_files, tune_seconds, .. } = figures;
    let [slices, builds] =
        [&figures.on_slices, &figures.on_whole_builds].map(|one| format!("{:.3} in {}", one.gain, one.trials));
    format!(
        "{program} | {best_recipe} | {best_recipe_again:.3} | {shipped:.3} | {flags_of_files:?} | {slices} | {builds} | {tune_seconds:.0}"
    )
}

fn table(all: &[Figures]) -> String {
    summary::table(
        "Program | Best stock recipe | Its speed-up | Shipped | Flags of files | On slices | On builds | Tune (s)",
        all.iter().map(row),
    )
}
