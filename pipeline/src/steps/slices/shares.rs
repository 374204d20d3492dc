//! Works out how much of the run each slice stands for.

use crate::application::processes::{self, Process};
use anyhow::Result;
use cere_cluster::slice_steps::{StepRegion, Stratum};
use cere_dumps_format::journal::Timing;

/// A stratum of the region at this position in the run's plan.
pub type Planned = (usize, Stratum);

/// How much of the run lies in steps.
pub struct Shares {
    pub of_strata: Vec<f64>,
    /// For each region, the standard error of its share, relative to that share.
    pub errors: Vec<f64>,
}

/// The run that captures the slices has timed every step, which tells a region's strata apart. A region's whole share
/// is the mean of that run's and the profile's, since the machine may have been slow for a part of either run.
///
/// `busy_part` is the part of the profiled run in which it computed, and so could be sampled.
pub fn of_run(processes: &[&Process], steps: &[StepRegion], planned: &[Planned], busy_part: f64) -> Result<Shares> {
    let mut cycles = vec![0.0; planned.len()];
    let threads: Vec<_> =
        processes.iter().flat_map(|process| &process.threads).filter(|one| !one.is_worker()).collect();
    for thread in &threads {
        let mut invocations = vec![0; steps.len()];
        for timing in thread.journal()?.into_iter().map(Timing::unpack) {
            invocations[timing.region] += 1;
            // An invocation beyond those that the census counted belongs to the last stratum.
            let has_begun = |(region, stratum): &Planned| {
                *region == timing.region && *stratum.invocations.start() <= invocations[timing.region]
            };
            if let (0, Some(stratum)) = (timing.depth, planned.iter().rposition(has_begun)) {
                cycles[stratum] += timing.cycles.float();
            }
        }
    }

    let mut of_region = vec![f64::MIN_POSITIVE; steps.len()];
    for (&(region, _), cycles) in planned.iter().zip(&cycles) {
        of_region[region] += cycles;
    }
    let run_cycles = processes::cycles(processes).float().max(cycles.iter().sum());
    let mut shares = Vec::new();
    let mut errors = Vec::new();
    for (step, cycles) in steps.iter().zip(&of_region) {
        if threads.len() != 1 {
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
    let share_of = |(&(region, _), cycles): (&Planned, f64)| shares[region] * cycles / of_region[region];
    Ok(Shares { of_strata: planned.iter().zip(cycles).map(share_of).collect(), errors })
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
