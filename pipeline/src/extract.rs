//! The whole job, from a surveyed application to the codelets that stand for its run.

use crate::application::Application;
use crate::context::Context;
use crate::options::Reuse;
use crate::records::Profile;
use crate::steps::{capture, choose, matching, profile, select, slices, trace};
use crate::verdict::Verdict;
use anyhow::Result;
use cere_dumps_format::{Cycles, RegionId};

pub use crate::steps::select::{Extraction, Goal};

/// Takes the steps in order. From nothing that costs three builds and five runs, the survey's build included.
///
/// `after_profile` is called once the user's commands have been seen to work.
pub fn extract(
    context: &Context,
    application: &mut Application,
    goal: Goal,
    reuse: Reuse,
    after_profile: impl FnOnce(&Profile) -> Result<()>,
) -> Result<Extraction> {
    // Run 1, of the plain build, shows where the time goes.
    let profile = profile::profile(context, application, reuse)?;
    after_profile(&profile)?;
    // Run 2, of a build with a probe in everything that is hot, shows how often each of those is entered.
    let mut choice = choose::choose(context, application, &profile, reuse)?;
    loop {
        // Build 3 has the chosen regions outlined, and a probe before those whose invocations make up the slices.
        let steps = slices::plan_and_build(context, application, &profile, reuse)?;
        // Run 3 times each invocation. A few then stand for the rest of their region, and a few slices for the whole run.
        let (traces, traced_run) = trace::trace_with_steps(context, application, &choice.examined, &steps, reuse)?;
        let slice_plan = slices::place(context, application, &profile, traced_run)?;
        // Run 4 saves the memory that those representatives and slices touch.
        let (captures, capture_run) =
            capture::capture_with_slices(context, application, &traces, slice_plan.as_ref(), reuse)?;
        slices::capture_and_store(context, application, &profile, slice_plan, capture_run)?;
        if context.options.sets_baseline {
            slices::accept_as_baseline(context)?;
        }
        // Run 5 times the application and the replays in pairs.
        let verdicts = matching::match_regions(context, application, &traces, &captures)?;
        // Only now is it known whether outlining has changed a loop's time. That is rare.
        match choose::avoid_distorted_loops(context, &profile, &choice, &verdicts)? {
            Some(another) => choice = another,
            None => return select::select(context, &profile, choice, &traces, verdicts, goal),
        }
    }
}

/// The regions whose replay is true to the application, each with the percentage of the run that is its own. One whose
/// replay costs more than that is left out, unless the selection needs it.
pub fn worth_tuning(context: &Context, application: &mut Application) -> Result<Vec<(RegionId, f64)>> {
    let extraction = extract(context, application, Goal::Cheapest, Reuse::Allowed, |_| Ok(()))?;
    let own = extraction.own_cycles(Verdict::is_matching);
    let repays = |verdict: &Verdict, own: Cycles| {
        verdict.replay_cost() < own && extraction.percent(own) >= context.options.min_coverage
    };
    let is_worth = |verdict: &Verdict| {
        let is_large = own.get(&verdict.id).is_some_and(|&own| verdict.selected || repays(verdict, own));
        is_large && !context.is_patched(verdict.id)
    };
    Ok(extraction
        .own_cycles(is_worth)
        .into_iter()
        .map(|(region, cycles)| (region, extraction.percent(cycles)))
        .collect())
}
