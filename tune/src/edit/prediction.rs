//! Turns the times of an edit into the application's speed-up.

use super::functions::ChangedFunctions;
use super::gate;
use super::outcome::{Outcome, RegionSpeedup};
use super::settings::Settings;
use crate::forecast::GOOD_SPREAD;
use crate::forecast::bench::SliceBench;
use crate::forecast::timing::Timed;
use crate::rounded;
use anyhow::{Result, ensure};
use cere_cluster::slice_steps::{LEAST_SEEN, step_position};
use cere_dumps_format::RegionId;
use cere_pipeline::records::Slices;
use cere_search::from_slices::{self, SliceTimes};
use std::collections::BTreeSet;

/// Changed code that no slice shows is passed over while it takes less than this share of the run.
const NOTABLE_SHARE: f64 = 0.05;

/// Returns the positions of the slices whose steps hold the region that `text` names, or lie inside it.
pub fn chosen_slices(slices: &Slices, text: Option<&str>) -> Result<Vec<usize>> {
    let all = 0..slices.members.len();
    let Some(text) = text else { return Ok(all.collect()) };
    let region = slices.catalogue.find(text, &slices.plan.steps)?;
    let stacks = slices.stacks.iter().filter(|stack| stack.regions.contains(&region));
    let step_of = |stack: &cere_cluster::hot::Stack| {
        Some(stack.regions[step_position(stack, |one| slices.plan.steps.contains(&one))?])
    };
    let steps: BTreeSet<_> = stacks.filter_map(step_of).collect();
    let chosen: Vec<_> = all.filter(|&position| steps.contains(&slices.members[position].region)).collect();
    ensure!(!chosen.is_empty(), "no slice runs {}", slices.label(region));
    Ok(chosen)
}

pub fn is_narrow(times: &[SliceTimes]) -> bool {
    from_slices::speedup(times).spread <= GOOD_SPREAD
}

/// Tells whether the interval is narrow, either by itself or beside the effect of the edit.
pub fn is_clear(times: &[SliceTimes]) -> bool {
    let speedup = from_slices::speedup(times);
    speedup.spread <= GOOD_SPREAD.max(speedup.centre.abs() / 2.0)
}

/// Says so if most of the time in the changed functions lies outside the timed slices.
fn why_unseen(bench: &SliceBench, timed: &Timed, functions: &ChangedFunctions, has_all_slices: bool) -> Option<String> {
    if let Some(lost) = &timed.lost
        && (timed.times.is_empty() || 1.0 - timed.unseen() < LEAST_SEEN)
    {
        return Some(format!("it allocates differently, and when it was timed {}", bench.describe(lost)));
    }
    if timed.times.is_empty() {
        return Some("no slice that can be used stands for any of the time".into());
    }
    let slices = &bench.run.slices;
    let is_changed = |region: &RegionId| {
        let symbol = &slices.catalogue[*region].site.place.function;
        functions.changed_regions.contains(region) || functions.all.iter().any(|one| one.symbol == symbol)
    };
    let is_timed = |step: RegionId| timed.times.iter().any(|slice| slice.region == step.0);
    let mut seen = 0.0;
    let mut unseen = 0.0;
    for stack in slices.stacks.iter().filter(|stack| stack.regions.last().is_some_and(is_changed)) {
        let step =
            step_position(stack, |region| slices.plan.steps.contains(&region)).map(|position| stack.regions[position]);
        if step.is_some_and(is_timed) { seen += stack.share } else { unseen += stack.share }
    }
    (has_all_slices && unseen > NOTABLE_SHARE.max(seen))
        .then(|| format!("the changed functions spend {:.0}% of the run where no slice shows them", 100.0 * unseen))
}

pub fn fill_in(
    bench: &SliceBench,
    timed: &Timed,
    functions: &ChangedFunctions,
    settings: &Settings,
    outcome: &mut Outcome,
) {
    let slices = &bench.run.slices;
    let estimate = if functions.stay_in_place { from_slices::speedup_at_first_alignment } else { from_slices::speedup };
    for of_region in timed.times.chunk_by(|one, next| one.region == next.region) {
        let region = RegionId(of_region[0].region);
        let share: f64 = of_region.iter().map(|slice| slice.share).sum();
        let alone = |slice: &SliceTimes| SliceTimes {
            share: slice.share / share.max(f64::MIN_POSITIVE),
            series: slice.series.clone(),
            ..*slice
        };
        let speedup = estimate(&of_region.iter().map(alone).collect::<Vec<_>>());
        outcome.regions.push(RegionSpeedup {
            name: slices.catalogue[region].name.clone(),
            label: slices.label(region),
            coverage: rounded(100.0 * share),
            speedup: rounded(speedup.value()),
            interval: speedup.interval().map(rounded),
        });
    }
    outcome.regions.sort_by(|one, other| other.coverage.total_cmp(&one.coverage));

    outcome.reason = why_unseen(bench, timed, functions, settings.region.is_none());
    if outcome.reason.is_none() {
        let speedup = estimate(&timed.times);
        outcome.predicted_speedup = Some(rounded(speedup.value()));
        outcome.interval = Some(speedup.interval().map(rounded));
        outcome.unseen = Some(rounded(100.0 * timed.unseen()));
        outcome.too_slow = settings.max_slowdown.is_some_and(|percent| gate::is_too_slow(&timed.times, percent));
    }
}
