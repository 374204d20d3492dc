//! What `cere flops` costs on the real programs, and whether callgrind agrees with its counts.

mod callgrind;

use crate::Row;
use crate::folder::{Folder, in_turns, slowdowns};
use crate::programs::{self, Program};
use anyhow::{Context, Result, ensure};
use callgrind::Counts;

const COUNTING: &str = "cere flops --json -o counts.json --";

/// Cuts each program's work to a tenth or less, for callgrind. `glpk` does extra work after five seconds. `minisat2` is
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
    /// On the reduced input.
    callgrind_over_cere: f64,
    /// The largest relative difference of an object's operations, and of its instructions.
    differences: [f64; 2],
}

fn difference(theirs: u64, ours: u64) -> f64 {
    theirs.abs_diff(ours) as f64 / theirs.max(1) as f64
}

fn measure_one(program: &Program, root: &Folder, rounds: u32) -> Result<Figures> {
    let &Program { name, build, run, .. } = program;
    eprintln!("{name}: counting operations");
    let (plain, reduced) = (root.child(&format!("{name}-plain")), root.child(&format!("{name}-reduced")));
    if !plain.path.exists() {
        program.lay_out(root)?.run(build)?;
        root.run(&format!("cp -a {name} {name}-plain"))?;
    }
    let under = |prefix: &str| format!("{prefix} sh -c '{run}'");

    let timing = in_turns(&[(&plain, run), (&plain.copy("counted")?, &under(COUNTING))], rounds)?;
    let slowdown = slowdowns(&timing)[0];

    root.run(&format!("rm -rf {name}-reduced && cp -a {name}-plain {name}-reduced"))?;
    reduced.run(REDUCTIONS.iter().find(|row| row.0 == name).context("every program needs a reduction")?.1)?;
    // Valgrind before 3.20 cannot read LLVM's DWARF 5.
    reduced.run("find . -type f -perm -u+x -exec strip --strip-debug {} + || true")?;
    let native = reduced.copy("native")?;
    let counted = reduced.copy("counted")?;
    let with_callgrind = format!("rm -f callgrind.* && {}", under(callgrind::PREFIX));
    let times = slowdowns(&in_turns(&[(&native, run), (&counted, &under(COUNTING)), (&reduced, &with_callgrind)], 1)?);
    let [ours, theirs] = [times[0], times[1]];
    // The two tools' counts are compared by the objects' paths, so they must come from one folder.
    reduced.run(&under(COUNTING))?;
    let report = serde_json::from_str(&reduced.run("cat counts.json")?)?;
    let is_own = |object: &str| reduced.path.to_str().is_some_and(|folder| object.starts_with(folder));
    let compared = callgrind::compare(&reduced.path, &report, |object| is_own(object) || object.contains("/libm.so"))?;
    ensure!(
        compared.iter().any(|(object, theirs, _)| is_own(object) && theirs.instructions > 0),
        "callgrind saw nothing of {name}"
    );

    let mut differences = [0.0f64; 2];
    eprintln!("{name}: {slowdown:.2} times; reduced, {ours:.1} times against callgrind's {theirs:.1}");
    for (object, theirs, ours) in compared {
        eprintln!("  {object}\n    callgrind {theirs:?}\n    cere      {ours:?}");
        let operations = |counts: Counts| [counts.single, counts.double, counts.fma_instructions];
        let worst =
            operations(theirs).into_iter().zip(operations(ours)).map(|(a, b)| difference(a, b)).fold(0.0, f64::max);
        // `libm` is stripped, so its start-up code is in no function, and `compare` leaves it out of our count.
        let instructions = if is_own(&object) { difference(theirs.instructions, ours.instructions) } else { 0.0 };
        differences = [differences[0].max(worst), differences[1].max(instructions)];
    }
    Ok(Figures { slowdown, callgrind_over_cere: theirs / ours, differences })
}

pub fn measure(root: &Folder, rounds: u32) -> Result<Vec<Row>> {
    let all = programs::ALL.iter().map(|program| measure_one(program, root, rounds)).collect::<Result<Vec<_>>>()?;
    let slowdown = (all.iter().map(|one| one.slowdown.ln()).sum::<f64>() / all.len() as f64).exp();
    let least_lead = all.iter().map(|one| one.callgrind_over_cere).fold(f64::INFINITY, f64::min);
    let worst = |which: usize| 1e6 * all.iter().map(|one| one.differences[which]).fold(0.0, f64::max);
    Ok(vec![
        Row::at_most("`cere flops` over plain, geometric mean", slowdown, 3.0),
        Row::at_least("Callgrind over `cere flops`, least", least_lead, 1.0),
        Row::at_most("FLOPs' difference from callgrind, worst (per million)", worst(0), 1.0),
        Row::at_most("Instructions' difference from callgrind, worst (per million)", worst(1), 1.0),
    ])
}
