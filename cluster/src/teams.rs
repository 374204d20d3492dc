//! Folds the samples of an OpenMP team into one line of time.
//!
//! A profile should say where the run's elapsed time goes, but every thread of a team takes its own samples. So a parallel
//! region is given the time that its first thread, the one that started it, spends in it. What lies inside the region
//! gets the average over the team. The rest of that time, in which threads wait for each other, stays the region's own.
//!
//! The stacks of the other threads, the *workers*, start inside the parallel region. They are put behind the first
//! thread's *entry path*, which runs from its outermost region to the parallel one.

use cere_dumps_format::RegionId;
use std::collections::{BTreeMap, BTreeSet};

pub struct Sample {
    /// The outermost region comes first.
    pub regions: Vec<RegionId>,
    /// The time that the sample stands for.
    pub weight: f64,
    pub is_worker: bool,
}

/// What the source says of regions.
pub trait Sites {
    fn is_parallel(&self, region: RegionId) -> bool;
    /// Returns the region that directly encloses this one in the source.
    fn parent(&self, region: RegionId) -> Option<RegionId>;
}

/// Returns the time of each stack. The `samples` are those of one process, in order of time.
pub fn fold(samples: &[Sample], team_size: u64, sites: &impl Sites) -> BTreeMap<Vec<RegionId>, f64> {
    let mut weights = BTreeMap::<Vec<RegionId>, f64>::new();
    let mut add = |stack: &[RegionId], weight: f64| *weights.entry(stack.to_vec()).or_default() += weight;

    // A worker's part of the average moves from the parallel region's own time to the stack that the worker was in.
    let mut regions_with_workers = BTreeSet::<RegionId>::new();
    for (sample, path) in workers_with_entry_paths(samples, sites) {
        let mut stack = path.to_vec();
        stack.extend(sample.regions.iter().filter(|region| !path.contains(region)));
        let part = sample.weight / team_size as f64;
        add(&stack, part);
        add(path, -part);
        regions_with_workers.extend(path.last());
    }

    // Beside workers, the first thread's stack also gets only its part, and the parallel region gets the rest.
    let has_workers = |path: &[RegionId]| path.last().is_some_and(|region| regions_with_workers.contains(region));
    for sample in samples.iter().filter(|sample| !sample.is_worker) {
        match entry_path(sample, sites) {
            Some(path) if has_workers(path) => {
                let part = sample.weight / team_size as f64;
                add(&sample.regions, part);
                add(path, sample.weight - part);
            }
            _ => add(&sample.regions, sample.weight),
        }
    }
    weights.retain(|_, weight| *weight > 0.0);
    weights
}

/// Returns the entry path of a first thread's sample that lies in a parallel region.
fn entry_path<'a>(sample: &'a Sample, sites: &impl Sites) -> Option<&'a [RegionId]> {
    if sample.is_worker {
        return None;
    }
    let position = sample.regions.iter().position(|&region| sites.is_parallel(region))?;
    Some(&sample.regions[..=position])
}

/// Returns, for each parallel region, the entry path that has the most time.
fn usual_entry_paths<'a>(samples: &'a [Sample], sites: &impl Sites) -> BTreeMap<RegionId, &'a [RegionId]> {
    let mut weights = BTreeMap::<&[RegionId], f64>::new();
    for sample in samples {
        if let Some(path) = entry_path(sample, sites) {
            *weights.entry(path).or_default() += sample.weight;
        }
    }
    // The heaviest path comes last, and so replaces the others to its region.
    let mut by_weight = Vec::from_iter(weights);
    by_weight.sort_by(|(_, a), (_, b)| a.total_cmp(b));
    by_weight.into_iter().filter_map(|(path, _)| Some((*path.last()?, path))).collect()
}

/// Finds the entry path of each worker's sample. A sample for which none is known is left out.
fn workers_with_entry_paths<'a>(samples: &'a [Sample], sites: &impl Sites) -> Vec<(&'a Sample, &'a [RegionId])> {
    let usual_paths = usual_entry_paths(samples, sites);
    let mut latest_path = None;
    let mut found = Vec::new();
    for sample in samples {
        if !sample.is_worker {
            latest_path = entry_path(sample, sites).or(latest_path);
            continue;
        }
        let Some(&body) = sample.regions.first() else { continue };
        let path = match sites.parent(body) {
            Some(parallel) if latest_path.and_then(<[_]>::last) != Some(&parallel) => {
                usual_paths.get(&parallel).copied()
            }
            // A task's stack does not say which region it belongs to, so that too is taken to be the latest one.
            _ => latest_path,
        };
        if let Some(path) = path {
            found.push((sample, path));
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Regions are letters. `P` and `Q` are parallel regions, and `p` and `q` are their bodies.
    struct Letters;

    impl Sites for Letters {
        fn is_parallel(&self, region: RegionId) -> bool {
            b"PQ".contains(&(region.0 as u8))
        }

        fn parent(&self, region: RegionId) -> Option<RegionId> {
            let letter = region.0 as u8;
            b"pq".contains(&letter).then(|| RegionId(letter.to_ascii_uppercase().into()))
        }
    }

    fn first(stack: &str, weight: f64) -> Sample {
        Sample { regions: stack.bytes().map(|letter| RegionId(letter.into())).collect(), weight, is_worker: false }
    }

    fn worker(stack: &str, weight: f64) -> Sample {
        Sample { is_worker: true, ..first(stack, weight) }
    }

    fn folded(samples: &[Sample], team_size: u64) -> String {
        let spell = |(stack, weight): (Vec<RegionId>, f64)| {
            let letters: String = stack.iter().map(|region| region.0 as u8 as char).collect();
            format!("{letters}={weight}")
        };
        fold(samples, team_size, &Letters).into_iter().map(spell).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn what_is_inside_a_region_gets_the_average_over_its_team() {
        let samples = [first("m", 10.0), worker("", 10.0), first("mPpa", 12.0), worker("pb", 20.0)];
        assert_eq!(folded(&samples, 4), "m=10 mP=4 mPpa=3 mPpb=5");
    }

    #[test]
    fn a_region_in_which_nobody_waits_has_no_time_of_its_own() {
        assert_eq!(folded(&[first("Pp", 6.0), worker("p", 6.0)], 2), "Pp=6");
    }

    #[test]
    fn a_region_without_workers_keeps_its_time_whole() {
        assert_eq!(folded(&[first("Pp", 6.0), worker("p", 6.0), first("Qq", 6.0)], 2), "Pp=6 Qq=6");
    }

    #[test]
    fn a_task_belongs_to_the_latest_region() {
        let samples = [worker("t", 2.0), first("Pp", 8.0), first("m", 1.0), worker("t", 2.0), first("Qq", 6.0)];
        assert_eq!(folded(&samples, 2), "P=3 Pp=4 Pt=1 Qq=6 m=1");
    }

    #[test]
    fn a_worker_takes_the_latest_path_to_its_region_or_else_the_usual_one() {
        let samples = [
            worker("px", 2.0),
            first("aP", 4.0),
            first("aP", 4.0),
            first("bP", 6.0),
            worker("py", 2.0),
            first("Q", 1.0),
            worker("pz", 2.0),
        ];
        assert_eq!(folded(&samples, 2), "Q=1 aP=6 aPpx=1 aPpz=1 bP=5 bPpy=1");
    }
}
