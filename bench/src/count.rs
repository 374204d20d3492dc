//! Measures what counting costs: each program is built with the counters' options, and timed beside its plain build.

use crate::folder::{Folder, in_turns, slowdown};
use crate::programs::Program;
use crate::summary::{self, Score, geometric_mean};
use anyhow::Result;
use clap::Args;
use serde::Serialize;

/// `touch.c` touches this much memory, and prints how much it has resident.
const TOUCHED_KILOBYTES: f64 = 256.0 * 1024.0;

#[derive(Args)]
#[group(id = "counting")]
pub struct Options {
    /// Measure the counters' slowdowns, in place of the codelets' figures
    #[arg(long)]
    pub count: bool,
    /// With --count: only make the builds, which a later measurement reuses
    #[arg(long, requires = "count")]
    build_only: bool,
}

struct Mode {
    name: &'static str,
    options: &'static str,
    /// The slowdown that it should stay under.
    target: f64,
}

/// The first has the default's machine code: its options only lengthen the table and the report.
const MODES: [Mode; 3] = [
    Mode { name: "tables", options: "-bf-by-func -bf-types -bf-inst-mix -bf-vectors", target: 1.3 },
    Mode { name: "unique", options: "-bf-unique-bytes", target: 5.0 },
    Mode { name: "footprint", options: "-bf-mem-footprint", target: 15.0 },
];

#[derive(Serialize)]
struct Figures {
    program: &'static str,
    run_seconds: f64,
    /// There is one for each mode.
    slowdowns: Vec<f64>,
}

pub fn run(options: &Options, root: &Folder, programs: &[&Program], rounds: u32, json: bool) -> Result<()> {
    root.run("mkdir -p sources count/compilers && ln -sfn ../sources count/sources")?;
    let folder = root.child("count");
    write_compilers(&folder)?;
    for program in programs {
        build(&folder, program)?;
    }
    if options.build_only {
        return Ok(());
    }

    let all = programs.iter().map(|program| time(&folder, program, rounds)).collect::<Result<Vec<_>>>()?;
    let mut scores = Vec::new();
    for (position, mode) in MODES.iter().enumerate() {
        let mean = geometric_mean(all.iter().map(|program| program.slowdowns[position]));
        scores.push(Score::at_most(mode.options, mean, mode.target));
    }
    let bits = bits_per_byte(&folder)?;
    let document = serde_json::json!({ "programs": all, "table": scores, "bits_per_byte": bits });
    let document = serde_json::to_string_pretty(&document)?;
    folder.write("results.json", &document)?;
    if json {
        println!("{document}");
    } else {
        println!("{}\n-bf-unique-bytes takes {bits:.2} bits for each byte touched.", table(&all, &scores));
    }
    Ok(())
}

/// The programs' builds call `cere`'s wrappers, so scripts of the same names hand on to the counting ones.
fn write_compilers(folder: &Folder) -> Result<()> {
    for (name, wrapper) in [("cerec", "bf-clang"), ("cerec++", "bf-clang++"), ("ceref", "bf-flang")] {
        folder.write(&format!("compilers/{name}"), format!("#!/bin/sh\nexec {wrapper} \"$@\"\n"))?;
    }
    folder.run("chmod +x compilers/*")
}

fn folder_of_build(folder: &Folder, program: &Program, mode: &str) -> Folder {
    folder.child(&format!("{}-{mode}", program.name))
}

/// A build is kept for as long as the plugin and the runtime are the same.
fn build(folder: &Folder, program: &Program) -> Result<()> {
    let &Program { name, build, clean, .. } = program;
    let plain = folder_of_build(folder, program, "plain");
    if !plain.path.join("built").exists() {
        // A configured tree may name its own absolute path, so it is built before it is moved.
        program.lay_out(folder)?.run(&format!("{build} && touch built"))?;
        folder.run(&format!("rm -rf {name}-plain && mv {name} {name}-plain"))?;
    }
    // The command names the folder of the embedded parts, which is called after their hash.
    let version = folder.output("bf-clang -bf-verbose --version 2>&1")?;
    for Mode { name: mode, options, .. } in MODES {
        let counting = folder_of_build(folder, program, mode);
        if std::fs::read_to_string(counting.path.join("built")).is_ok_and(|built_with| built_with == version) {
            continue;
        }
        eprintln!("{name}: building with {options}");
        folder.run(&format!("rm -rf {name}-{mode} && cp -a {name}-plain {name}-{mode}"))?;
        counting.run(&format!("export PATH=\"$PWD/../compilers:$PATH\" BF_OPTS='{options}' && {clean} && {build}"))?;
        counting.write("built", &version)?;
    }
    Ok(())
}

fn time(folder: &Folder, program: &Program, rounds: u32) -> Result<Figures> {
    eprintln!("{}: timing", program.name);
    let plain = folder_of_build(folder, program, "plain");
    let builds = MODES.map(|mode| folder_of_build(folder, program, mode.name));
    let counting_run = format!("export BF_PREFIX=./counts; {}", program.run);
    let mut scripts = vec![(&plain, program.run)];
    scripts.extend(builds.iter().map(|build| (build, counting_run.as_str())));
    let timing = in_turns(&scripts, rounds)?;
    // A build that has counted nothing would look cheap.
    for build in &builds {
        build.run("grep -q 'TOTAL OPS' counts")?;
    }
    let slowdowns = (1..scripts.len()).map(|script| slowdown(&timing, script)).collect();
    Ok(Figures { program: program.name, run_seconds: timing.seconds[0], slowdowns })
}

/// Measures the memory that counting unique bytes takes.
fn bits_per_byte(folder: &Folder) -> Result<f64> {
    folder.write("touch.c", include_str!("../programs/touch.c"))?;
    let kilobytes = |compiler| folder.number(&format!("{compiler} -O2 touch.c -o touch && BF_PREFIX=./counts ./touch"));
    let added = kilobytes("bf-clang -bf-unique-bytes")? - kilobytes("cerec")?;
    Ok(8.0 * added / TOUCHED_KILOBYTES)
}

fn table(all: &[Figures], scores: &[Score]) -> String {
    let mut rows = Vec::new();
    for Figures { program, run_seconds, slowdowns } in all {
        let slowdowns: Vec<_> = slowdowns.iter().map(|slowdown| format!("{slowdown:.2}")).collect();
        rows.push(format!("{program} | {run_seconds:.1} | {}", slowdowns.join(" | ")));
    }
    let means: Vec<_> = scores.iter().map(|score| format!("{:.2}", score.value)).collect();
    let targets: Vec<_> = scores.iter().map(|score| format!("{}, {}", score.target, score.verdict())).collect();
    rows.push(format!("Geometric mean | | {}", means.join(" | ")));
    rows.push(format!("Target | | {}", targets.join(" | ")));
    summary::table("Program | Run (s) | Tables | Unique bytes | Footprint", rows)
}
