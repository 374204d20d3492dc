//! Counts the invocations of everything that is hot, and chooses the regions to examine.
//!
//! The profile says where the time goes, but not in how many pieces. A good region is entered often enough that a few
//! invocations can stand for the rest, and each takes long enough to be timed. The run that counts them is the *census*.

use crate::application::{BuildAndRun, processes};
use crate::context::Context;
use crate::options::Reuse;
use crate::records::{Choice, Profile, Refusal, Refusals, Refused, StepChoice};
use crate::store::Origin;
use anyhow::Result;
use cere_cluster::hot::{self, Candidate};
use cere_cluster::slice_steps::{self, Counted};
use cere_dumps_format::RegionId;
use cere_dumps_format::journal::Count;
use cere_dumps_format::plan::{MAX_REGIONS, RunPlan, Task};
use cere_dumps_format::region::Kind;
use std::collections::{BTreeMap, BTreeSet};

/// A region does input or output when two or more of its invocations were seen to, and at least this percentage. Less is
/// start-up or a rare message, whose time the weights account for.
const MIN_IO_PERCENT: f64 = 2.0;
/// With this percentage, a single invocation that was seen to is enough to prefer other regions.
const MOSTLY_IO_PERCENT: f64 = 50.0;

pub fn choose(
    context: &Context,
    application: &mut impl BuildAndRun,
    profile: &Profile,
    reuse: Reuse,
) -> Result<Choice> {
    let min_share = context.options.min_coverage / 100.0;
    let slot = Choice::slot(context.store());
    if let Some(known) = slot.load()?
        && reuse.is_allowed()
        && known.min_share == min_share
        && context.can_reuse(&known.origin, context.basis_of_all_ranks())
    {
        return Ok(known);
    }

    let shares = hot::inclusive_shares(&profile.stacks);
    let candidates = candidates(context, profile, &shares, min_share);
    let census = Census::take(context, application, &candidates)?;
    let described = candidates.iter().map(|&region| (region, census.describe(context, region))).collect();
    let chosen = hot::choose(&profile.stacks, &described, profile.sampled_cycles(), min_share);
    census.choose_and_save_slice_steps(context, profile)?;

    let refuse = |&region: &RegionId| {
        let (reason, invocations) = match census.refusals.get(&region) {
            Some(reason) => (reason.clone(), None),
            None => (Refusal::TooShort.to_string(), Some(census.invocations[&region])),
        };
        Refused { region, reason, share: shares[&region], invocations }
    };
    let choice = Choice {
        origin: Origin::here(context.basis_of_all_ranks()),
        refused: chosen.unusable.iter().chain(&chosen.too_short).map(refuse).collect(),
        examined: chosen.examined,
        min_share,
        sometimes_mpi: census.sometimes_mpi,
    };
    slot.save(&choice)?;
    Ok(choice)
}

/// Chooses the regions of the slices' steps, by the census of [`choose`] if there has been one.
pub fn slice_steps(context: &Context, application: &mut impl BuildAndRun, profile: &Profile) -> Result<StepChoice> {
    if let Some(known) = StepChoice::slot(context.store()).load()?
        && context.can_reuse(&known.origin, context.basis_of_all_ranks())
    {
        return Ok(known);
    }
    let shares = hot::inclusive_shares(&profile.stacks);
    let candidates = candidates(context, profile, &shares, hot::MIN_SHARE);
    Census::take(context, application, &candidates)?.choose_and_save_slice_steps(context, profile)
}

/// The hot loops, and the hot functions but for those that hold no hot loop and were inlined: a probe in each small
/// accessor would slow the census many times over.
fn candidates(context: &Context, profile: &Profile, shares: &BTreeMap<RegionId, f64>, min_share: f64) -> Vec<RegionId> {
    let mut hot: Vec<_> = shares.keys().copied().filter(|region| shares[region] >= min_share).collect();
    let parents: BTreeSet<_> = hot.iter().filter_map(|&region| context.catalogue[region].site.parent).collect();
    hot.retain(|region| {
        context.catalogue[*region].kind() != Kind::Function
            || profile.called.contains(region)
            || parents.contains(region)
    });
    hot.sort_by(|a, b| shares[b].total_cmp(&shares[a]));
    hot.truncate(MAX_REGIONS);
    hot
}

/// What one run with a probe in every candidate has shown.
#[derive(Default)]
struct Census {
    refusals: Refusals,
    invocations: BTreeMap<RegionId, u64>,
    in_busiest_thread: BTreeMap<RegionId, u64>,
    /// The percentage of invocations that called MPI, where that is enough to count.
    sometimes_mpi: BTreeMap<RegionId, f64>,
    with_io: BTreeSet<RegionId>,
}

impl Census {
    fn take(context: &Context, application: &mut impl BuildAndRun, candidates: &[RegionId]) -> Result<Self> {
        let mut census = Self::default();
        let mut probed = BTreeSet::new();
        for &region in candidates {
            if let Some(reason) = &context.catalogue[region].site.refusal {
                census.refusals.insert(region, reason.clone());
            } else {
                probed.insert(region);
            }
        }
        if probed.is_empty() {
            return Ok(census);
        }

        census.refusals.extend(application.build_for_census(&probed)?);
        let plan = RunPlan { regions: probed.into_iter().collect(), task: Task::Census };
        let run =
            application.run(&plan, context.store().scratch()?, "Census", "Counting the candidates' invocations")?;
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
        Ok(census)
    }

    fn choose_and_save_slice_steps(&self, context: &Context, profile: &Profile) -> Result<StepChoice> {
        let mut counted = BTreeMap::new();
        for (&region, &in_busiest_thread) in &self.in_busiest_thread {
            let mut candidate = self.describe(context, region);
            candidate.usable &= !self.sometimes_mpi.contains_key(&region);
            let is_called = candidate.kind == Kind::Function && profile.called.contains(&region);
            counted.insert(region, Counted { candidate, is_called, in_busiest_thread });
        }
        let regions = slice_steps::choose(&profile.stacks, &counted, profile.sampled_cycles());
        let choice = StepChoice { origin: Origin::here(context.basis_of_all_ranks()), regions };
        StepChoice::slot(context.store()).save(&choice)?;
        Ok(choice)
    }

    fn describe(&self, context: &Context, region: RegionId) -> Candidate {
        Candidate {
            kind: context.catalogue[region].kind(),
            outermost_loop: context.catalogue.is_outermost_loop(region),
            usable: !self.refusals.contains_key(&region),
            invocations: self.invocations.get(&region).copied().unwrap_or_default(),
            does_io: self.with_io.contains(&region),
        }
    }
}
