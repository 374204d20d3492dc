//! Extracts codelets from programs as Debian installs them, without a build.

use crate::folder::Folder;
use crate::programs::{self, inputs};
use crate::summary::{self, Results, Score, geometric_mean};
use anyhow::Result;
use serde::{Deserialize, Serialize};

struct Installed {
    name: &'static str,
    prepare: fn(&Folder) -> Result<()>,
    /// The program and its arguments, as a shell takes them.
    command: &'static str,
}

const PROGRAMS: [Installed; 7] = [
    Installed { name: "bzip2", prepare: inputs::text, command: "bzip2 -kf input" },
    Installed { name: "lame", prepare: inputs::music, command: "lame --quiet -V2 input.wav output.mp3" },
    Installed { name: "glpsol", prepare: inputs::linear_program, command: "glpsol --lp input.lp" },
    Installed { name: "minisat", prepare: inputs::formula, command: "sh -c 'minisat -verb=0 input.cnf; test $? = 20'" },
    Installed {
        name: "sqlite3",
        prepare: |folder| folder.write("queries.sql", include_str!("../programs/queries.sql")),
        command: "sqlite3 :memory: '.read queries.sql'",
    },
    Installed {
        name: "numpy",
        prepare: |folder| folder.write("matrices.py", include_str!("../programs/matrices.py")),
        command: "env OMP_NUM_THREADS=1 /usr/bin/python3 matrices.py",
    },
    Installed {
        name: "ripgrep",
        prepare: |folder| {
            inputs::text(folder)?;
            folder.run("mkdir texts && for copy in 1 2 3 4; do split -C 100000 input texts/$copy; done")
        },
        command: r"rg -j1 --sort path -c '\w+\s*=.*\w{5}\s*\(' $(yes texts | head -n 15)",
    },
];

#[derive(Serialize)]
struct Figures {
    program: &'static str,
    run_seconds: f64,
    matched_coverage: f64,
    replay_gain: f64,
    /// The time of `extract`, over that of one plain run.
    extract: f64,
}

/// What we need of the JSON of `extract`.
#[derive(Deserialize)]
struct Extraction {
    matched_coverage: f64,
    replay_gain: Option<f64>,
}

pub fn measure(root: &Folder) -> Result<Results> {
    // Its sources are the text that two of the programs read.
    programs::fetch(root, "lapack")?;
    let all = PROGRAMS.iter().map(|program| measure_program(program, root)).collect::<Result<Vec<_>>>()?;
    let row = |Figures { program, run_seconds, matched_coverage, replay_gain, extract }: &Figures| {
        format!("{program} | {run_seconds:.1} | {matched_coverage:.1} | {replay_gain:.0} | {extract:.1}")
    };
    let table = summary::table("Program | Run (s) | Covered (%) | Gain | Extract", all.iter().map(row));
    let coverage = all.iter().map(|program| program.matched_coverage).sum::<f64>() / all.len() as f64;
    let cost = geometric_mean(all.iter().map(|program| program.extract));
    let scores = vec![
        Score::at_least("Run time in selected regions, mean (%)", coverage, 85.0),
        Score::at_most("Extract over one run, geometric mean", cost, 5.0),
    ];
    Results::new(&all, table, scores)
}

fn measure_program(&Installed { name, prepare, command }: &Installed, root: &Folder) -> Result<Figures> {
    eprintln!("{name}: extracting");
    let folder = root.fresh_child(&format!("installed-{name}"))?;
    prepare(&folder)?;
    // The first run reads the program from the disk. The machine drifts, so one is timed on each side of the extraction.
    folder.run(command)?;
    let before = folder.seconds(command)?;
    let extract_seconds = folder.seconds(&format!("cere extract --json -- {command} > extract.json"))?;
    let run_seconds = f64::midpoint(before, folder.seconds(command)?);
    let Extraction { matched_coverage, replay_gain } = folder.json("cat extract.json")?;
    let replay_gain = replay_gain.unwrap_or(1.0);
    Ok(Figures { program: name, run_seconds, matched_coverage, replay_gain, extract: extract_seconds / run_seconds })
}
