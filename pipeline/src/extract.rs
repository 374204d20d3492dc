//! The whole job, from a surveyed application to the codelets that stand for its run.

use crate::application::Application;
use crate::context::Context;
use crate::options::Reuse;
use crate::records::Profile;
use crate::steps::{capture, choose, matching, profile, select, slices, trace};
use crate::verdict::Verdict;
use anyhow::Result;
use cere_console::log;
use cere_dumps_format::{Cycles, RegionId};

pub use crate::steps::select::{Extraction, Goal};

/// Takes the steps in order. From nothing that costs three builds and five runs, the survey's build included. The slices,
/// if they are asked for, take one more of each.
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
    // The slices come before the regions, whose build later commands can then go on with.
    if context.options.captures_slices
        && let Err(error) =
            slices::slices(context, application, reuse).and_then(|_| slices::accept_as_baseline(context))
    {
        log::warn("Slices", format_args!("there are none, so `cere try` cannot work: {error:#}"));
    }
    loop {
        // Run 3, of a build with the chosen regions outlined, times each invocation. A few then stand for the rest.
        let traces = trace::trace_together(context, application, &choice.examined, reuse)?;
        // Run 4 saves the memory that those representatives touch.
        let captures = capture::capture_representatives(context, application, &traces, reuse)?;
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
    let is_worth =
        |verdict: &Verdict| own.get(&verdict.id).is_some_and(|&own| verdict.selected || repays(verdict, own));
    Ok(extraction
        .own_cycles(is_worth)
        .into_iter()
        .map(|(region, cycles)| (region, extraction.percent(cycles)))
        .collect())
}
