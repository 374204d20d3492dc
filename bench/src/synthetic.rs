//! The costs of one page and of one invocation, and how they scale, on two small programs.

use crate::folder::Folder;
use crate::{Row, median};
use anyhow::Result;

const PAGES: u32 = 20_000;
/// With its stack and globals, just under 10 MB.
const CODELET_PAGES: u32 = 2300;
const INVOCATIONS: u32 = 10_000_000;
const SCATTERED: u32 = 3;

/// The medians of each column over `rounds` rounds.
fn medians<const N: usize>(rounds: u32, mut once: impl FnMut() -> Result<[f64; N]>) -> Result<[f64; N]> {
    let all = (0..rounds).map(|_| once()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|column| median(all.iter().map(|round| round[column]))))
}

pub fn measure(root: &Folder, rounds: u32) -> Result<Vec<Row>> {
    eprintln!("synthetic: pages and invocations");
    root.run("rm -rf synthetic && mkdir synthetic")?;
    let folder = root.child("synthetic");
    folder.write("pages.c", include_str!("../programs/pages.c"))?;
    folder.write("calls.c", include_str!("../programs/calls.c"))?;

    // Microseconds a page while the application waits, the whole command's seconds, and megabytes beyond the pages.
    let capture = |pages: u32, stride: u32, tracker: &str| {
        folder.configure("cerec -O2 pages.c -o app", "", &format!("./app {pages} {stride} {tracker}"))?;
        folder.run("cere trace --region pages.c:14")?;
        medians(rounds, || {
            let command = folder.seconds("cere capture -f --region pages.c:14 --invocation 1")?;
            let figures =
                folder.run("tail -n 1 figures")?.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
            Ok([figures[0] * 1e6 / f64::from(pages), command, figures[1] - f64::from(pages) * 4096e-6])
        })
    };
    let ([scattered, ..], [fallback, ..]) = (capture(PAGES, SCATTERED, "")?, capture(PAGES, SCATTERED, "deny")?);
    let ([_, small, _], [sequential, large, extra_megabytes]) =
        (capture(PAGES / 2, 1, "")?, capture(5 * PAGES, 1, "")?);
    capture(CODELET_PAGES, 1, "")?;
    folder.run("cere export --region pages.c:14 -o codelet")?;
    let [start] = medians(7 * rounds, || Ok([1e3 * folder.seconds("exec ./codelet --repetitions 1")?]))?;

    // The whole command's seconds, and those after the run.
    let trace = |invocations: u32| {
        folder.configure("cerec -O2 calls.c -o app", "", &format!("./app {invocations}"))?;
        folder.run("cere trace --norun --region calls.c:7")?;
        medians(rounds, || {
            let command = folder.seconds("cere trace -f --region calls.c:7")?;
            Ok([command, command - folder.last_run_seconds()?])
        })
    };
    let ([few, _], [many, clustering]) = (trace(INVOCATIONS / 10)?, trace(INVOCATIONS)?);
    let bytes: f64 = folder.run("cat .cere/traces/*calls*.bin | wc -c")?.trim().parse()?;

    Ok(vec![
        Row::at_most("Capture of a scattered page (µs)", scattered, 15.0),
        Row::at_most("The same with mprotect (µs)", fallback, 35.0),
        Row::at_most("Capture of a sequential page (µs)", sequential, 6.0),
        Row::at_most("Codelet with a 9.5 MB dump, start to exit (ms)", start, 30.0),
        Row::at_most("Trace on disk, an invocation (bytes)", bytes / f64::from(INVOCATIONS), 16.0),
        Row::at_most("Reading, clustering and writing 10 million invocations (s)", clustering, 2.0),
        Row::at_most("Capture of ten times the memory, time ratio", large / small, 12.0),
        Row::at_most("Trace of ten times the invocations, time ratio", many / few, 12.0),
        Row::at_most("Capture's memory beyond the touched bytes (MB)", extra_megabytes.max(0.0), 100.0),
    ])
}
