//! Works out how much of the time that a change concerns is seen by slices.

use super::question::Change;
use super::sliced_run::SlicedRun;
use cere_cluster::slice_steps::{LEAST_SEEN, step_position};
use cere_dumps_format::RegionId;
use std::collections::BTreeSet;

#[derive(Clone, Copy)]
pub struct SliceCoverage<'a> {
    pub run: &'a SlicedRun,
    pub change: &'a Change,
}

impl SliceCoverage<'_> {
    /// Says so if the usable slices see too little. They are known by their positions.
    pub fn objection(self, is_usable: &dyn Fn(usize) -> bool) -> Option<String> {
        let seen = match self.change {
            Change::Flags { .. } | Change::Units(_) => {
                self.run.seen_part(self.change.regions().as_ref(), false, is_usable)
            }
            // A region's own code is replaced only within steps, so it is not seen around them.
            Change::Regions(tunings) => {
                let parts = tunings.keys().map(|&region| self.run.seen_part(Some(&[region].into()), true, is_usable));
                parts.fold(1.0, f64::min)
            }
        };
        (seen < LEAST_SEEN).then(|| format!("slices see only {:.0}% of the time in question", 100.0 * seen))
    }
}

impl SlicedRun {
    /// Returns which part of the time in `regions`, or of the whole run, lies in steps that a usable slice stands for.
    pub(crate) fn seen_part(
        &self,
        regions: Option<&BTreeSet<RegionId>>,
        must_be_inside_step: bool,
        is_usable: &dyn Fn(usize) -> bool,
    ) -> f64 {
        let mut all = 0.0;
        let mut seen = 0.0;
        for stack in &self.slices.stacks {
            let position = match regions {
                Some(regions) => stack.regions.iter().position(|region| regions.contains(region)),
                None => Some(0),
            };
            let Some(position) = position else { continue };
            all += stack.share;
            if let Some(step) = step_position(stack, |region| self.slices.plan.steps.contains(&region))
                && (step <= position || !must_be_inside_step)
            {
                seen += stack.share * self.part_with_slices(stack.regions[step], is_usable);
            }
        }
        if all > 0.0 { seen / all } else { 0.0 }
    }

    fn part_with_slices(&self, step: RegionId, is_usable: &dyn Fn(usize) -> bool) -> f64 {
        let members = self.slices.members.iter().enumerate();
        let usable = members.filter(|&(position, member)| member.region == step && is_usable(position));
        let with_slices: f64 = usable.map(|(_, member)| member.share).sum();
        self.slices.shares.get(&step).filter(|&&all| all > 0.0).map_or(0.0, |all| with_slices / all)
    }
}
