//! The figures that the counting tools leave for the report: their counts, and the machine's ceilings for a roofline.

use super::findings::{self, Topic, with_fields};
use crate::application::fingerprint::{InputFingerprint, InputFingerprintVersion1};
use crate::context::Context;
use crate::project::Project;
use crate::store::RecordName;
use crate::system::machine::{CPU, TSC_HZ};
use anyhow::Result;
use cere_dumps_format::envelope::{Record, decode};
use cere_dumps_format::{Cycles, Problem, RegionId, record};
use cere_roofs::Roofs;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::time::{Duration, SystemTime};

/// The ceilings are measured again after this time, so that figures from a busy moment do not stay for good.
const ROOFS_LIFETIME: Duration = Duration::from_secs(3600);

/// The counts of a whole run of the application.
#[derive(Serialize, Deserialize)]
pub struct ApplicationCounts {
    /// What the counted build and run depended on.
    pub fingerprint: InputFingerprint,
    /// The totals and the warnings, as `cere count` prints them.
    pub json: String,
}

impl Record for ApplicationCounts {
    const MAGIC: [u8; 8] = *b"CERECNTS";
    const NOUN: &'static str = "record of counts";
    const VERSION: u32 = 2;

    fn migrate(_version: u32, body: &[u8]) -> Result<Self, Problem> {
        let (fingerprint, json): (InputFingerprintVersion1, _) = decode(body)?;
        Ok(Self { fingerprint: fingerprint.into(), json })
    }
}

/// One core's peak and bandwidths, with where and when they were measured.
#[derive(Serialize, Deserialize)]
pub struct MeasuredRoofs {
    pub processor: String,
    when: SystemTime,
    pub roofs: Roofs,
}
record!(MeasuredRoofs, b"CEREROOF", "record of peak and bandwidth");

/// The part of a kept verdict that has each representative's cycles, in the application and in the replay.
#[derive(Deserialize)]
struct PairedTimes {
    paired: Vec<(Cycles, Cycles)>,
}

/// Keeps what was counted in a region's IR. `is_complete` says that the counts cover all of the region's work, and only
/// then do they get a time, from which the report derives a rate.
pub fn region_counts(context: &Context, region: RegionId, counts: &impl Serialize, is_complete: bool) -> Result<()> {
    let seconds = if is_complete { seconds_of_counted_work(context, region)? } else { None };
    let finding = with_fields(counts, json!({ "seconds": seconds }))?;
    findings::keep(context, Topic::Counts, Some(region), &finding)?;
    measure_roofs(&context.project)
}

/// Keeps what was counted in a region's machine code.
pub fn region_flops(context: &Context, region: RegionId, flops: &impl Serialize) -> Result<()> {
    findings::keep(context, Topic::Flops, Some(region), flops)?;
    measure_roofs(&context.project)
}

/// Keeps the totals and the warnings of a counted run of the application.
pub fn application_counts(project: &Project, fingerprint: InputFingerprint, counts: &impl Serialize) -> Result<()> {
    let all = serde_json::to_value(counts)?;
    let json = json!({ "totals": all["totals"], "warnings": all["warnings"] }).to_string();
    project.store.slot(RecordName::ApplicationCounts).save(&ApplicationCounts { fingerprint, json })
}

/// Returns `None` unless the region was traced on this processor.
///
/// The counts are each representative's times its cluster's size, so the time that goes with them is too. A replay's
/// median is steadier than the one time in the trace, and is taken where matching has left it.
fn seconds_of_counted_work(context: &Context, region: RegionId) -> Result<Option<f64>> {
    let Some(trace) = findings::kept_trace(context, region)? else { return Ok(None) };
    if !trace.is_of_this_processor() {
        return Ok(None);
    }
    let verdict = findings::kept::<PairedTimes>(context, Topic::Verdict, Some(region))?;
    let paired = verdict.map(|verdict| verdict.value.paired).unwrap_or_default();

    let mut cycles = 0.0;
    for (index, cluster) in trace.value.clusters.iter().enumerate() {
        let each = match paired.get(index) {
            Some(&(_, in_replay)) => in_replay,
            None => cluster.representative.cycles,
        };
        cycles += cluster.size as f64 * each.float();
    }
    Ok(Some(cycles / *TSC_HZ as f64))
}

/// Measures the ceilings along with the counts, since the report may be written on another machine.
fn measure_roofs(project: &Project) -> Result<()> {
    let slot = project.store.slot::<MeasuredRoofs>(RecordName::Roofs);
    if let Some(known) = slot.load()?
        && known.processor == *CPU
        && known.when.elapsed().is_ok_and(|age| age < ROOFS_LIFETIME)
    {
        return Ok(());
    }
    slot.save(&MeasuredRoofs { processor: CPU.clone(), when: SystemTime::now(), roofs: cere_roofs::measure() })
}
