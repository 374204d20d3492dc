//! Runs random programs with and without branch fusion: Csmith's, and ours, whose branches are nearly twins.
//!
//! Each seed gives a Csmith program, and every eighth seed one of ours too. Fusion seldom pays in them, so half of each
//! kind are fused wherever they can be. The check stops at the first difference.

#[path = "../../tests/e2e/fusion_twins.rs"]
mod twins;

use crate::folder::Folder;
use crate::summary;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// This script builds and runs a program both ways. It prints `same` and the number of fusions, or why it ran nothing.
const DIFFER: &str = include_str!("../../tests/programs/fusion/differ.sh");
const CSMITH: &str = "csmith --max-funcs 2 --max-block-depth 3 --max-expr-complexity 4 --no-argc";
/// With static variables, the optimiser would compute most of a program away.
const CSMITH_FLAGS: &str = "-I/usr/include/csmith -Dstatic=";
const REGARDLESS: &str = "CERE_FUSION_REGARDLESS=1";

/// A random program that has been written to the folder.
struct Case {
    kind: &'static str,
    seed: u64,
    /// Whether it is fused even where that does not pay.
    is_regardless: bool,
    /// The arguments of the script.
    arguments: String,
}

#[derive(Default)]
struct Tally {
    compiled: u64,
    fused_and_equal: u64,
    fusions: u64,
    too_slow: u64,
}

pub fn seeds(text: &str) -> Result<RangeInclusive<u64>> {
    let (first, last) = text.split_once('-').context("give two numbers, such as 1-2000")?;
    Ok(first.parse()?..=last.parse()?)
}

pub fn run(root: &Folder, seeds: RangeInclusive<u64>) -> Result<()> {
    root.run("mkdir -p random")?;
    let folder = root.child("random");
    folder.write("differ.sh", DIFFER)?;
    let mut tallies = BTreeMap::<_, Tally>::new();
    let mut check =
        |case: Case| check_case(&folder, &case, tallies.entry((case.kind, case.is_regardless)).or_default());
    for seed in seeds {
        check(write_csmith(&folder, seed)?)?;
        if seed.is_multiple_of(8) {
            check(write_twins(&folder, seed / 8)?)?;
        }
    }

    let mut rows = Vec::new();
    for ((kind, is_regardless), Tally { compiled, fused_and_equal, fusions, too_slow }) in tallies {
        let mode = if is_regardless { "wherever possible" } else { "where it pays" };
        rows.push(format!("{kind} | {mode} | {compiled} | {fused_and_equal} | {fusions} | {too_slow}"));
    }
    let headings = "Programs | Fused | Compiled | Fused, run and equal | Fusions in those | Fused, too slow to run";
    print!("{}", summary::table(headings, rows));
    Ok(())
}

fn write_csmith(folder: &Folder, seed: u64) -> Result<Case> {
    folder.run(&format!("{CSMITH} --seed {seed} > csmith.c"))?;
    let arguments = format!("cerec csmith.c hybrid {CSMITH_FLAGS}");
    Ok(Case { kind: "Csmith", seed, is_regardless: seed % 2 == 1, arguments })
}

fn write_twins(folder: &Folder, seed: u64) -> Result<Case> {
    let throws = seed.is_multiple_of(2);
    let (wrapper, file) = if throws { ("cerec++", "twins.cpp") } else { ("cerec", "twins.c") };
    folder.write(file, twins::random_program(seed, throws))?;
    let technique = ["hybrid", "seme", "cfm"][seed as usize % 3];
    let flags = ["", "-g", "-O2", "-Os", ""][seed as usize % 5];
    let arguments = format!("{wrapper} {file} {technique} {flags}");
    Ok(Case { kind: "Twins", seed, is_regardless: seed % 4 < 2, arguments })
}

fn check_case(folder: &Folder, case: &Case, tally: &mut Tally) -> Result<()> {
    let variable = if case.is_regardless { REGARDLESS } else { "" };
    let verdict = folder.output(&format!("{variable} sh differ.sh {}", case.arguments));
    let verdict = verdict.with_context(|| format!("{}, seed {}", case.kind, case.seed))?;
    tally.compiled += 1;
    if let Some(fusions) = verdict.trim().strip_prefix("same ") {
        tally.fused_and_equal += 1;
        tally.fusions += fusions.parse::<u64>()?;
    } else if verdict.trim() == "slow" {
        tally.too_slow += 1;
    }
    Ok(())
}
