//! Extracts codelets from one real program, and times each kind of run beside a plain one.

use crate::folder::{Folder, in_turns, slowdowns};
use crate::programs::Program;
use crate::{Row, median};
use anyhow::Result;
use serde::{Deserialize, Serialize};

/// The last four are ratios to the plain program.
#[derive(Serialize)]
pub struct Figures {
    pub program: &'static str,
    pub build_seconds: f64,
    pub run_seconds: f64,
    pub matched_coverage: f64,
    /// Of the selected regions.
    pub errors: Vec<f64>,
    pub replay_gain: f64,
    pub extract: f64,
    pub idle: f64,
    pub tracing: f64,
    pub capturing: f64,
}

#[derive(Deserialize)]
struct Extraction {
    matched_coverage: f64,
    replay_gain: Option<f64>,
    regions: Vec<Region>,
}

#[derive(Deserialize)]
struct Region {
    name: String,
    selected: bool,
    verified: bool,
    error: Option<f64>,
    invivo_cycles: Option<u64>,
    representatives: Vec<serde_json::Value>,
}

pub fn measure(program: &Program, root: &Folder, rounds: u32) -> Result<Figures> {
    let &Program { name, build, clean, run, .. } = program;
    let folder = program.lay_out(root)?;
    let build_seconds = folder.seconds(build)?;
    let plain = folder.copy("plain")?;

    eprintln!("{name}: extracting");
    folder.configure_untimed(build, clean, run)?;
    let extract_seconds = folder.seconds("cere extract --json > extract.json")?;
    let Extraction { matched_coverage, replay_gain, regions } = serde_json::from_str(&folder.run("cat extract.json")?)?;

    let joined = |parts: Vec<String>| parts.join(";");
    let verified = || regions.iter().filter(|region| region.verified);
    let numbers = |region: &Region| {
        region.representatives.iter().map(|one| one["invocation"].to_string()).collect::<Vec<_>>().join(",")
    };
    let trace = format!(
        "cere trace -f --region '{}'",
        joined(
            regions.iter().filter(|region| region.invivo_cycles.is_some()).map(|region| region.name.clone()).collect()
        )
    );
    let capture = format!(
        "cere capture -f --region '{}' --invocation '{}'",
        joined(verified().map(|region| region.name.clone()).collect()),
        joined(verified().map(numbers).collect())
    );

    // All three run in the project's folder, so each takes its own turns with the plain program.
    eprintln!("{name}: timing the runs");
    let beside_plain = |script: &str| in_turns(&[(&plain, run), (&folder, script)], rounds);
    let idle = beside_plain(run)?;
    let run_seconds = idle.seconds[0];
    Ok(Figures {
        program: name,
        build_seconds,
        run_seconds,
        matched_coverage,
        errors: regions.iter().filter(|region| region.selected).filter_map(|region| region.error).collect(),
        replay_gain: replay_gain.unwrap_or(1.0),
        extract: extract_seconds / (build_seconds + run_seconds),
        idle: slowdowns(&idle)[0],
        tracing: slowdowns(&beside_plain(&trace)?)[0],
        capturing: slowdowns(&beside_plain(&capture)?)[0],
    })
}

pub fn summary(all: &[Figures]) -> Vec<Row> {
    let mean = |figure: &dyn Fn(&Figures) -> f64| all.iter().map(figure).sum::<f64>() / all.len() as f64;
    let geometric_mean = |figure: fn(&Figures) -> f64| crate::geometric_mean(all.iter().map(figure));
    let least_coverage = all.iter().map(|one| one.matched_coverage).fold(f64::INFINITY, f64::min);
    vec![
        Row::at_least("Run time in selected regions, mean (%)", mean(&|one| one.matched_coverage), 90.0),
        Row::at_least("Run time in selected regions, least (%)", least_coverage, 66.0),
        Row::at_most(
            "Error of the selected regions, median (%)",
            median(all.iter().flat_map(|one| one.errors.clone())),
            3.0,
        ),
        Row::at_least("Replay gain, geometric mean", geometric_mean(|one| one.replay_gain), 30.0),
        Row::at_most(
            "Extract over one build and run, worst",
            all.iter().map(|one| one.extract).fold(0.0, f64::max),
            8.0,
        ),
        Row::at_most("Idle probes over plain, geometric mean", geometric_mean(|one| one.idle), 1.03),
        Row::at_most("`cere trace` over plain, geometric mean", geometric_mean(|one| one.tracing), 1.10),
        Row::at_most("`cere capture` over plain, geometric mean", geometric_mean(|one| one.capturing), 2.0),
    ]
}

pub fn table(all: &[Figures]) -> String {
    let headings = "| Program | Run (s) | Covered (%) | Median error (%) | Gain | Extract | Idle | Tracing | Capture |";
    let row = |one: &Figures| {
        let Figures { program, run_seconds, matched_coverage, replay_gain, extract, idle, tracing, capturing, .. } =
            one;
        let error = median(one.errors.clone());
        format!(
            "| {program} | {run_seconds:.1} | {matched_coverage:.1} | {error:.1} | {replay_gain:.0} | {extract:.1} | {idle:.2} | {tracing:.2} | {capturing:.2} |\n"
        )
    };
    format!("{headings}\n|{}\n{}", "---|".repeat(9), all.iter().map(row).collect::<String>())
}
