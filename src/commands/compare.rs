//! `compare`.

use anyhow::{Context, Result, bail, ensure};
use cere_dumps_format::replay::Report;
use cere_pipeline::tuning::report::rounded;
use cere_pipeline::{files, log, table};
use cere_tune::predict::Run;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

#[derive(Deserialize)]
#[serde(untagged)]
enum Document {
    One(Box<Report>),
    Many(Vec<Report>),
}

/// Each pair of figures is the first machine's and the second's.
#[derive(Serialize)]
struct Row {
    name: String,
    coverage: Option<f64>,
    seconds: [f64; 2],
    speedup: f64,
}

#[derive(Serialize)]
struct Comparison {
    processors: [Option<String>; 2],
    regions: Vec<Row>,
    /// Percent of the run that the prediction rests on.
    coverage: Option<f64>,
    predicted_seconds: Option<[f64; 2]>,
    predicted_speedup: Option<f64>,
}

/// Each region's replay, and its seconds.
pub fn read(path: &Path) -> Result<BTreeMap<String, (Report, f64)>> {
    let (text, name, mut all) = (files::read_text(path)?, path.display(), BTreeMap::new());
    for document in serde_json::Deserializer::from_str(&text).into_iter() {
        let reports = match document {
            Ok(Document::One(report)) => vec![*report],
            Ok(Document::Many(reports)) => reports,
            Err(error) if error.is_data() => bail!("{name} is not what a codelet or `cere replay` prints with --json"),
            Err(error) => bail!("{name} is not JSON ({error}): run the codelets with --json"),
        };
        for report in reports {
            let region = report.region.clone();
            if let Some(doubt) = report.parallel.as_ref().and_then(|parallel| parallel.doubt()) {
                bail!("{name}: in the replay of {region}, {doubt}");
            }
            let cycles = report.predicted_cycles.filter(|cycles| report.verified && cycles.0 > 0);
            let cycles =
                cycles.with_context(|| format!("{name}: the replay of {region} is not verified, so it has no time"))?;
            let hz = report.tsc_hz.filter(|&hz| hz > 0).with_context(|| {
                format!("{name} does not say how fast its machine's cycles are: export {region} again, and run that")
            })?;
            ensure!(
                all.insert(region.clone(), (report, cycles.float() / hz as f64)).is_none(),
                "{name} holds {region} twice"
            );
        }
    }
    ensure!(!all.is_empty(), "{name} holds no replay");
    Ok(all)
}

pub fn compare(paths: [&PathBuf; 2], json: bool) -> Result<()> {
    let (first, second) = (read(paths[0])?, read(paths[1])?);
    let mut pairs = BTreeMap::new();
    for name in first.keys().chain(second.keys()) {
        match first.get(name).zip(second.get(name)) {
            Some((a, b)) => {
                let work = |report: &Report| {
                    report.invocations.iter().map(|one| (one.invocation, one.weight)).collect::<Vec<_>>()
                };
                ensure!(
                    work(&a.0) == work(&b.0),
                    "the two replays of {name} hold different invocations: run the same codelet on both machines"
                );
                ensure!(a.0.warmup == b.0.warmup, "the two replays of {name} had different warm-ups");
                pairs.insert(name.as_str(), [a, b]);
            }
            None => log::warn("Compare", format_args!("{name} is in only one of the files, and is left out")),
        }
    }
    let [a, b] = pairs.values().next().context("the two files have no region in common")?;
    let parts: Option<Vec<_>> = pairs.values().map(|pair| pair[0].0.application.as_ref()).collect();
    let run = parts.and_then(Run::of);
    let covered = run
        .map(|run| [0, 1].map(|side| run.covered(&pairs.iter().map(|(&name, pair)| (name, pair[side].1)).collect())));
    let covered = covered.filter(|both| both[0].0 > 0.0);
    let row = |(&name, [a, b]): (&&str, &[&(Report, f64); 2])| Row {
        name: name.into(),
        coverage: a.0.application.as_ref().map(|part| rounded(part.coverage())),
        seconds: [a.1, b.1],
        speedup: rounded(a.1 / b.1),
    };
    let comparison = Comparison {
        processors: [a, b].map(|one| one.0.processor.clone()),
        regions: pairs.iter().map(row).collect(),
        coverage: covered.map(|both| rounded(100.0 * both[0].0)),
        predicted_seconds: covered.map(|both| both.map(|(fraction, seconds)| seconds / fraction)),
        predicted_speedup: covered.map(|[a, b]| rounded(a.1 / b.1)),
    };
    table::print_result(json, &comparison, render)
}

fn render(all: &Comparison) -> String {
    let [a, b] =
        all.processors.each_ref().map(|name| name.as_deref().unwrap_or("unknown").replace(char::is_control, "?"));
    let row = |Row { name, coverage, seconds: [a, b], speedup }: &Row| {
        let coverage = coverage.map_or("-".into(), |coverage| format!("{coverage:.1}"));
        [name.clone(), coverage, format!("{a:.4}"), format!("{b:.4}"), format!("{speedup:.3}")]
    };
    let rows = table::render(["region", ">run %", ">A (s)", ">B (s)", ">speed-up"], all.regions.iter().map(row));
    let prediction = match (all.predicted_seconds, all.coverage) {
        (Some([a, b]), Some(coverage)) => format!(
            "The application: {a:.3} s on A and {b:.3} s on B, a speed-up of {:.3}.\n\
             The codelets cover {coverage:.1}% of the run; the rest is taken to change as they do.",
            a / b
        ),
        _ => "No prediction for the application: that takes whole regions that one run traced, as `cere extract` does."
            .into(),
    };
    format!("A: {a}\nB: {b}\n\n{rows}\n\n{prediction}")
}
