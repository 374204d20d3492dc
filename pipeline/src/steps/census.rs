//! Counts the invocations of everything that is hot, in a run that is called the *census*.
//!
//! The profile says where the time goes, but not in how many pieces.

use crate::application::{BuildAndRun, processes};
use crate::context::Context;
use crate::records::{Census, Profile};
use crate::store::Origin;
use anyhow::Result;
use cere_cluster::hot::{self, Candidate};
use cere_dumps_format::RegionId;
use cere_dumps_format::journal::Count;
use cere_dumps_format::patch::MAX_PATCHES;
use cere_dumps_format::plan::{MAX_REGIONS, RunPlan, Task};
use cere_dumps_format::region::Kind;
use std::collections::{BTreeMap, BTreeSet};

/// A region does input or output when two or more of its invocations were seen to, and at least this percentage. Less is
/// start-up or a rare message, whose time the weights account for.
const MIN_IO_PERCENT: f64 = 2.0;
/// With this percentage, a single invocation that was seen to is enough to prefer other regions.
const MOSTLY_IO_PERCENT: f64 = 50.0;

/// Counts the regions that have `min_share` of the run.
pub fn take(
    context: &Context,
    application: &mut impl BuildAndRun,
    profile: &Profile,
    min_share: f64,
) -> Result<Census> {
    let mut census = Census {
        origin: Origin::here(context.basis_of_all_ranks()),
        candidates: candidates(context, profile, min_share),
        min_share,
        refusals: BTreeMap::new(),
        distorted: BTreeSet::new(),
        invocations: BTreeMap::new(),
        in_busiest_thread: BTreeMap::new(),
        sometimes_mpi: BTreeMap::new(),
        with_io: BTreeSet::new(),
    };
    let mut probed = BTreeSet::new();
    for &region in &census.candidates {
        if let Some(reason) = &context.catalogue[region].site.refusal {
            census.refusals.insert(region, reason.clone());
        } else {
            probed.insert(region);
        }
    }
    if !probed.is_empty() {
        count_in_a_run(context, application, probed, &mut census)?;
    }
    Census::slot(context.store()).save(&census)?;
    Ok(census)
}

/// The hot loops, and the hot functions but for those that hold no hot loop and were inlined: a probe in each small
/// accessor would slow the census many times over.
fn candidates(context: &Context, profile: &Profile, min_share: f64) -> Vec<RegionId> {
    let shares = hot::inclusive_shares(&profile.stacks);
    let mut hot: Vec<_> = shares.keys().copied().filter(|region| shares[region] >= min_share).collect();
    let parents: BTreeSet<_> = hot.iter().filter_map(|&region| context.catalogue[region].site.parent).collect();
    hot.retain(|region| {
        context.catalogue[*region].kind() != Kind::Function
            || profile.called.contains(region)
            || parents.contains(region)
    });
    hot.sort_by(|a, b| shares[b].total_cmp(&shares[a]));
    hot.truncate(if context.is_wrapped { MAX_REGIONS } else { MAX_PATCHES });
    hot
}

fn count_in_a_run(
    context: &Context,
    application: &mut impl BuildAndRun,
    probed: BTreeSet<RegionId>,
    census: &mut Census,
) -> Result<()> {
    census.refusals.extend(application.build_for_census(&probed)?);
    let plan = RunPlan { regions: probed.into_iter().collect(), task: Task::Census };
    let run = application.run(&plan, context.store().scratch()?, "Census", "Counting the candidates' invocations")?;
    let processes = run.all();
    for (position, &region) in plan.regions.iter().enumerate() {
        let count = |which| processes::count(&processes, position, which);
        if let Some(objection) = processes::objection(&processes, position) {
            census.refusals.insert(region, objection.to_string());
        }
        census.invocations.insert(region, count(Count::Invocations));
        let threads = processes.iter().flat_map(|process| &process.threads);
        let most = threads.map(|thread| thread.count(position, Count::Invocations)).max();
        census.in_busiest_thread.insert(region, most.unwrap_or(0));
        let percent = |which| 100.0 * count(which) as f64 / count(Count::Sampled) as f64;
        let is_notable = |which| count(which) >= 2 && percent(which) >= MIN_IO_PERCENT;
        if is_notable(Count::WithMpi) {
            census.sometimes_mpi.insert(region, percent(Count::WithMpi));
        }
        if is_notable(Count::WithIo) || percent(Count::WithIo) >= MOSTLY_IO_PERCENT {
            census.with_io.insert(region);
        }
    }
    Ok(())
}

pub fn describe(context: &Context, census: &Census, region: RegionId) -> Candidate {
    Candidate {
        kind: context.catalogue[region].kind(),
        // A call into a library takes its time from the loop around it, as a callee's own loop would.
        outermost_loop: context.catalogue.is_outermost_loop(region) || context.is_library_call(region),
        usable: !census.refusals.contains_key(&region),
        invocations: census.invocations.get(&region).copied().unwrap_or_default(),
        does_io: census.with_io.contains(&region),
    }
}
