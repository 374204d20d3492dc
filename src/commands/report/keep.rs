//! What the other commands leave for the report.

use anyhow::Result;
use cere_cluster::invocations::Cluster;
use cere_cluster::select::{self, Nest};
use cere_dumps_format::Problem;
use cere_dumps_format::envelope::{Record, decode};
use cere_dumps_format::{Cycles, RegionId, record};
use cere_pipeline::machine::{CPU, TSC_HZ};
use cere_pipeline::project::Project;
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::build::grounds::{Grounds, GroundsVersion1};
use cere_pipeline::steps::findings::{Keeper, Topic};
use cere_pipeline::steps::verdict::{Verdict, hundredths};
use cere_pipeline::tuning::report::Findings;
use cere_roofs::Roofs;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

pub const APPLICATION_COUNTS: &str = "findings/application-counts";
pub const ROOFS: &str = "findings/roofs";
/// So that figures from a busy moment do not stay for good.
const ROOFS_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
pub struct ApplicationCounts {
    pub grounds: Grounds,
    pub json: String,
}

impl Record for ApplicationCounts {
    const MAGIC: [u8; 8] = *b"CERECNTS";
    const NOUN: &'static str = "record of counts";
    const VERSION: u32 = 2;

    fn migrate(_version: u32, body: &[u8]) -> Result<Self, Problem> {
        let (grounds, json): (GroundsVersion1, _) = decode(body)?;
        Ok(Self { grounds: grounds.into(), json })
    }
}

#[derive(Serialize, Deserialize)]
pub struct MeasuredRoofs {
    pub processor: String,
    when: SystemTime,
    pub roofs: Roofs,
}
record!(MeasuredRoofs, b"CEREROOF", "record of peak and bandwidth");

/// A verdict as a selection saw it.
#[derive(Serialize, Deserialize)]
pub struct Judged {
    pub region: RegionId,
    pub status: String,
    pub error: Option<f64>,
    pub selected: bool,
}

/// `value` with the fields of `more`.
fn with(value: &impl Serialize, more: Value) -> Result<Value> {
    let mut value = serde_json::to_value(value)?;
    more.as_object().into_iter().flatten().for_each(|(name, field)| value[name] = field.clone());
    Ok(value)
}

pub fn verdicts(steps: &Steps, verdicts: &[Verdict], max_error: f64) -> Result<()> {
    verdicts.iter().try_for_each(|one| {
        steps.keep(Topic::Verdict, Some(one.id), &with(one, json!({ "paired": one.paired, "max_error": max_error }))?)
    })
}

/// `extraction` is the JSON of `extract`, and the others are parts of it.
pub fn selection(
    steps: &Steps,
    extraction: &impl Serialize,
    regions: &[Verdict],
    (nests, app_cycles): (&[Nest], Cycles),
    max_error: f64,
) -> Result<()> {
    verdicts(steps, regions, max_error)?;
    let bounds = regions.iter().filter_map(|one| one.fit?.bound()).filter(|&bound| bound <= 100.0);
    let errors = bounds.chain([0.0]);
    let step = |most: f64| {
        let matching = regions.iter().filter(|one| one.matches(most)).map(|one| one.id).collect();
        (most, hundredths(100.0 * select::covered(nests, &matching).float() / app_cycles.float().max(1.0)))
    };
    let mut curve: Vec<_> = errors.map(step).collect();
    curve.sort_by(|a, b| a.0.total_cmp(&b.0));
    curve.dedup_by_key(|step| step.1);
    let judged = |one: &Verdict| Judged {
        region: one.id,
        status: one.status.name().into(),
        error: one.error,
        selected: one.selected,
    };
    let more =
        json!({ "regions": regions.iter().map(judged).collect::<Vec<_>>(), "max_error": max_error, "curve": curve });
    steps.keep(Topic::Selection, None, &with(extraction, more)?)
}

pub fn replay(steps: &Steps, report: &cere_dumps_format::replay::Report, is_whole: bool) -> Result<()> {
    let region = steps.catalogue.iter().find(|(_, one)| is_whole && one.name == report.region);
    region.map_or(Ok(()), |(id, _)| steps.keep(Topic::Replay, Some(id), report))
}

/// Made before tuning starts, since that gives up the steps.
pub struct Tuning {
    keeper: Keeper,
    regions: BTreeMap<String, RegionId>,
}

impl Tuning {
    pub fn of(steps: &Steps) -> Self {
        Self {
            keeper: steps.keeper(),
            regions: steps.catalogue.iter().map(|(id, one)| (one.name.clone(), id)).collect(),
        }
    }

    pub fn keep(&self, project: &Project, findings: &Findings) -> Result<()> {
        let all = serde_json::to_value(findings)?;
        for one in all["regions"].as_array().into_iter().flatten() {
            let Some(&region) = one["name"].as_str().and_then(|name| self.regions.get(name)) else { continue };
            self.keeper.keep(
                project,
                Topic::Tuning,
                Some(region),
                &with(one, json!({ "tolerance": all["tolerance"] }))?,
            )?;
        }
        self.keeper.keep(project, Topic::Tuning, None, &all["predicted_speedup"])
    }
}

/// Here and not in the report, which may be written on another machine.
fn measure_roofs(project: &Project) -> Result<()> {
    let holds =
        |known: MeasuredRoofs| known.processor == *CPU && known.when.elapsed().is_ok_and(|age| age < ROOFS_LIFETIME);
    if project.recall(ROOFS)?.is_some_and(holds) {
        return Ok(());
    }
    project.remember(
        ROOFS,
        &MeasuredRoofs { processor: CPU.clone(), when: SystemTime::now(), roofs: cere_roofs::measure() },
    )
}

/// The counts are each representative's times its cluster's size, so the time that goes with them is too. A replay's
/// median is steadier than the one time in the trace, and is taken where matching has left it.
pub fn region_counts(steps: &Steps, region: RegionId, counts: &impl Serialize, is_complete: bool) -> Result<()> {
    let trace = steps.kept_trace(region)?.filter(|trace| is_complete && trace.is_of_this_processor());
    let verdict = steps.kept::<cere_report::model::Verdict>(Topic::Verdict, Some(region))?;
    let paired = verdict.map(|verdict| verdict.value.paired).unwrap_or_default();
    let of_cluster = |(index, one): (usize, &Cluster)| {
        one.size as f64 * paired.get(index).map_or(one.representative.cycles, |times| times.1).float()
    };
    let cycles = trace.map(|trace| trace.value.clusters.iter().enumerate().map(of_cluster).sum::<f64>());
    let seconds = cycles.map(|cycles| cycles / *TSC_HZ as f64);
    steps.keep(Topic::Counts, Some(region), &with(counts, json!({ "seconds": seconds }))?)?;
    measure_roofs(&steps.project)
}

pub fn region_flops(steps: &Steps, region: RegionId, flops: &impl Serialize) -> Result<()> {
    steps.keep(Topic::Flops, Some(region), flops)?;
    measure_roofs(&steps.project)
}

pub fn application_counts(project: &Project, grounds: Grounds, counts: &impl Serialize) -> Result<()> {
    let all = serde_json::to_value(counts)?;
    let json = json!({ "totals": all["totals"], "warnings": all["warnings"] }).to_string();
    project.remember(APPLICATION_COUNTS, &ApplicationCounts { grounds, json })
}
