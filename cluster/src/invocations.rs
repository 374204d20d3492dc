//! Groups a region's invocations by their time, and picks one to stand for each group.
//!
//! k-means runs on the logarithms of a sample, taken at even steps of both count and time, so that a rare invocation
//! that holds much of the time is as visible as a common cheap one. In one dimension clusters are intervals, so every
//! invocation is then assigned by two comparisons. Weights make the predicted total exact for any k, so that cannot
//! choose k: it is the smallest for which the invocations lie close enough to their representatives.

use cere_dumps_format::{Cycles, Invocation};
use linfa::DatasetBase;
use linfa::traits::Fit;
use linfa_clustering::KMeans;
use ndarray::Array2;
use rand::SeedableRng;
use rand_xoshiro::Xoshiro256Plus;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

pub const MAX_CLUSTERS: usize = 16;
/// The invocations' summed distance from their representatives, less the noise, over their total time.
const MAX_SPREAD: f64 = 0.10;
/// Neighbours that differ by more than this share do different work; it is not noise.
const MAX_NOISE: f64 = 0.05;
const SAMPLES_EACH_WAY: usize = 500;
const SEED: u64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub invocation: Invocation,
    pub cycles: Cycles,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    /// The times that belong to it.
    pub range: RangeInclusive<Cycles>,
    pub size: u64,
    pub total: Cycles,
    /// The member with the median time.
    pub representative: Member,
    /// The nearest to it among the later members, or the early ones, for when its capture fails.
    pub spare: Option<Member>,
}

impl Cluster {
    /// How many times `member`'s cycles the whole cluster takes.
    pub fn weight(&self, member: Member) -> f64 {
        self.total.float() / member.cycles.float()
    }

    /// For a run that is killed, and so may not get as far again: a representative in the second half of its thread gets a
    /// spare from a first half. `counts` has each thread's invocations. The representative itself stays, since where work
    /// grows, an early member has the median time only by being slow.
    pub fn take_early_spare(&mut self, trace: &[Cycles], counts: &[u64]) {
        let mut halves = counts.iter().scan(0, |next, &count| {
            let first = std::mem::replace(next, *next + count as usize);
            Some(first..first + (count as usize).div_ceil(2))
        });
        let members =
            halves.clone().flatten().map(|index| Member { invocation: Invocation::at(index), cycles: trace[index] });
        if !halves.any(|half| half.contains(&self.representative.invocation.index())) {
            let distance = |one: &Member| one.cycles.0.abs_diff(self.representative.cycles.0);
            self.spare = members.filter(|one| self.range.contains(&one.cycles)).min_by_key(distance).or(self.spare);
        }
    }
}

/// The clusters, costliest first. The same trace always gives the same ones.
pub fn cluster(trace: &[Cycles]) -> Vec<Cluster> {
    let mut sorted = trace.to_vec();
    sorted.sort_unstable();
    let total = sorted.iter().copied().sum::<Cycles>().float();
    let (points, allowed) = (sample(&sorted, total), (MAX_SPREAD + noise(trace)) * total);
    let distinct = points.chunk_by(|a, b| a == b).count();

    let mut groups = Vec::new();
    for k in 1..=distinct.min(MAX_CLUSTERS) {
        groups = split(&sorted, &centres(&points, k));
        let distance = |group: &&[Cycles]| group.iter().map(|cycles| cycles.0.abs_diff(median(group).0)).sum::<u64>();
        if groups.iter().map(distance).sum::<u64>() as f64 <= allowed {
            break;
        }
    }
    let mut clusters: Vec<_> = groups.into_iter().map(|group| describe(group, trace)).collect();
    clusters.sort_by_key(|cluster| std::cmp::Reverse(cluster.total));
    clusters
}

fn median(sorted: &[Cycles]) -> Cycles {
    sorted[(sorted.len() - 1) / 2]
}

/// The typical relative difference between one invocation and the next.
fn noise(trace: &[Cycles]) -> f64 {
    let pairs = trace.windows(2).step_by(trace.len() / 10_000 + 1);
    let mut steps: Vec<_> =
        pairs.map(|pair| pair[0].0.abs_diff(pair[1].0) as f64 / pair[0].max(pair[1]).float().max(1.0)).collect();
    steps.sort_by(f64::total_cmp);
    steps.get(steps.len() / 2).map_or(0.0, |step| step.min(MAX_NOISE))
}

/// Logarithms, in order.
fn sample(sorted: &[Cycles], total: f64) -> Vec<f64> {
    let mut picked: Vec<_> = sorted.iter().copied().step_by(sorted.len() / SAMPLES_EACH_WAY + 1).collect();
    let step = total.max(1.0) / picked.len().max(1) as f64;
    let mut until_next = step / 2.0;
    for &cycles in sorted {
        until_next -= cycles.float();
        while until_next < 0.0 {
            picked.push(cycles);
            until_next += step;
        }
    }
    picked.sort_unstable();
    picked.into_iter().map(|cycles| cycles.float().max(1.0).ln()).collect()
}

