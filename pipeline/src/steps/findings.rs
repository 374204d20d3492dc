//! Keeps what commands print, for the report, and reads it back without running any step.
//!
//! A finding is a command's JSON, whose fields are never renamed, with the origin of what it measured.

use crate::context::Context;
use crate::records::{CaptureVersion, Captures, Profile, Representative, Trace};
use crate::store::{Basis, Origin, RecordName, Slot};
use crate::system::machine::CPU;
use crate::verdict::{Status, Verdict};
use anyhow::{Context as _, Result};
use cere_cluster::fit::Fit;
use cere_dumps_format::{RegionId, record};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use crate::store::Topic;

#[derive(Serialize, Deserialize)]
pub struct Finding {
    origin: Origin,
    source: Option<CaptureVersion>,
    json: String,
}
record!(Finding, b"CEREFIND", "finding");

/// A measurement, and the processor that it was made on.
pub struct Timed<T> {
    pub value: T,
    pub processor: String,
}

impl<T> Timed<T> {
    /// Returns `None` unless `origin` rests on the `present` basis.
    fn if_current(value: T, origin: &Origin, present: Basis) -> Option<Self> {
        origin.rests_on(present).then(|| Self { value, processor: origin.processor.clone() })
    }

    pub fn is_of_this_processor(&self) -> bool {
        self.processor == *CPU
    }
}

/// A verdict, as the selection that was made from it saw it.
#[derive(Serialize, Deserialize)]
pub struct Judged {
    pub region: RegionId,
    pub status: String,
    pub error: Option<f64>,
    pub selected: bool,
}

fn slot(context: &Context, topic: Topic, region: Option<RegionId>) -> Slot<Finding> {
    context.store().slot(RecordName::Finding(topic, region))
}

/// A verdict or a replay is of one trace and one set of dumps. Other findings outlast those.
fn source(context: &Context, topic: Topic, region: Option<RegionId>) -> Result<Option<CaptureVersion>> {
    let Some(region) = region.filter(|_| matches!(topic, Topic::Verdict | Topic::Replay)) else { return Ok(None) };
    let captures = kept_captures(context, region)?;
    Ok(kept_trace(context, region)?.map(|trace| CaptureVersion::of(&trace.value, &captures)))
}

/// Keeps a finding about a region, or with `None` about the application.
pub fn keep(context: &Context, topic: Topic, region: Option<RegionId>, value: &impl Serialize) -> Result<()> {
    let finding = Finding {
        origin: Origin::here(context.basis()),
        source: source(context, topic, region)?,
        json: serde_json::to_string(value)?,
    };
    slot(context, topic, region).save(&finding)
}

/// Returns `None` unless the finding still holds.
pub fn kept<T: DeserializeOwned>(
    context: &Context,
    topic: Topic,
    region: Option<RegionId>,
) -> Result<Option<Timed<T>>> {
    let slot = slot(context, topic, region);
    let Some(finding) = slot.load()? else { return Ok(None) };
    if finding.source != source(context, topic, region)? {
        return Ok(None);
    }
    let unreadable = || format!("cannot read {}: remove it", slot.path().display());
    let value = serde_json::from_str(&finding.json).with_context(unreadable)?;
    Ok(Timed::if_current(value, &finding.origin, context.basis()))
}

pub fn kept_profile(context: &Context) -> Result<Option<Timed<Profile>>> {
    let Some(profile) = Profile::slot(context.store()).load()? else { return Ok(None) };
    let origin = profile.origin.clone();
    Ok(Timed::if_current(profile, &origin, context.basis_of_all_ranks()))
}

pub fn kept_trace(context: &Context, region: RegionId) -> Result<Option<Timed<Trace>>> {
    let Some(trace) = Trace::slot(context.store(), region).load()? else { return Ok(None) };
    let origin = trace.origin.clone();
    Ok(Timed::if_current(trace, &origin, context.basis()))
}

fn kept_captures(context: &Context, region: RegionId) -> Result<Captures> {
    Ok(Captures::on(Captures::slot(context.store(), region).load()?, context.basis()))
}

/// Whether every cluster of `trace` has a dump.
pub fn is_captured(context: &Context, region: RegionId, trace: &Trace) -> Result<bool> {
    let has_dump = |member: &Representative| context.store().dump(context.name(region), member.invocation).exists();
    let members = Representative::all(region, trace, &kept_captures(context, region)?);
    Ok(members.is_ok_and(|members| members.iter().all(has_dump)))
}

/// The JSON of `value`, with the fields of `more` added.
pub fn with_fields(value: &impl Serialize, more: Value) -> Result<Value> {
    let mut value = serde_json::to_value(value)?;
    for (name, field) in more.as_object().into_iter().flatten() {
        value[name] = field.clone();
    }
    Ok(value)
}

pub(super) fn keep_verdicts(context: &Context, verdicts: &[Verdict]) -> Result<()> {
    for verdict in verdicts {
        let more = json!({ "paired": verdict.paired, "max_error": context.options.max_error });
        keep(context, Topic::Verdict, Some(verdict.id), &with_fields(verdict, more)?)?;
    }
    Ok(())
}

/// Whether the last verdict on the region's present trace and dumps says that it matches.
pub(super) fn is_known_to_match(context: &Context, region: RegionId) -> Result<bool> {
    #[derive(Deserialize)]
    struct Kept {
        status: Status,
        error: Option<f64>,
        noise: Option<f64>,
        max_error: f64,
    }
    let Some(kept) = kept::<Kept>(context, Topic::Verdict, Some(region))? else { return Ok(false) };
    // The status may come from a release that did not count the noise, so the figures are asked again.
    let Kept { status, error, noise, max_error } = kept.value;
    let fit = error.map(|error| Fit { error, noise, outlining: 0.0 });
    Ok(status == Status::Matching && fit.is_some_and(|fit| fit.matches(max_error)))
}
