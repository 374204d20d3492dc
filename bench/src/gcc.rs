//! Builds the real programs with gcc and gfortran as they are, and holds their codelets and predictions against the truth.

use crate::folder::{Folder, in_turns};
use crate::programs::Program;
use crate::summary::{self, Results, Score, most};
use crate::transfer::{Change, Flagged};
use anyhow::Result;
use cere_statistics::median;
use serde::{Deserialize, Serialize};

/// Each has a heading and its flags.
const ROWS: [(&str, &str); 4] =
    [("-O1", "-O1"), ("-O3", "-O3"), ("native", "-march=native -ffp-contract=off"), ("unrolled", "-funroll-loops")];

#[derive(Serialize)]
struct Figures {
    program: &'static str,
    coverage: f64,
    /// The same program's under the wrappers.
    coverage_with_clang: f64,
    /// These are in the order of the rows.
    changes: Vec<Change>,
}

#[derive(Deserialize)]
struct Extraction {
    matched_coverage: f64,
}

pub fn measure(programs: &[&Program], root: &Folder, rounds: u32) -> Result<Results> {
    let all = programs.iter().map(|program| measure_program(program, root, rounds)).collect::<Result<Vec<_>>>()?;
    Results::new(&all, table(&all), scores(&all))
}

fn coverage(folder: &Folder, program: &Program) -> Result<f64> {
    folder.configure(program.build, program.clean, program.run)?;
    Ok(folder.json::<Extraction>("cere extract --json > extract.json && cat extract.json")?.matched_coverage)
}

/// Returns a build command whose compilers get `flags` after their own.
fn with_flags(build: &str, flags: &str) -> String {
    let stand_in = r#"printf '#!/bin/sh\nexec %s "$@" %s\n' "$(command -v $name)" "$flags" > .tools/$name"#;
    format!(
        "flags='{flags}' && mkdir -p .tools && for name in gcc g++ gfortran; do {stand_in}; done && chmod +x .tools/* &&
         export PATH=$PWD/.tools:$PATH && {build}"
    )
}

fn measure_program(program: &Program, root: &Folder, rounds: u32) -> Result<Figures> {
    let &Program { name, build, run, .. } = program;
    let coverage_with_clang = coverage(&program.lay_out(root)?, program)?;

    let mut root = root.clone();
    root.uses_gcc = true;
    let folder = program.lay_out(&root)?;
    let mut copies = vec![folder.copy("plain")?];
    copies[0].run(build)?;
    for (position, (_, flags)) in ROWS.into_iter().enumerate() {
        copies.push(folder.copy(&position.to_string())?);
        copies[position + 1].run(&with_flags(build, flags))?;
    }
    eprintln!("{name}: timing the builds with each flag");
    let timing = in_turns(&Vec::from_iter(copies.iter().map(|copy| (copy, run))), rounds)?;

    eprintln!("{name}: extracting and predicting");
    let coverage = coverage(&folder, program)?;
    let rows: String = ROWS.iter().map(|(heading, flags)| format!("{heading},{flags},\n")).collect();
    folder.write("flags.csv", format!("id,mid_end,back_end\n{rows}"))?;
    let Flagged { predictions } = folder.json("cere flag flags.csv --json > flag.json && cat flag.json")?;
    let mut changes = Vec::new();
    for ((heading, _), measured) in ROWS.into_iter().zip(&timing.speedups[1..]) {
        changes.push(Change { predicted: predictions[heading].clone(), measured: measured.value() });
    }
    Ok(Figures { program: name, coverage, coverage_with_clang, changes })
}

fn scores(all: &[Figures]) -> Vec<Score> {
    let changes = || all.iter().flat_map(|program| &program.changes);
    let errors: Vec<_> = changes().filter_map(Change::error).collect();
    let by_slices = changes().filter(|change| !change.is_by_whole_runs()).filter_map(Change::error);
    let lead: f64 = all.iter().map(|program| program.coverage_with_clang - program.coverage).sum();
    vec![
        Score::at_most("Run time in selected regions, points below clang's, mean", lead / all.len() as f64, 5.0),
        Score::at_most("Error of the predicted speed-up, median (%)", median(errors.iter().copied()), 2.0),
        Score::at_most("The same for the predictions by slices alone (%)", median(by_slices), 2.0),
        Score::at_most("Error of the predicted speed-up, worst (%)", most(errors.iter().copied()), 6.0),
        Score::at_most("Changes without a prediction", (changes().count() - errors.len()) as f64, 0.0),
    ]
}

fn table(all: &[Figures]) -> String {
    let row = |Figures { program, coverage, coverage_with_clang, changes }: &Figures| {
        let cells: Vec<_> = changes.iter().map(Change::cell).collect();
        format!("{program} | {coverage:.0} | {coverage_with_clang:.0} | {}", cells.join(" | "))
    };
    let headings = ROWS.map(|(heading, _)| heading).join(" | ");
    summary::table(&format!("Program | Covered (%) | With clang (%) | {headings}"), all.iter().map(row))
}
