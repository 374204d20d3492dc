//! Works out how much of the run each slice stands for.

use crate::application::processes::{self, Process};
use anyhow::Result;
use cere_cluster::slice_steps::{self, StepRegion};
use cere_cluster::strata::Stratum;
use cere_dumps_format::Cycles;
use cere_dumps_format::journal::Timing;
use std::collections::BTreeMap;

/// Slices that are missing, or unlike their strata, are captured again if they stand for this share of the run.
const MAX_UNLIKE_SHARE: f64 = 0.2;

/// A stratum of the region at this position in the run's plan.
pub type Planned = (usize, Stratum);

/// How much of the run lies in steps.
pub struct Shares {
    pub of_regions: Vec<f64>,
    pub of_strata: Vec<f64>,
    /// For each region, the standard error of its share, relative to that share.
    pub errors: Vec<f64>,
}

/// What the run that captures the slices has measured.
pub struct StepTimes {
    /// For each thread and each region, the cycles of every invocation. One that lies inside a step has none.
    threads: Vec<Vec<Vec<Cycles>>>,
    run_cycles: Cycles,
}

impl StepTimes {
    pub fn read(processes: &[&Process], regions: usize) -> Result<Self> {
        let mut threads = Vec::new();
        for thread in processes.iter().flat_map(|process| &process.threads).filter(|one| !one.is_worker()) {
            let mut times = vec![Vec::new(); regions];
            for Timing { region, depth, cycles } in thread.journal()?.into_iter().map(Timing::unpack) {
                times[region].push(if depth == 0 { cycles } else { Cycles(0) });
            }
            threads.push(times);
        }
        Ok(Self { threads, run_cycles: processes::cycles(processes) })
    }

    /// Gives other strata to the regions whose slices have missed the steps that take the time, if that matters.
    /// `has_started` tells whether the run has got to the slice of the stratum at this position.
    pub fn better_plan(
        &self,
        steps: &[StepRegion],
        planned: &[Planned],
        has_started: impl Fn(usize) -> bool,
    ) -> Option<Vec<Planned>> {
        let mut unlike_cycles = 0.0;
        let mut by_length = BTreeMap::new();
        for (position, (region, stratum)) in planned.iter().enumerate() {
            let Some(times) = self.of_only_thread(*region) else { continue };
            if !has_started(position) || stratum.has_unlike_slice(times) {
                unlike_cycles += stratum.cycles(times);
                by_length.insert(*region, times);
            }
        }
        let strata_of = |region, step: &StepRegion| match by_length.get(&region) {
            Some(times) => step.strata_by_length(times),
            None => step.strata(),
        };
        (unlike_cycles >= MAX_UNLIKE_SHARE * self.run_cycles.float()).then(|| plan(steps, strata_of))
    }

    /// The census also counts the invocations that lie inside other steps. Those may be many and short, so that a slice which goes by
    /// its mean runs on over the starts of others. This gives each region the mean of its real steps.
    pub fn with_timed_work(&self, steps: &[StepRegion]) -> Vec<StepRegion> {
        let corrected = |(region, step): (usize, &StepRegion)| {
            let times = self.threads.iter().flat_map(|times| &times[region]).filter(|cycles| cycles.0 > 0);
            let mean = times.clone().copied().sum::<Cycles>().0.checked_div(times.count() as u64);
            StepRegion { work: mean.map_or(step.work, |cycles| slice_steps::work_of(cycles as f64)), ..step.clone() }
        };
        steps.iter().enumerate().map(corrected).collect()
    }

    /// Returns a region's times if only one thread enters it. A slice goes to whichever thread gets there first, so with several
    /// the same number may be another step next time.
    fn of_only_thread(&self, region: usize) -> Option<&[Cycles]> {
        let mut entering = self.threads.iter().map(|times| &times[region][..]).filter(|times| !times.is_empty());
        entering.next().filter(|_| entering.next().is_none())
    }

    /// The times tell a region's strata apart. A region's whole share is the mean of this run's and the profile's, since the
    /// machine may have been slow for a part of either run.
    ///
    /// `busy_part` is the part of the profiled run in which it computed, and so could be sampled.
    pub fn shares(&self, steps: &[StepRegion], planned: &[Planned], busy_part: f64) -> Shares {
        let cycles_of = |region: usize| self.threads.iter().flat_map(|times| &times[region]).copied().sum::<Cycles>();
        let of_region: Vec<_> = (0..steps.len()).map(|region| cycles_of(region).float().max(1.0)).collect();
        let run_cycles = self.run_cycles.float().max(of_region.iter().sum());
        let mut shares = Vec::new();
        let mut errors = Vec::new();
        for (step, cycles) in steps.iter().zip(&of_region) {
            if self.threads.len() != 1 {
                // Several threads or processes may wait for each other, so only the profile counts. It cannot place idle time.
                shares.push(step.share * busy_part);
                errors.push(1.0 - busy_part);
                continue;
            }
            let timed = cycles / run_cycles;
            // The samples cannot tell whether the run was idle only outside the steps, or evenly all over.
            let sampled = timed.clamp(step.share * busy_part, step.share);
            shares.push(sampled.midpoint(timed));
            errors.push((sampled - timed).abs() / (sampled + timed));
        }
        let share_of = |(region, stratum): &Planned| {
            let cycles: f64 = self.threads.iter().map(|times| stratum.cycles_like_slice(&times[*region])).sum();
            shares[*region] * cycles / of_region[*region]
        };
        Shares { of_strata: planned.iter().map(share_of).collect(), of_regions: shares, errors }
    }
}

/// `strata_of` gets each region with its position.
pub fn plan(steps: &[StepRegion], strata_of: impl Fn(usize, &StepRegion) -> Vec<Stratum>) -> Vec<Planned> {
    let planned_of = |(region, step)| strata_of(region, step).into_iter().map(move |stratum| (region, stratum));
    steps.iter().enumerate().flat_map(planned_of).collect()
}

/// Gives the share of each stratum that has no slice to a neighbour in its region that has. A slice says nothing of a
/// part of the run that is further away, so that part stays unseen.
pub fn handed_to_captured(shares: &[f64], regions: &[usize], is_captured: impl Fn(usize) -> bool) -> Vec<f64> {
    let mut handed = vec![0.0; shares.len()];
    for (stratum, share) in shares.iter().enumerate() {
        let can_stand_for_it = |&other: &usize| regions.get(other) == Some(&regions[stratum]) && is_captured(other);
        if let Some(nearest) = [stratum, stratum.saturating_sub(1), stratum + 1].into_iter().find(can_stand_for_it) {
            handed[nearest] += share;
        }
    }
    handed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stratum_without_a_slice_goes_to_its_neighbour_and_never_to_another_region() {
        let handed =
            handed_to_captured(&[1.0, 2.0, 4.0, 8.0, 16.0], &[0, 0, 0, 0, 1], |stratum| [0, 3].contains(&stratum));
        assert_eq!(handed, [3.0, 0.0, 0.0, 12.0, 0.0]);
        assert_eq!(handed_to_captured(&[1.0, 2.0, 4.0], &[0; 3], |stratum| stratum == 0), [3.0, 0.0, 0.0]);
    }
}
