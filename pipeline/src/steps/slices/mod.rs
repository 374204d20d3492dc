//! Captures the [slices](cere_dumps_format::slice) on which a change is timed for the whole application.
//!
//! That has three stages, which need a build, a traced run and a capturing run. An extraction makes those for its regions anyway, so
//! it calls the stages in between its own steps. A stage that is handed no run makes one.
//!
//! 1. [`choose_steps`] saves a [`SlicePlan`], and builds for it.
//! 2. [`place`] adds where the slices lie, by the times of the steps.
//! 3. [`keep`] stores the captured slices, and removes the plan.

mod keep;
mod shares;
mod symbols;

pub use keep::keep;

use super::trace::{self, TracedRun};
use super::{choose, profile};
use crate::application::{Application, BuildAndRun};
use crate::context::Context;
use crate::options::Reuse;
use crate::records::{Profile, SlicePlan, Slices, Sources};
use crate::store::Origin;
use anyhow::{Context as _, Result, bail};
use cere_cluster::hot;
use cere_console::log;
use cere_dumps_format::RegionId;
use keep::{LOG_NAME, give_up};
use shares::StepTimes;
use std::collections::BTreeSet;

/// Gives the slices. If there are none yet, that costs a build and two runs after the census.
pub fn slices(context: &Context, application: &mut impl BuildAndRun) -> Result<Slices> {
    if let Some(known) = known(context)? {
        return Ok(known);
    }
    let profile = profile::profile(context, application, Reuse::Allowed)?;
    choose_steps(context, application, &profile, Reuse::Allowed)?;
    let plan = place(context, application, &profile, None)?;
    keep(context, application, &profile, plan, None)?;
    known(context)?.context("the slices could not be captured, since a source changed meanwhile")
}

/// Gives the same if that takes no build and no run.
pub fn known(context: &Context) -> Result<Option<Slices>> {
    let holds = |slices: &Slices| {
        context.can_reuse(&slices.origin, context.basis())
            && (slices.members.is_empty() || context.store().slices().codelet().exists())
    };
    Ok(Slices::slot(context.store()).load()?.filter(holds))
}

/// Returns the regions whose invocations are steps, if those still have to be timed.
pub fn choose_steps(
    context: &Context,
    application: &mut impl BuildAndRun,
    profile: &Profile,
    reuse: Reuse,
) -> Result<BTreeSet<RegionId>> {
    if reuse.is_allowed()
        && (known(context)?.is_some() || context.slice_plan()?.is_some_and(|plan| plan.slices.is_some()))
    {
        return Ok(BTreeSet::new());
    }
    Slices::slot(context.store()).remove()?;
    let plan = SlicePlan {
        origin: Origin::here(context.basis()),
        steps: choose::slice_steps(context, application, profile)?,
        hot: hot::inclusive_shares(&profile.stacks).into_keys().collect(),
        slices: None,
    };
    let slot = SlicePlan::slot(context.store());
    slot.save(&plan)?;
    if plan.steps.is_empty() {
        return Ok(BTreeSet::new());
    }

    let regions = context.examined_regions()?;
    let Err(error) = application.build_outlined(&regions) else { return Ok(plan.step_regions()) };
    // The regions must not suffer for the slices. If their own build fails too, the fault is not the slices'.
    slot.remove()?;
    application.build_outlined(&regions)?;
    log::warn(LOG_NAME, format_args!("there are none, so `cere try` cannot work: {error:#}"));
    give_up(context, profile, &plan, format!("{error:#}"))?;
    Ok(BTreeSet::new())
}

/// Returns the plan, if there are slices to capture. `traced` must have timed the regions that [`choose_steps`] returned.
pub fn place(
    context: &Context,
    application: &mut impl BuildAndRun,
    profile: &Profile,
    traced: Option<TracedRun>,
) -> Result<Option<SlicePlan>> {
    let Some(mut plan) = context.slice_plan()? else { return Ok(None) };
    if plan.steps.is_empty() {
        let failure = match profile.stacks.is_empty() {
            true => "the run is too short to profile",
            false => {
                "no hot function or loop can be kept apart that runs often, and for between a microsecond and 50 ms"
            }
        };
        give_up(context, profile, &plan, failure.into())?;
        return Ok(None);
    }
    if plan.slices.is_some() {
        return Ok(Some(plan));
    }
    let Some(traced) = traced else {
        let (traced, _) = trace::run_with_plain_results(context, application, &BTreeSet::new(), &plan.step_regions())?;
        // That run may have cost the plan some of its steps.
        return place(context, application, profile, Some(traced));
    };

    let times = StepTimes::read(&traced.run.of_rank(context.rank), &traced.regions, &plan.steps)?;
    let busy_part = (profile.sampled_cycles() / profile.app_cycles.float()).min(1.0);
    times.complete(&mut plan, busy_part);
    SlicePlan::slot(context.store()).save(&plan)?;
    Ok(Some(plan))
}

/// Fails if a source has changed since the command began. Units that were compiled meanwhile may be of either version, so the
/// slices that they are kept under are forgotten.
pub fn ensure_same_sources(application: &Application) -> Result<()> {
    let context = application.context();
    let Some(change) = application.survey().first_change(&context.project) else { return Ok(()) };
    Slices::slot(context.store()).remove()?;
    bail!("{change} while the variants were timed, so their times may be of either version: run the command again")
}

/// Makes the sources of the stored slices those that `cere try` holds edits against.
pub fn accept_as_baseline(context: &Context) -> Result<()> {
    let slot = Sources::slot(context.store());
    let Some(sources) = slot.load()?.filter(|sources| sources.is_unasked) else { return Ok(()) };
    slot.save(&Sources { is_unasked: false, ..sources })
}
