//! Compares two machines, from what the same codelets printed on each.
//!
//! Their cycle counters run at different rates, so every time is turned into seconds first.

use crate::rounded;
use anyhow::{Context, Result, bail, ensure};
use cere_console::log;
use cere_dumps_format::replay::Report;
use cere_dumps_format::slice::CODELET_NAME;
use cere_pipeline::system::files;
use cere_search::from_regions::{Covered, Run};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

/// The fields are those of the JSON. Each pair holds the first machine's figure and the second's.
#[derive(Serialize)]
pub struct Comparison {
    pub processors: [Option<String>; 2],
    pub regions: Vec<RegionComparison>,
    /// The percentage of the run that the prediction rests on.
    pub coverage: Option<f64>,
    pub predicted_seconds: Option<[f64; 2]>,
    pub predicted_speedup: Option<f64>,
}

#[derive(Serialize)]
pub struct RegionComparison {
    pub name: String,
    pub coverage: Option<f64>,
    pub seconds: [f64; 2],
    pub speedup: f64,
}

/// A verified replay of one region on one machine.
pub struct Replay {
    report: Report,
    seconds: f64,
}

/// A file holds any number of these, one after the other.
#[derive(Deserialize)]
#[serde(untagged)]
enum Document {
    One(Box<Report>),
    Many(Vec<Report>),
}

/// Each region has its replay on the first machine and on the second.
type Pairs<'a> = BTreeMap<&'a str, [&'a Replay; 2]>;

pub fn compare(first: &Path, second: &Path) -> Result<Comparison> {
    let first = read(first)?;
    let second = read(second)?;
    let pairs = pair_up(&first, &second)?;
    let any_pair = pairs.values().next();
    let any_pair =
        any_pair.context("the two files have no region in common: run the same codelets on both machines")?;

    let compare_region = |(&name, [first, second]): (&&str, &[&Replay; 2])| RegionComparison {
        name: name.into(),
        coverage: first.report.application.as_ref().map(|part| rounded(part.coverage())),
        seconds: [first.seconds, second.seconds],
        speedup: rounded(first.seconds / second.seconds),
    };
    let covered = covered(&pairs);
    Ok(Comparison {
        processors: any_pair.map(|replay| replay.report.processor.clone()),
        regions: pairs.iter().map(compare_region).collect(),
        coverage: covered.map(|[first, _]| rounded(100.0 * first.fraction)),
        // The rest of the run is taken to change as the covered part does.
        predicted_seconds: covered.map(|both| both.map(|covered| covered.time / covered.fraction)),
        predicted_speedup: covered.map(|[first, second]| rounded(first.time / second.time)),
    })
}

/// Reads one machine's replays, by the names of their regions.
pub fn read(path: &Path) -> Result<BTreeMap<String, Replay>> {
    let text = files::read_text(path)?;
    let file = path.display();
    let mut replays = BTreeMap::new();
    for document in serde_json::Deserializer::from_str(&text).into_iter() {
        let reports = match document {
            Ok(Document::One(report)) => vec![*report],
            Ok(Document::Many(reports)) => reports,
            Err(error) if error.is_data() => bail!("{file} is not what a codelet or `cere replay` prints with --json"),
            Err(error) => bail!("{file} is not JSON ({error}): run the codelets with --json"),
        };
        for report in reports {
            let region = report.region.clone();
            let seconds = seconds_of(&report, path)?;
            let earlier = replays.insert(region.clone(), Replay { report, seconds });
            ensure!(earlier.is_none(), "{file} holds {region} twice: keep one replay of each codelet");
        }
    }
    ensure!(!replays.is_empty(), "{file} holds no replay: save in it what the codelets print with --json");
    Ok(replays)
}

fn seconds_of(report: &Report, path: &Path) -> Result<f64> {
    let file = path.display();
    let region = &report.region;
    if let Some(doubt) = report.parallel.as_ref().and_then(|parallel| parallel.doubt()) {
        bail!("{file}: in the replay of {region}, {doubt}");
    }
    let Some(cycles) = report.predicted_cycles.filter(|cycles| report.verified && cycles.0 > 0) else {
        bail!("{file}: the replay of {region} is not verified, so it has no time. Leave that codelet out");
    };
    let Some(hertz) = report.tsc_hz.filter(|&hertz| hertz > 0) else {
        bail!("{file} does not say how fast its machine's cycles are: export {region} again, and run that");
    };
    Ok(cycles.float() / hertz as f64)
}

fn pair_up<'a>(first: &'a BTreeMap<String, Replay>, second: &'a BTreeMap<String, Replay>) -> Result<Pairs<'a>> {
    let work = |replay: &Replay| -> Vec<_> {
        replay.report.invocations.iter().map(|replayed| (replayed.invocation, replayed.weight)).collect()
    };
    let names: BTreeSet<_> = first.keys().chain(second.keys()).collect();
    let mut pairs = Pairs::new();
    for name in names {
        let (Some(one), Some(other)) = (first.get(name), second.get(name)) else {
            log::warn("Compare", format_args!("{name} is in only one of the files, and is left out"));
            continue;
        };
        ensure!(
            work(one) == work(other),
            "the two replays of {name} hold different invocations: run the same codelet on both machines"
        );
        ensure!(
            one.report.warmup == other.report.warmup,
            "the two replays of {name} had different warm-ups: run the codelet with the same one on both machines"
        );
        pairs.insert(name, [one, other]);
    }
    Ok(pairs)
}

/// Returns the part of the run that the regions cover, with its time on each machine. That is known only if one run has
/// traced them all. Slices hold the regions' time already, and the code between them too, so they count alone.
fn covered(pairs: &Pairs) -> Option<[Covered; 2]> {
    let slices = pairs.get_key_value(CODELET_NAME).map(|(&name, &pair)| Pairs::from([(name, pair)]));
    let pairs = slices.as_ref().unwrap_or(pairs);
    let parts: Vec<_> = pairs.values().map(|[first, _]| first.report.application.as_ref()).collect::<Option<_>>()?;
    let run = Run::of(parts)?;
    let on_machine = |machine: usize| {
        let times = pairs.iter().map(|(&name, pair)| (name, pair[machine].seconds)).collect();
        run.covered(&times)
    };
    let both = [on_machine(0), on_machine(1)];
    (both[0].fraction > 0.0).then_some(both)
}
