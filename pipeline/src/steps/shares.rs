//! Shares a traced run out among its regions, by which of them were active.

use crate::context::Context;
use crate::records::Trace;
use anyhow::Result;
use cere_cluster::select::Nest;
use cere_dumps_format::replay::{Application, Share};
use cere_dumps_format::{Cycles, RegionId};
use std::collections::BTreeMap;

/// The nests of every region that the run of `app_cycles` traced, whether or not it is asked for now.
pub fn nests_of_run(context: &Context, app_cycles: Cycles) -> Result<Vec<Nest>> {
    let mut nests = Vec::new();
    for region in context.store().traced_regions() {
        if let Some(trace) = Trace::slot(context.store(), region).load()?
            && trace.app_cycles == app_cycles
        {
            nests.extend(trace.nests);
        }
    }
    Ok(nests)
}

/// The region's part in the run that traced it, with the regions around and inside it. It is `None` before a trace.
pub fn share_of_run(context: &Context, region: RegionId) -> Result<Option<Application>> {
    let Some(trace) = Trace::slot(context.store(), region).load()? else { return Ok(None) };
    let mut cycles = BTreeMap::<Vec<RegionId>, Cycles>::new();
    for nest in nests_of_run(context, trace.app_cycles)? {
        if nest.regions.contains(&region) {
            *cycles.entry(nest.regions).or_default() += nest.cycles;
        }
    }
    // Where an inner region has been traced again since, its time counts as this one's own.
    let missing = trace.elapsed.0.saturating_sub(cycles.values().map(|cycles| cycles.0).sum());
    *cycles.entry(vec![region]).or_default() += Cycles(missing);
    cycles.retain(|_, cycles| cycles.0 > 0);

    let share = |(regions, cycles): (Vec<RegionId>, Cycles)| Share {
        regions: regions.into_iter().filter_map(|id| Some(context.catalogue.get(id)?.name.clone())).collect(),
        percent: 100.0 * cycles.float() / trace.app_cycles.float().max(1.0),
    };
    Ok(Some(Application { cycles: trace.app_cycles, shares: cycles.into_iter().map(share).collect() }))
}
