//! Which invocations to pair with a replay, and how many the time allows.

use crate::invocations::Cluster;
use cere_dumps_format::{Cycles, Invocation};

/// Half pick the warm-up, and half give the error.
const MAX_PAIRS: f64 = 160.0;
const WANTED_OF_A_CLUSTER: f64 = 4.0;
/// With fewer, the time is better spent on the default state alone.
const MIN_PAIRS_TO_TRY_STATES: usize = 12;
const CANDIDATES_IN_A_SLOT: usize = 6;

/// What one pair of a cluster costs, in cycles, for each state that it tries.
#[derive(Clone, Copy)]
pub struct Priced<'a> {
    pub cluster: &'a Cluster,
    pub cost: f64,
}

/// How many pairs each cluster gets, at least one, and whether they try all of the `states` or only the first.
pub fn allot(clusters: &[Priced], states: usize, budget: f64) -> (Vec<usize>, bool) {
    let total: f64 = clusters.iter().map(|one| one.cluster.total.float()).sum();
    let wanted = |one: &Priced| {
        (MAX_PAIRS * one.cluster.total.float() / total).max(WANTED_OF_A_CLUSTER).min(one.cluster.size as f64)
    };
    let counts = |states: usize| -> Vec<usize> {
        let scale = (budget / clusters.iter().map(|one| wanted(one) * one.cost * states as f64).sum::<f64>()).min(1.0);
        clusters.iter().map(|one| (wanted(one) * scale).round().max(1.0) as usize).collect()
    };
    let with_all = counts(states);
    let can_pick = with_all.iter().map(|count| count / 2 * 2).sum::<usize>() >= MIN_PAIRS_TO_TRY_STATES;
    if can_pick { (with_all, true) } else { (counts(1), false) }
}

/// Up to `count` slots, spread over the run, each with candidates in order. They are the members whose traced times
/// lie around the median, evenly on both sides, so that they do the representative's work.
pub fn slots(trace: &[Cycles], cluster: &Cluster, count: usize) -> Vec<Vec<Invocation>> {
    let members = trace.iter().enumerate().filter(|(_, cycles)| cluster.range.contains(cycles));
    let mut members: Vec<_> = members.map(|(index, &cycles)| (cycles, index)).collect();
    let size = members.len();
    let left_out = size.saturating_sub((size / 4).max(count * CANDIDATES_IN_A_SLOT / 2)) / 2;
    if left_out > 0 {
        members.select_nth_unstable(size - left_out);
        members[..size - left_out].select_nth_unstable(left_out);
    }
    let mut pool: Vec<_> = members[left_out..size - left_out].iter().map(|member| member.1).collect();
    pool.sort_unstable();
    let count = count.min(pool.len());
    let slot = |number: usize| {
        let part = &pool[number * pool.len() / count..(number + 1) * pool.len() / count];
        part.iter().step_by(part.len().div_ceil(CANDIDATES_IN_A_SLOT)).map(|&index| Invocation::at(index)).collect()
    };
    (0..count).map(slot).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::invocations::cluster;

    #[test]
    fn slots_cover_the_run_with_members_near_the_median() {
        let trace: Vec<_> = (0..10_000).map(|index| Cycles(10_000 + index * 7 % 1000)).collect();
        let slots = slots(&trace, &cluster(&trace)[0], 10);
        assert!(slots.len() == 10 && slots[0][0].0 < 200 && slots[9][0].0 > 8900 && slots.concat().is_sorted());
        assert!(slots.concat().iter().all(|one| trace[one.index()].0.abs_diff(10_500) <= 125));
        assert_eq!(super::slots(&trace[..3], &cluster(&trace[..3])[0], 10).concat(), [1, 2, 3].map(Invocation));
    }

    #[test]
    fn a_costly_region_gets_few_pairs_in_one_state() {
        let clusters = cluster(&[Cycles(100); 500]);
        let allot = |cost| allot(&[Priced { cluster: &clusters[0], cost }], 5, 1000.0);
        assert_eq!(
            [1.0, 10.0, 100.0, 1e6].map(allot),
            [(vec![160], true), (vec![20], true), (vec![10], false), (vec![1], false)]
        );
    }
}
