//! What counting costs: each program, built with the counters' options, beside its plain build.

use crate::Row;
use crate::folder::{Folder, in_turns, slowdowns};
use crate::programs::Program;
use anyhow::Result;
use clap::Args;
use serde::Serialize;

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
    /// One for each mode.
    slowdowns: Vec<f64>,
}

fn folder_of(root: &Folder, program: &Program, mode: &str) -> Folder {
    root.child(&format!("count/{}-{mode}", program.name))
}

/// A build is kept for as long as the plugin and the runtime are the same.
fn build(root: &Folder, program: &Program) -> Result<()> {
    let &Program { name, build, clean, .. } = program;
    if !folder_of(root, program, "plain").path.join("built").exists() {
        program.lay_out(&root.child("count"))?;
        root.run(&format!("cd count && rm -rf {name}-plain && mv {name} {name}-plain"))?;
        folder_of(root, program, "plain").run(&format!("{build} && touch built"))?;
    }
    // The command names the folder of the embedded parts, which is called after their hash.
    let version = root.run("bf-clang -bf-verbose --version 2>&1")?;
    for Mode { name: mode, options, .. } in MODES {
        let folder = folder_of(root, program, mode);
        if std::fs::read_to_string(folder.path.join("built")).ok().as_ref() != Some(&version) {
            eprintln!("{name}: building with {options}");
            root.run(&format!("cd count && rm -rf {name}-{mode} && cp -a {name}-plain {name}-{mode}"))?;
            folder
                .run(&format!("export PATH=\"$PWD/../compilers:$PATH\" BF_OPTS='{options}' && {clean} && {build}"))?;
            folder.write("built", &version)?;
        }
    }
    Ok(())
}

fn time(root: &Folder, program: &Program, rounds: u32) -> Result<Figures> {
    eprintln!("{}: timing", program.name);
    let plain = folder_of(root, program, "plain");
    let folders = MODES.map(|mode| folder_of(root, program, mode.name));
    let counting = format!("export BF_PREFIX=./counts; {}", program.run);
    let mut scripts = vec![(&plain, program.run)];
    scripts.extend(folders.iter().map(|folder| (folder, counting.as_str())));
    let timing = in_turns(&scripts, rounds)?;
    for folder in &folders {
        folder.run("grep -q 'TOTAL OPS' counts")?;
    }
    Ok(Figures { program: program.name, run_seconds: timing.seconds[0], slowdowns: slowdowns(&timing) })
}

fn bits_per_byte(folder: &Folder) -> Result<f64> {
    folder.write("touch.c", include_str!("../programs/touch.c"))?;
    let kilobytes = |compiler: &str| {
        let printed = folder.run(&format!("{compiler} -O2 touch.c -o touch && BF_PREFIX=./counts ./touch"))?;
        anyhow::Ok(printed.trim().parse::<f64>()?)
    };
    Ok(8.0 * (kilobytes("bf-clang -bf-unique-bytes")? - kilobytes("cerec")?) / f64::from(256 << 10))
}

pub fn run(options: &Options, root: &Folder, chosen: &[&Program], rounds: u32, json: bool) -> Result<()> {
    root.run("mkdir -p sources count/compilers && ln -sfn ../sources count/sources")?;
    for (name, wrapper) in [("cerec", "bf-clang"), ("cerec++", "bf-clang++"), ("ceref", "bf-flang")] {
        root.write(&format!("count/compilers/{name}"), format!("#!/bin/sh\nexec {wrapper} \"$@\"\n"))?;
    }
    root.run("chmod +x count/compilers/*")?;
    chosen.iter().try_for_each(|program| build(root, program))?;
    if options.build_only {
        return Ok(());
    }

    let all = chosen.iter().map(|program| time(root, program, rounds)).collect::<Result<Vec<_>>>()?;
    let mean = |mode: usize| (all.iter().map(|one| one.slowdowns[mode].ln()).sum::<f64>() / all.len() as f64).exp();
    let rows: Vec<_> =
        MODES.iter().zip(0..).map(|(mode, column)| Row::at_most(mode.options, mean(column), mode.target)).collect();
    let bits = bits_per_byte(&root.child("count"))?;
    let document =
        serde_json::to_string_pretty(&serde_json::json!({ "programs": all, "table": rows, "bits_per_byte": bits }))?;
    root.write("count/results.json", &document)?;
    if json {
        println!("{document}");
        return Ok(());
    }
    let cells = |values: Vec<f64>| values.iter().map(|value| format!(" {value:.2} |")).collect::<String>();
    println!("| Program | Run (s) | Tables | Unique bytes | Footprint |\n|{}", "---|".repeat(5));
    all.into_iter().for_each(|one| println!("| {} | {:.1} |{}", one.program, one.run_seconds, cells(one.slowdowns)));
    println!("| Geometric mean | |{}", cells(rows.iter().map(|row| row.value).collect()));
    let verdict = |row: &Row| format!(" {}, {} |", row.target, if row.met { "met" } else { "**missed**" });
    println!("| Target | |{}", rows.iter().map(verdict).collect::<String>());
    println!("\n-bf-unique-bytes takes {bits:.2} bits for each byte touched.");
    Ok(())
}
