//! The error and the time of `cere freq`, on large launches whose counts are known.

use crate::folder::Folder;
use crate::{Row, median};
use anyhow::{Context, Result};
use serde_json::Value;

const SOURCE: &str = include_str!("../programs/freq.cu");

pub fn measure(root: &Folder, rounds: u32) -> Result<Vec<Row>> {
    eprintln!("freq: launches of up to 2^31 threads");
    root.run("rm -rf freq && mkdir freq")?;
    let folder = root.child("freq");
    folder.write("freq.cu", SOURCE)?;
    let once = |_| -> Result<Vec<Value>> {
        let mut run: Value = serde_json::from_str(&folder.run("cere freq --run freq.cu --no-toolkit --json")?)?;
        Ok(serde_json::from_value(run["kernels"].take())?)
    };
    let runs = (0..rounds).map(once).collect::<Result<Vec<_>>>()?;

    let mut wrong = 0.0;
    for (line, number) in SOURCE.lines().zip(1..) {
        let Some((_, product)) = line.split_once("// RUNS ") else { continue };
        let expected: u64 = folder.run(&format!("echo $(({product}))"))?.trim().parse()?;
        let counted = runs[0].iter().find_map(|kernel| kernel["lines"][number.to_string()].as_u64());
        wrong += f64::from(counted != Some(expected));
    }
    let milliseconds = |launch: usize| {
        let seconds = runs.iter().map(|run| run[launch]["analysis_seconds"].as_f64());
        Ok(1e3 * median(seconds.collect::<Option<Vec<_>>>().context("a launch has no time")?))
    };
    let times = (0..runs[0].len()).map(milliseconds).collect::<Result<Vec<_>>>()?;
    Ok(vec![
        Row::at_most("Lines of static kernels with a wrong count or none", wrong, 0.0),
        Row::at_most("Analysis of a launch of up to 2^31 threads, median (ms)", median(times), 10.0),
    ])
}
