//! Measures the time and the size of `cere report`, for 500 regions and 10 million invocations.

use crate::folder::Folder;
use crate::summary::Score;
use anyhow::{Result, ensure};
use cere_statistics::median;

const REGIONS: usize = 500;
const STEPS: usize = 20_000;

pub fn measure(root: &Folder, rounds: u32) -> Result<Vec<Score>> {
    eprintln!("report: {REGIONS} regions of {STEPS} invocations");
    let folder = root.fresh_child("report")?;
    folder.write("many.c", source())?;
    folder.configure("cerec -O1 many.c -o many", "", "./many")?;
    folder.run("cere profile && cere regions --static && grep -v _main_ regions.csv > traced.csv")?;
    folder.run("cere trace --regions-file traced.csv")?;

    let seconds = (0..rounds).map(|_| folder.seconds("cere report")).collect::<Result<Vec<_>>>()?;
    let page = std::fs::read_to_string(folder.path.join("report.html"))?;
    ensure!(page.matches("20,000 invocations in").count() == REGIONS, "the report lacks regions");
    Ok(vec![
        Score::at_most("Report of 500 regions and 10 million invocations (s)", median(seconds), 2.0),
        Score::at_most("Size of that report (MB)", page.len() as f64 / 1e6, 10.0),
    ])
}

/// Writes a program in which each region has three phases, and does a varying amount of work within each.
fn source() -> String {
    let mut functions = String::new();
    let mut calls = String::new();
    for number in 1..=REGIONS {
        functions += &format!("__attribute__((noinline)) void f{number}(int n) {{\n");
        functions += &format!("  for (int i = 0; i < n; i++) state = state * {number} + i;\n}}\n");
        calls += &format!("    f{number}((1 + step * 3 / {STEPS}) * (20 + (step * {number}) % 17));\n");
    }
    let main = format!("int main(void) {{\n  for (int step = 0; step < {STEPS}; step++) {{\n{calls}  }}\n}}\n");
    format!("volatile unsigned state;\n{functions}{main}")
}
