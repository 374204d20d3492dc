//! Captures invocations of a program that may never end, and so has no trace. An invocation is then that of the first thread
//! to get so far.

use super::run::CaptureRun;
use crate::application::BuildAndRun;
use crate::context::Context;
use crate::records::{Captures, Request};
use crate::steps::trace::is_traced;
use anyhow::Result;
use cere_dumps_format::dump::Failure;
use cere_dumps_format::plan::{Target, TracedCommands};
use cere_dumps_format::{Invocation, RegionId};
use std::collections::{BTreeMap, BTreeSet};

/// No trace has told how long an invocation takes.
const TIMEOUT_SECONDS: u64 = 600;

pub fn capture_untraced(
    context: &Context,
    application: &mut impl BuildAndRun,
    requests: &[Request],
) -> Result<BTreeMap<RegionId, Captures>> {
    let target = |(region, invocation)| Target {
        region,
        process: None,
        invocation,
        spare_for: None,
        timeout_seconds: TIMEOUT_SECONDS,
        slice: None,
    };
    let distinct: BTreeSet<_> = requests.iter().map(|request| (request.region, request.invocation)).collect();
    let targets: Vec<_> = distinct.into_iter().map(target).collect();
    let captured = CaptureRun::make(context, application, &targets, TracedCommands(BTreeSet::new()), None)?;

    let store = context.store();
    let blocks = store.blocks();
    let mut writer = captured.writer(context, &blocks);
    let mut all = BTreeMap::new();
    for &(_, region) in &captured.regions {
        let mut captures = known(context, region)?;
        // These dumps may replace a traced capture's, whose invocations are numbered otherwise.
        Captures::slot(store, region).save(&Captures::default())?;
        writer.next_region();
        for (position, target) in targets.iter().enumerate().filter(|(_, target)| target.region == region) {
            let outcome = writer.write(position, &store.dump(context.name(region), target.invocation))?;
            let outcome = outcome.unwrap_or_else(|| Err(Failure::Other("the run ended before it".into())));
            captures.outcomes.insert(target.invocation, outcome);
        }
        Captures::untraced_slot(store, region).save(&captures)?;
        all.insert(region, captures);
    }
    Ok(all)
}

fn known(context: &Context, region: RegionId) -> Result<Captures> {
    Ok(Captures::on(Captures::untraced_slot(context.store(), region).load()?, context.basis()))
}

/// The invocations that were captured without a trace, in order, for as long as the region has none.
pub fn untraced_dumps(context: &Context, region: RegionId) -> Result<Vec<Invocation>> {
    if is_traced(context, region)? {
        return Ok(Vec::new());
    }
    let captures = known(context, region)?;
    Ok(captures.outcomes.keys().copied().filter(|&invocation| captures.has_dump(invocation)).collect())
}
