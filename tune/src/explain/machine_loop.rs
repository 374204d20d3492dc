//! What a loop of machine code consists of, and what `llvm-mca` expects to hold it back on this processor.

use anyhow::{Context, Result, ensure};
use cere_instructions::{Flow, list, vector_bits};
use cere_pipeline::records::MachineLoop;
use cere_pipeline::toolchain::{Driver, LLVM_MAJOR};
use serde::Serialize;
use std::process::Command;

const ITERATIONS: f64 = 100.0;
/// A cause that stalls fewer of the cycles, in percent, is not named.
const NOTABLE_PRESSURE: f64 = 10.0;

/// The fields are those of the JSON.
#[derive(Serialize)]
pub struct HottestLoop {
    /// Its hottest line, as `FILE:LINE`.
    pub place: String,
    /// Its percentage of the region's samples.
    pub percent: f64,
    pub instructions: usize,
    /// Scalar code has none.
    pub vector_bits: Option<u32>,
    /// These two hold if all data is in the nearest cache, and every branch is predicted.
    pub cycles_per_iteration: Option<f64>,
    pub bottleneck: Option<String>,
    /// Whether it has branches or calls inside. The two figures then take every instruction to run once, and leave out the callees.
    pub has_branches: bool,
}

impl HottestLoop {
    pub fn of(code: &MachineLoop, place: String, percent: f64, notes: &mut Vec<String>) -> Self {
        let mut listing = list(&code.code, code.address);
        listing.retain(|instruction| !instruction.text.starts_with("nop"));
        let inner = &listing[..listing.len().saturating_sub(1)];
        let has_branches = inner.iter().any(|one| !matches!(one.flow, Flow::Next) || one.text.starts_with("call"));
        // The tool would take a call for a hundred cycles.
        let lines = listing.iter().filter(|one| !one.text.starts_with("call"));
        let assembly: String =
            lines.map(|one| format!("{}{}\n", one.text, if one.target.is_some() { " .Lstart" } else { "" })).collect();
        let analysis =
            analyse(&assembly).inspect_err(|error| notes.push(format!("The loop's bottleneck is unknown: {error:#}.")));
        let (cycles_per_iteration, bottleneck) = analysis.ok().unzip();
        Self {
            place,
            percent,
            instructions: listing.len(),
            vector_bits: vector_bits(&code.code),
            cycles_per_iteration,
            bottleneck,
            has_branches,
        }
    }
}

fn analyse(assembly: &str) -> Result<(f64, String)> {
    let source = tempfile::NamedTempFile::new()?;
    std::fs::write(&source, format!(".Lstart:\n{assembly}"))?;
    let mut tool = Command::new(Driver::C.path()?.canonicalize()?.with_file_name("llvm-mca"));
    tool.args(["-mcpu=native", "-bottleneck-analysis", "-skip-unsupported-instructions=any"]);
    let output = tool.arg(format!("-iterations={ITERATIONS}")).arg(source.path()).output();
    let output = output.with_context(|| format!("llvm-mca does not run, so install llvm-{LLVM_MAJOR}"))?;
    ensure!(
        output.status.success(),
        "llvm-mca says: {}",
        String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default()
    );
    read_report(&String::from_utf8_lossy(&output.stdout)).context("llvm-mca's report is unreadable")
}

/// Reads a line such as `  - Zn3FP1  [ 47.77% ]`.
fn pressure(line: &str) -> Option<(&str, f64)> {
    let (name, rest) = line.trim_start().strip_prefix("- ")?.split_once('[')?;
    Some((name.trim(), rest.split_once('%')?.0.trim().parse().ok()?))
}

fn read_report(report: &str) -> Option<(f64, String)> {
    let cycles: f64 = report.lines().find_map(|line| line.strip_prefix("Total Cycles:"))?.trim().parse().ok()?;
    let pressures: Vec<_> = report.lines().filter_map(pressure).collect();
    let most = pressures.iter().map(|&(_, percent)| percent).fold(0.0, f64::max);
    let worst: Vec<_> = pressures.iter().filter(|&&(_, percent)| percent == most).map(|&(name, _)| name).collect();
    let bottleneck = if most < NOTABLE_PRESSURE {
        "the number of instructions".into()
    } else if worst.contains(&"Register Dependencies") {
        "a chain of results, each of which waits for the one before".into()
    } else if worst.contains(&"Memory Dependencies") {
        "loads that wait for earlier stores".into()
    } else {
        format!("the execution units {}", worst.join(", "))
    };
    Some((cycles / ITERATIONS, bottleneck))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_that_stalls_the_most_cycles_is_the_bottleneck() {
        let report = |units: u32, chain: u32| {
            let text =
                format!("Total Cycles:      450\n  - FP1  [ {units}.5% ]\n  - Register Dependencies [ {chain}.0% ]");
            read_report(&text).unwrap()
        };
        assert_eq!(report(60, 20), (4.5, "the execution units FP1".into()));
        assert!(report(20, 60).1.starts_with("a chain") && report(2, 3).1.starts_with("the number"));
    }
}
