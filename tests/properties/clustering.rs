//! What holds for the clusters of any trace.

use crate::runner::config;
use cere_cluster::invocations::{Cluster, MAX_CLUSTERS, cluster};
use cere_cluster::sampling;
use cere_dumps_format::Cycles;
use proptest::collection::vec;
use proptest::prelude::*;

prop_compose! {
    /// Generates a few kinds of invocation of any size and rarity, with or without noise and growth.
    fn any_trace()(
        magnitudes in vec(0.0..11.0f64, 1..6),
        noise in prop_oneof![Just(0.0), 0.0..0.5f64],
        growth in prop_oneof![Just(0.0), 0.0..0.1f64],
        skew in 1..30i32,
        draws in (0.0..3.3f64).prop_flat_map(|digits| vec((0.0..1.0f64, 0.0..1.0f64), 10f64.powf(digits) as usize)),
    ) -> Vec<Cycles> {
        let mut trace = Vec::new();
        for (index, (kind_draw, noise_draw)) in draws.into_iter().enumerate() {
            let magnitude = magnitudes[(kind_draw.powi(skew) * magnitudes.len() as f64) as usize];
            let cycles = 10f64.powf(magnitude) * (1.0 + growth * index as f64) * (1.0 + noise * noise_draw);
            trace.push(Cycles(cycles as u64));
        }
        trace
    }
}

/// Generates a shuffled trace of up to three kinds, each ten times as long and a tenth as frequent as the one before.
/// The trace comes with the size of each kind.
fn trace_of_distinct_kinds() -> impl Strategy<Value = (Vec<u64>, Vec<Cycles>)> {
    vec(4..6u64, 1..4).prop_flat_map(|digits| {
        let mut sizes = Vec::new();
        let mut times = Vec::new();
        for (kind, digit) in digits.iter().enumerate() {
            let size = digit * 10u64.pow((digits.len() - 1 - kind) as u32);
            let scale = 10u64.pow(kind as u32);
            sizes.push(size);
            times.extend((0..size).map(|_| (1000..1030u64).prop_map(move |cycles| Cycles(cycles * scale))));
        }
        (Just(sizes), times.prop_shuffle())
    })
}

fn check_members(trace: &[Cycles], cluster: &Cluster) {
    let mut times: Vec<_> = trace.iter().copied().filter(|time| cluster.range.contains(time)).collect();
    times.sort();
    assert_eq!(cluster.size, times.len() as u64);
    assert_eq!(cluster.total, times.iter().copied().sum());
    assert_eq!(cluster.representative.cycles, times[(times.len() - 1) / 2]);
    for member in std::iter::once(cluster.representative).chain(cluster.spare) {
        assert_eq!(trace[member.invocation.index()], member.cycles);
        assert!(cluster.range.contains(&member.cycles));
        let predicted_total = cluster.weight(member) * member.cycles.float();
        assert!((predicted_total / cluster.total.float() - 1.0).abs() < 1e-12);
    }
}

proptest! {
    #![proptest_config(config(20))]

    #[test]
    fn clusters_part_the_invocations_and_their_weights_give_the_total(trace in any_trace(), slots in 1..200usize) {
        let clusters = cluster(&trace);
        assert!((1..=MAX_CLUSTERS).contains(&clusters.len()));
        assert!(clusters.is_sorted_by(|a, b| a.total >= b.total));
        for time in &trace {
            assert_eq!(clusters.iter().filter(|cluster| cluster.range.contains(time)).count(), 1);
        }
        for cluster in &clusters {
            check_members(&trace, cluster);
            let sampled = sampling::slots(&trace, cluster, slots).concat();
            assert!(!sampled.is_empty() && sampled.is_sorted_by(|a, b| a < b));
            assert!(sampled.iter().all(|invocation| cluster.range.contains(&trace[invocation.index()])));
        }
        assert_eq!(cluster(&trace), clusters);
    }

    #[test]
    fn kinds_that_lie_far_apart_and_each_hold_much_of_the_time_are_found_in_any_order(
        (sizes, trace) in trace_of_distinct_kinds(),
    ) {
        let mut clusters = cluster(&trace);
        clusters.sort_by_key(|cluster| cluster.representative.cycles);
        assert_eq!(clusters.iter().map(|cluster| cluster.size).collect::<Vec<_>>(), sizes);
    }
}
