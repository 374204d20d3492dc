//! Measures what `cere flops` costs on the real programs, and whether callgrind agrees with its counts.

mod callgrind;

use crate::folder::{Folder, in_turns, slowdown};
use crate::programs::{self, Program};
use crate::summary::{Score, geometric_mean, least, most};
use anyhow::{Context, Result, ensure};
use callgrind::Comparison;

const COUNTING: &str = "cere flops --json -o counts.json --";

/// These cut each program's work to a tenth or less, for callgrind. `glpk` does extra work after five seconds. `minisat2` is
/// linked again, dynamically, to keep the C library's instructions apart from its own.
const REDUCTIONS: [(&str, &str); 6] = [
    ("bzip2", "head -c 1000000 input > less && mv less input"),
    ("lame", "head -c 1400044 input.wav > less && mv less input.wav"),
    (
        "minisat2",
        r#"awk 'function fold(v) { return v < 0 ? -fold(-v) : (v - 1) % 210 + 1 }
                NR == 1 { print "p cnf 210 940" } NR > 1 && NR <= 941 { print fold($1), fold($2), fold($3), 0 }' input.cnf > less &&
           mv less input.cnf && cerec++ $(find build/release -name '*.o' ! -path '*/core/Main.o') -lz -o build/release/bin/minisat"#,
    ),
    ("glpk", "{ head -n 501 input.lp; grep -A 250 Subject input.lp; echo End; } > less && mv less input.lp"),
    ("lapack", "sed -i 's/n = [0-9]*, m = [0-9]*/n = 560, m = 300/' driver.f90 && make -f bench.mk"),
    ("lbfgsb", "sed -i 's/>= [0-9]*/>= 40/' driver.f90 && make -f bench.mk"),
];

struct Figures {
    slowdown: f64,
    /// This and the differences are measured on the reduced input.
    callgrind_over_cere: f64,
    differences: Differences,
}

/// The largest relative differences between the two tools, over a program's objects.
#[derive(Default)]
struct Differences {
    operations: f64,
    instructions: f64,
}

pub fn measure(root: &Folder, rounds: u32) -> Result<Vec<Score>> {
    let all = programs::ALL.iter().map(|program| measure_program(program, root, rounds)).collect::<Result<Vec<_>>>()?;
    let slowdown = geometric_mean(all.iter().map(|program| program.slowdown));
    let least_lead = least(all.iter().map(|program| program.callgrind_over_cere));
    let operations = most(all.iter().map(|program| program.differences.operations));
    let instructions = most(all.iter().map(|program| program.differences.instructions));
    Ok(vec![
        Score::at_most("`cere flops` over plain, geometric mean", slowdown, 3.0),
        Score::at_least("Callgrind over `cere flops`, least", least_lead, 1.0),
        Score::at_most("FLOPs' difference from callgrind, worst (per million)", 1e6 * operations, 1.0),
        Score::at_most("Instructions' difference from callgrind, worst (per million)", 1e6 * instructions, 1.0),
    ])
}

fn measure_program(program: &Program, root: &Folder, rounds: u32) -> Result<Figures> {
    let &Program { name, build, run, .. } = program;
    eprintln!("{name}: counting operations");
    let plain = root.child(&format!("{name}-plain"));
    if !plain.path.exists() {
        let folder = program.lay_out(root)?;
        folder.run(build)?;
        folder.copy("plain")?;
    }
    let with_cere = format!("{COUNTING} sh -c '{run}'");
    let with_callgrind = format!("rm -f callgrind.* && {} sh -c '{run}'", callgrind::PREFIX);

    let on_whole_input = slowdown(&in_turns(&[(&plain, run), (&plain.copy("counted")?, &with_cere)], rounds)?, 1);

    let reduced = reduce(name, root)?;
    let native = reduced.copy("native")?;
    let counted = reduced.copy("counted")?;
    let timing = in_turns(&[(&native, run), (&counted, &with_cere), (&reduced, &with_callgrind)], 1)?;
    let ours = slowdown(&timing, 1);
    let theirs = slowdown(&timing, 2);
    eprintln!("{name}: {on_whole_input:.2} times; reduced, {ours:.1} times against callgrind's {theirs:.1}");

    // The two tools' counts are compared by the objects' paths, so they must come from one folder.
    reduced.run(&with_cere)?;
    let differences = compare_counts(name, &reduced)?;
    Ok(Figures { slowdown: on_whole_input, callgrind_over_cere: theirs / ours, differences })
}

/// Makes a copy of the plain build that callgrind can run in good time.
fn reduce(name: &str, root: &Folder) -> Result<Folder> {
    let (_, reduction) =
        REDUCTIONS.iter().find(|(known, _)| *known == name).context("every program needs a reduction")?;
    root.run(&format!("rm -rf {name}-reduced && cp -a {name}-plain {name}-reduced"))?;
    let reduced = root.child(&format!("{name}-reduced"));
    reduced.run(reduction)?;
    // Valgrind before 3.20 cannot read LLVM's DWARF 5.
    reduced.run("find . -type f -perm -u+x -exec strip --strip-debug {} + || true")?;
    Ok(reduced)
}

/// Both tools have left their counts in `folder`.
fn compare_counts(name: &str, folder: &Folder) -> Result<Differences> {
    let report = folder.json("cat counts.json")?;
    let is_own = |object: &str| folder.path.to_str().is_some_and(|path| object.starts_with(path));
    let comparisons =
        callgrind::compare(&folder.path, &report, |object| is_own(object) || object.contains("/libm.so"))?;
    let has_seen_program = comparisons.iter().any(|seen| is_own(&seen.object) && seen.theirs.instructions > 0);
    ensure!(has_seen_program, "callgrind saw nothing of {name}");

    let mut worst = Differences::default();
    for Comparison { object, theirs, ours } in comparisons {
        eprintln!("  {object}\n    callgrind {theirs:?}\n    cere      {ours:?}");
        worst.operations = worst
            .operations
            .max(relative_difference(theirs.single, ours.single))
            .max(relative_difference(theirs.double, ours.double))
            .max(relative_difference(theirs.fma_instructions, ours.fma_instructions));
        // `libm` is stripped, so its start-up code is in no function, and is left out of our count.
        if is_own(&object) {
            worst.instructions = worst.instructions.max(relative_difference(theirs.instructions, ours.instructions));
        }
    }
    Ok(worst)
}

fn relative_difference(theirs: u64, ours: u64) -> f64 {
    theirs.abs_diff(ours) as f64 / theirs.max(1) as f64
}
