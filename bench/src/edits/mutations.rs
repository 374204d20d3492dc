//! Breaks one hot line at a time, and counts the changes of the program's output that `cere try` lets through.

use super::subject::{Subject, with_text};
use crate::folder::Folder;
use crate::programs::Program;
use crate::summary::{self, Results, Score};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// Each program comes with a script that prints all of its results.
const PROGRAMS: [(&str, &str); 3] = [
    ("bzip2", "export LD_LIBRARY_PATH=. && ./bzip2 -c input | tee packed | cksum && ./bzip2 -dc packed | cksum"),
    ("lapack", "./driver"),
    ("lbfgsb", "./driver"),
];
/// A program may have fewer that change its output.
const MUTATIONS_OF_EACH: usize = 100;
const WANTED_MUTATIONS: f64 = 200.0;
const RUN_SECONDS: u32 = 10;
const REPLACEMENTS: [(&str, &str); 22] = [
    (" + ", " - "),
    (" + ", " + 2*"),
    (" - ", " + "),
    (" - ", " - 2*"),
    ("*", "+"),
    ("*", "*2*"),
    ("*", "*1.000001D0*"),
    ("+1", "+2"),
    ("-1", "-2"),
    ("++", "--"),
    (" < ", " <= "),
    (" < ", " > "),
    (" > ", " >= "),
    (" > ", " < "),
    ("==", "!="),
    ("!=", "=="),
    (" = ", " = 1+"),
    (" = ", " = -"),
    ("= 1,", "= 2,"),
    ("I,", "1,"),
    ("( I", "( 1"),
    ("J)", "1)"),
];

#[derive(Deserialize)]
struct Explained {
    lines: Vec<Line>,
    called_lines: Vec<Line>,
}

#[derive(Deserialize)]
struct Line {
    file: String,
    line: usize,
    percent: f64,
}

#[derive(Serialize)]
struct Figures {
    program: &'static str,
    /// How often each status was given to a mutation that changes the output.
    statuses: BTreeMap<String, usize>,
    /// The lines of those that were let through.
    missed: Vec<String>,
    /// How many more were reported as not checked, since no slice runs their function.
    unexercised: usize,
}

/// Returns the lines that samples fell on, in the regions that `extract` has examined.
fn hot_lines(subject: &Subject) -> Result<BTreeSet<(String, usize)>> {
    let extraction: serde_json::Value = subject.extracted.json("cat extract.json")?;
    let mut lines = BTreeSet::new();
    for name in extraction["regions"].as_array().into_iter().flatten().filter_map(|region| region["name"].as_str()) {
        let Ok(explained) = subject.extracted.json::<Explained>(&format!("cere explain --json --region {name}")) else {
            continue;
        };
        let sampled = explained.lines.into_iter().chain(explained.called_lines).filter(|line| line.percent > 0.0);
        lines.extend(sampled.map(|line| (line.file, line.line)));
    }
    Ok(lines)
}

/// Each is a file, the number of a line, and what takes that line's place.
fn mutations(subject: &Subject) -> Result<Vec<(String, usize, String)>> {
    let mut all = Vec::new();
    for (file, number) in hot_lines(subject)? {
        let text = subject.read(&file)?;
        let line = text.lines().nth(number - 1).unwrap_or_default();
        for (old, new) in REPLACEMENTS {
            let mutated =
                line.match_indices(old).map(|(start, _)| [&line[..start], new, &line[start + old.len()..]].concat());
            all.extend(mutated.map(|line| (file.clone(), number, line)));
        }
    }
    fastrand::Rng::with_seed(1).shuffle(&mut all);
    Ok(all)
}

fn measure_program(subject: &Subject, script: &str) -> Result<Figures> {
    let output = || subject.real.output(&format!("timeout {RUN_SECONDS} sh -c '{script}' 2>&1; echo $?"));
    let right_output = output()?;
    let mut figures =
        Figures { program: subject.program.name, statuses: BTreeMap::new(), missed: Vec::new(), unexercised: 0 };
    for (file, number, line) in mutations(subject)? {
        let original = subject.read(&file)?;
        let mut lines: Vec<_> = original.lines().collect();
        lines[number - 1] = &line;
        let text = lines.join("\n") + "\n";
        let is_built = with_text(&subject.real, &file, &text, || subject.real.run(subject.program.build)).is_ok();
        if !is_built || output()? == right_output {
            continue;
        }
        let tried = subject.try_text(&file, &text, "")?;
        eprintln!("{file}:{number}: {}: {}", tried.status, tried.reason.unwrap_or_default());
        if ["ok", "unchanged"].contains(&tried.status.as_str()) {
            if !tried.unexercised.is_empty() {
                figures.unexercised += 1;
                continue;
            }
            figures.missed.push(format!("{file}:{number}: {}", line.trim()));
        }
        *figures.statuses.entry(tried.status).or_default() += 1;
        if figures.statuses.values().sum::<usize>() == MUTATIONS_OF_EACH {
            break;
        }
    }
    Ok(figures)
}

pub fn measure(programs: &[&Program], root: &Folder) -> Result<Results> {
    let chosen: Vec<_> =
        PROGRAMS.into_iter().filter(|(name, _)| programs.iter().any(|program| program.name == *name)).collect();
    let subjects = chosen.iter().map(|(name, _)| Subject::new(name, root, "true")).collect::<Result<Vec<_>>>()?;
    // Nothing is timed, so the programs go side by side.
    let all = std::thread::scope(|scope| {
        let start = |(subject, (_, script))| scope.spawn(move || measure_program(subject, script));
        let threads: Vec<_> = subjects.iter().zip(chosen).map(start).collect();
        threads.into_iter().map(|thread| thread.join().expect("measuring does not panic")).collect::<Result<Vec<_>>>()
    })?;
    let tried: usize = all.iter().flat_map(|figures| figures.statuses.values()).sum();
    let missed: usize = all.iter().map(|figures| figures.missed.len()).sum();
    let scores = vec![
        Score::at_least("Mutations that change the output", tried as f64, WANTED_MUTATIONS),
        Score::at_most("Those that are let through", missed as f64, 0.0),
    ];
    let rows = all.iter().map(|figures| {
        format!("{} | {:?} | {:?} | {}", figures.program, figures.statuses, figures.missed, figures.unexercised)
    });
    Results::new(&all, summary::table("Program | Statuses | Let through | Not run by a slice", rows), scores)
}
