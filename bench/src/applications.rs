//! Extracts codelets from one real program, and times each kind of run beside a plain one.

use crate::folder::Folder;
use crate::median;
use crate::programs::{self, Program};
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
    eprintln!("{name}: fetching and building");
    ["lapack", name].into_iter().try_for_each(|package| programs::fetch(root, package))?;
    root.run(&format!("rm -rf {name} {name}-plain && cp -a sources/{name}/. {name}"))?;
    let (folder, plain) = (root.child(name), root.child(&format!("{name}-plain")));
    (program.prepare)(&folder)?;
    folder.run(&format!("({clean}\n) || true"))?;
    let build_seconds = folder.seconds(build)?;
    root.run(&format!("cp -a {name} {name}-plain"))?;

    eprintln!("{name}: extracting");
    folder.configure(build, clean, run)?;
    let mut plain_seconds = vec![plain.seconds(run)?];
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
    let under_cere = |command: &str| folder.run(command).and_then(|_| folder.last_run_seconds());

    // Each round stands between two plain runs.
    eprintln!("{name}: timing the runs");
    let mut ratios = Vec::new();
    plain_seconds.push(plain.seconds(run)?);
    for _ in 0..rounds {
        let (before, times) = (
            plain_seconds[plain_seconds.len() - 1],
            [folder.seconds(run)?, under_cere(&trace)?, under_cere(&capture)?],
        );
        let after = plain.seconds(run)?;
        plain_seconds.push(after);
        ratios.push(times.map(|time| time / before.midpoint(after)));
    }
    let [idle, tracing, capturing] = [0, 1, 2].map(|kind| median(ratios.iter().map(|round| round[kind])));
    let run_seconds = median(plain_seconds);
    Ok(Figures {
        program: name,
        build_seconds,
        run_seconds,
        matched_coverage,
        errors: regions.iter().filter(|region| region.selected).filter_map(|region| region.error).collect(),
        replay_gain: replay_gain.unwrap_or(1.0),
        extract: extract_seconds / (build_seconds + run_seconds),
        idle,
        tracing,
        capturing,
    })
}
