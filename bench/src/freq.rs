//! Measures the error and the time of `cere freq`, on large launches whose counts are known.

use crate::folder::Folder;
use crate::summary::Score;
use anyhow::{Context, Result};
use cere_statistics::median;
use serde::Deserialize;
use serde_json::Value;

/// A line that ends in `// RUNS` and an arithmetic expression runs that often.
const SOURCE: &str = include_str!("../programs/freq.cu");

#[derive(Deserialize)]
struct Analysis {
    /// There is one for each launch.
    kernels: Vec<Value>,
}

pub fn measure(root: &Folder, rounds: u32) -> Result<Vec<Score>> {
    eprintln!("freq: launches of up to 2^31 threads");
    let folder = root.fresh_child("freq")?;
    folder.write("freq.cu", SOURCE)?;
    let analyse = |_| folder.json("cere freq --run freq.cu --no-toolkit --json");
    let analyses = (0..rounds).map(analyse).collect::<Result<Vec<Analysis>>>()?;

    let wrong_lines = count_wrong_lines(&folder, &analyses[0])?;
    let mut milliseconds = Vec::new();
    for launch in 0..analyses[0].kernels.len() {
        let seconds = analyses.iter().map(|analysis| analysis.kernels[launch]["analysis_seconds"].as_f64());
        let seconds: Vec<_> = seconds.collect::<Option<_>>().context("a launch has no time")?;
        milliseconds.push(1e3 * median(seconds));
    }
    Ok(vec![
        Score::at_most("Lines of static kernels with a wrong count or none", f64::from(wrong_lines), 0.0),
        Score::at_most("Analysis of a launch of up to 2^31 threads, median (ms)", median(milliseconds), 10.0),
    ])
}

fn count_wrong_lines(folder: &Folder, analysis: &Analysis) -> Result<u32> {
    let mut wrong = 0;
    for (line, number) in SOURCE.lines().zip(1..) {
        let Some((_, expression)) = line.split_once("// RUNS ") else { continue };
        let expected: u64 = folder.output(&format!("echo $(({expression}))"))?.trim().parse()?;
        let counted = analysis.kernels.iter().find_map(|kernel| kernel["lines"][number.to_string()].as_u64());
        if counted != Some(expected) {
            wrong += 1;
        }
    }
    Ok(wrong)
}