fn centres(points: &[f64], k: usize) -> Vec<f64> {
    let data = DatasetBase::from(Array2::from_shape_fn((points.len(), 1), |(row, _)| points[row]));
    let model = KMeans::params_with_rng(k, Xoshiro256Plus::seed_from_u64(SEED)).n_runs(3).tolerance(1e-3).fit(&data);
    let mut centres: Vec<_> =
        model.expect("there are at least k distinct, finite points").centroids().iter().copied().collect();
    centres.sort_by(f64::total_cmp);
    centres
}

fn split<'a>(mut sorted: &'a [Cycles], centres: &[f64]) -> Vec<&'a [Cycles]> {
    let bounds = centres.windows(2).map(|pair| pair[0].midpoint(pair[1]).exp()).chain([f64::INFINITY]);
    let take = |bound: f64| sorted.split_off(..sorted.partition_point(|cycles| cycles.float() < bound));
    bounds.filter_map(take).filter(|group| !group.is_empty()).collect()
}

fn describe(group: &[Cycles], trace: &[Cycles]) -> Cluster {
    let (range, middle) = (group[0]..=group[group.len() - 1], median(group));
    let nearest_from = |first: usize| {
        let members = || trace.iter().enumerate().skip(first).filter(|(_, cycles)| range.contains(cycles));
        let exact = members().find(|&(_, &cycles)| cycles == middle);
        let nearest = exact.or_else(|| members().min_by_key(|(_, cycles)| cycles.0.abs_diff(middle.0)));
        nearest.map(|(index, &cycles)| Member { invocation: Invocation::at(index), cycles })
    };
    let representative = nearest_from(0).expect("a group has members");
    let spare = nearest_from(representative.invocation.index() + 1);
    Cluster { range, size: group.len() as u64, total: group.iter().copied().sum(), representative, spare }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::Rng;

    fn noisy(count: usize, jitter: f64, base: impl Fn(usize) -> f64) -> Vec<Cycles> {
        let mut random = Xoshiro256Plus::seed_from_u64(9);
        (0..count).map(|index| Cycles((base(index) * (1.0 + random.gen_range(-jitter..=jitter))) as u64)).collect()
    }

    #[test]
    fn noise_alone_makes_one_cluster() {
        assert_eq!(cluster(&noisy(5000, 0.2, |_| 1e5)).len(), 1);
    }

    #[test]
    fn a_rare_costly_invocation_gets_its_own_cluster() {
        let trace = noisy(200_000, 0.03, |index| if index == 77_777 { 3e8 } else { 3e3 });
        let clusters = cluster(&trace);
        assert_eq!(clusters.iter().map(|one| one.size).collect::<Vec<_>>(), [199_999, 1]);
        assert_eq!((clusters[1].representative.invocation, clusters[1].spare), (Invocation(77_778), None));
    }

    #[test]
    fn weights_account_for_all_of_the_time_and_spares_come_later() {
        let trace = noisy(3000, 0.02, |index| 100.0 * (index * index + 1) as f64);
        let clusters = cluster(&trace);
        assert!((3..=MAX_CLUSTERS).contains(&clusters.len()), "{} clusters", clusters.len());
        let predicted: f64 =
            clusters.iter().map(|one| one.weight(one.representative) * one.representative.cycles.float()).sum();
        assert!((predicted / trace.iter().copied().sum::<Cycles>().float() - 1.0).abs() < 1e-12);
        assert_eq!(clusters.iter().map(|one| one.size).sum::<u64>(), 3000);
        for one in &clusters {
            assert_eq!(trace[one.representative.invocation.index()], one.representative.cycles);
            assert!(one.spare.is_some_and(
                |spare| spare.invocation > one.representative.invocation && one.range.contains(&spare.cycles)
            ));
        }
        assert_eq!(cluster(&trace), clusters);
    }

    #[test]
    fn only_a_late_representative_gets_an_early_spare() {
        let trace = [1040, 1003, 1001, 1000, 990, 1030, 995, 999].map(Cycles);
        let members = |counts: &[u64]| {
            let mut one = cluster(&trace).remove(0);
            one.take_early_spare(&trace, counts);
            [one.representative, one.spare.unwrap()].map(|member| member.invocation.0)
        };
        assert_eq!([members(&[4, 4]), members(&[8])], [[4, 2], [4, 8]]);
    }

    #[test]
    fn the_smallest_traces_work() {
        assert_eq!(cluster(&[]), []);
        assert_eq!(cluster(&[Cycles(5)])[0].representative, Member { invocation: Invocation(1), cycles: Cycles(5) });
        assert_eq!(cluster(&[Cycles(5); 3]).len(), 1);
        assert_eq!(cluster(&[Cycles(5), Cycles(5000)]).len(), 2);
    }
}
