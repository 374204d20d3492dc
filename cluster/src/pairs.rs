//! From pairs of times, taken moments apart in the application and in a replay, to an error and its noise.
//!
//! A machine's speed drifts by tens of percent, and a pair's ratio does not. Within a cluster the median ratio counts,
//! and clusters count by their time. Every other pair picks the warm-up state, and the error is taken from the rest, so
//! that a lucky pick cannot flatter it.

use crate::robust::{errors_for_95_percent, median, scatter, standard_error};
use cere_dumps_format::Cycles;
use serde::{Deserialize, Serialize};

/// With fewer pairs to pick on, the default state stays.
const MIN_PICKING_PAIRS: usize = 5;
/// A cluster with fewer pairs cannot tell its own scatter.
pub const MIN_SCATTER_PAIRS: usize = 5;
/// A state must also win by this much, when the noise is smaller still.
const MIN_GAIN: f64 = 0.01;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    /// The application's invocation, in the traced run and now.
    pub traced: Cycles,
    pub application: Cycles,
    /// The representative's replay in each state, the default first.
    pub replays: Vec<Cycles>,
}

/// A cluster's representative and pairs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Paired {
    pub weight: f64,
    pub traced: Cycles,
    pub pairs: Vec<Pair>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Estimate {
    /// A position in [`Pair::replays`].
    pub state: usize,
    /// Each state's replay over the application, on the pairs that picked. Empty when there was no pick.
    pub tried: Vec<f64>,
    /// For each cluster: the application's cycles for its representative, and the median of the replays.
    pub clusters: Vec<(Cycles, Cycles)>,
    /// Half the width of the error's 95% interval, in points.
    pub noise: f64,
    /// How many pairs the error comes from.
    pub pairs: usize,
    /// The share of the time in clusters that got none.
    pub unpaired: f64,
    /// The predicted time over the application's.
    pub ratio: f64,
    /// The fastest replays over the usual ones.
    pub quiet_share: f64,
}

/// One cluster in one state, from some of its pairs.
struct Reading {
    replay: f64,
    fastest_replay: f64,
    /// The logarithm of the replay over the application.
    ratio: f64,
    standard_error: f64,
    /// How many pairs the scatter behind that comes from, unless the drift between the runs stood in for it.
    scatter_pairs: Option<usize>,
    /// The cluster's time in the application.
    time: f64,
    is_paired: bool,
}

impl Paired {
    /// A cluster that the run did not time has one replay, and its traced time in the application's place.
    fn is_paired(&self) -> bool {
        !matches!(self.pairs[..], [Pair { traced, application, .. }] if traced == self.traced && application == traced)
    }

    /// `run_to_run` stands in for the scatter where there are too few pairs.
    fn read(&self, pairs: &[&Pair], state: usize, run_to_run: f64) -> Reading {
        // A sampled invocation is like the representative, and not the same. If the trace shows real differences of
        // work, allowing for them steadies the ratios; if it shows only noise, that unsettles them.
        let ratios = |allow: bool| -> Vec<f64> {
            let work = |pair: &Pair| if allow { pair.traced.float() / self.traced.float() } else { 1.0 };
            pairs
                .iter()
                .map(|pair| (pair.replays[state].float() * work(pair) / pair.application.float()).ln())
                .collect()
        };
        let (plain, allowed) = (ratios(false), ratios(true));
        let ratios = if scatter(&allowed) <= scatter(&plain) { allowed } else { plain };
        let deviation = scatter(&ratios).max(if pairs.len() < MIN_SCATTER_PAIRS { run_to_run } else { 0.0 });
        let (replay, ratio) = (median(pairs.iter().map(|pair| pair.replays[state].float())), median(ratios));
        let standard_error = standard_error(deviation, pairs.len());
        let fastest_replay = self.pairs.iter().map(|pair| pair.replays[state].float()).fold(replay, f64::min);
        let time = self.weight * replay / ratio.exp();
        let scatter_pairs = Some(pairs.len()).filter(|&count| count >= MIN_SCATTER_PAIRS);
        Reading { replay, fastest_replay, ratio, standard_error, scatter_pairs, time, is_paired: self.is_paired() }
    }
}

/// The region's replay over its application time, and the relative half-width of that.
fn combine(readings: &[Reading]) -> (f64, f64) {
    let total: f64 = readings.iter().map(|one| one.time).sum();
    let ratio = readings.iter().map(|one| one.time * one.ratio.exp()).sum::<f64>() / total;
    let errors = |is_paired| {
        let those = readings.iter().filter(move |one| one.is_paired == is_paired);
        those.map(|one| one.time / total * one.standard_error)
    };
    // The clusters without a pair all suffer the same drift.
    let variance = errors(true).map(|error| error.powi(2)).sum::<f64>() + errors(false).sum::<f64>().powi(2);
    // Several clusters' scatters are together more certain than each one. This is Satterthwaite's count for their sum.
    let doubt = |one: &Reading| Some((one.time / total * one.standard_error).powi(4) / one.scatter_pairs? as f64);
    let doubt: f64 = readings.iter().filter_map(doubt).sum();
    let count = if doubt > 0.0 { variance.powi(2) / doubt } else { f64::INFINITY };
    (ratio, errors_for_95_percent(count) * variance.sqrt())
}

/// Clusters that have no pair yet are left out.
pub fn estimate(clusters: &[Paired]) -> Estimate {
    let all = || clusters.iter().flat_map(|cluster| &cluster.pairs);
    let paired = || clusters.iter().filter(|cluster| cluster.is_paired());
    let drifts = paired().flat_map(|cluster| &cluster.pairs).map(|pair| pair.application.float() / pair.traced.float());
    let run_to_run =
        if paired().next().is_some() { 1.4826 * median(drifts.map(|drift| drift.ln().abs())) } else { 0.0 };
    let states = all().map(|pair| pair.replays.len()).min().unwrap_or(1);
    let picks =
        states > 1 && clusters.iter().map(|cluster| cluster.pairs.len() / 2).sum::<usize>() >= MIN_PICKING_PAIRS;
    let read = |first: usize, state: usize| -> Vec<Reading> {
        let of_cluster = |cluster: &Paired| {
            let pairs: Vec<_> = cluster.pairs.iter().skip(first).step_by(if picks { 2 } else { 1 }).collect();
            (!pairs.is_empty()).then(|| cluster.read(&pairs, state, run_to_run))
        };
        clusters.iter().filter_map(of_cluster).collect()
    };

    let tried: Vec<_> = (0..if picks { states } else { 0 }).map(|state| combine(&read(1, state))).collect();
    let off = |state: usize| tried[state].0.ln().abs();
    let best = (0..tried.len()).min_by(|&a, &b| off(a).total_cmp(&off(b)));
    let state = best.filter(|&best| off(0) - off(best) > tried[0].1.max(MIN_GAIN)).unwrap_or(0);

    let readings = read(0, state);
    let (ratio, half_width) = combine(&readings);
    let signed_error = |ratio: f64| 100.0 * (ratio - 1.0) / ratio.max(1.0);
    let cycles = |value: f64| Cycles(value.round() as u64);
    let total_time: f64 = readings.iter().map(|one| one.time).sum();
    Estimate {
        state,
        ratio,
        quiet_share: readings.iter().map(|one| one.time * one.fastest_replay / one.replay).sum::<f64>() / total_time,
        tried: tried.into_iter().map(|(ratio, _)| ratio).collect(),
        clusters: readings.iter().map(|one| (cycles(one.replay / one.ratio.exp()), cycles(one.replay))).collect(),
        noise: (signed_error(ratio * half_width.exp()) - signed_error(ratio / half_width.exp())) / 2.0,
        unpaired: readings.iter().filter(|one| !one.is_paired).fold(0.0, |sum, one| sum + one.time) / total_time,
        pairs: paired().map(|cluster| if picks { cluster.pairs.len().div_ceil(2) } else { cluster.pairs.len() }).sum(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng};

    /// A machine whose speed drifts by half from pair to pair, with `jitter` within a pair. `ratios` gives each state's
    /// true ratio, by pair.
    fn machine(seed: u64, count: usize, jitter: f64, ratios: impl Fn(usize) -> Vec<f64>) -> Vec<Paired> {
        let mut random = rand_xoshiro::Xoshiro256Plus::seed_from_u64(seed);
        let pair = |index| {
            let speed = 1e6 * random.gen_range(1.0..1.5);
            let mut time = |ratio: f64| Cycles((speed * ratio * (1.0 + random.gen_range(-jitter..=jitter))) as u64);
            Pair {
                traced: Cycles(1_000_000),
                application: time(1.0),
                replays: ratios(index).into_iter().map(time).collect(),
            }
        };
        vec![Paired { weight: 10.0, traced: Cycles(1_000_000), pairs: (0..count).map(pair).collect() }]
    }

    fn ratio(estimate: &Estimate) -> f64 {
        estimate.clusters[0].1.float() / estimate.clusters[0].0.float()
    }

    #[test]
    fn drift_cancels_and_the_interval_holds_the_truth_nineteen_times_in_twenty() {
        for count in [5, 6, 8, 20, 80] {
            let covers = |&seed: &u64| {
                let found = estimate(&machine(seed, count, 0.05, |_| vec![0.9]));
                100.0 * (ratio(&found) - 0.9).abs() <= found.noise
            };
            let held = (0..2000).filter(covers).count();
            assert!((1860..1990).contains(&held), "{held} of 2000 with {count} pairs");
        }
    }

    #[test]
    fn a_state_is_picked_only_when_it_wins_by_more_than_the_noise() {
        assert_eq!(estimate(&machine(1, 40, 0.02, |_| vec![0.5, 2.0, 0.98])).state, 2);
        assert_eq!(estimate(&machine(1, 40, 0.2, |_| vec![0.98, 1.0])).state, 0);
        assert_eq!(estimate(&machine(1, 6, 0.0, |_| vec![0.5, 1.0])).state, 0);
    }

    #[test]
    fn the_pairs_that_pick_do_not_report() {
        let found = estimate(&machine(1, 40, 0.0, |index| vec![0.5, if index % 2 == 1 { 1.0 } else { 1.3 }]));
        assert!(found.state == 1 && found.pairs == 20 && (ratio(&found) - 1.3).abs() < 1e-4, "{found:?}");
    }

    #[test]
    fn clusters_without_a_pair_do_not_count_as_steady_ones() {
        let cluster = |application| {
            let pair = Pair { traced: Cycles(1000), application: Cycles(application), replays: vec![Cycles(1100)] };
            Paired { weight: 1.0, traced: Cycles(1000), pairs: vec![pair] }
        };
        let found = estimate(&[1100, 1000, 1000, 1000].map(cluster));
        assert!(found.pairs == 1 && found.noise > 20.0 && (found.unpaired - 30.0 / 41.0).abs() < 1e-9, "{found:?}");
    }

    #[test]
    fn a_single_pair_has_a_wide_interval() {
        let pair = Pair { traced: Cycles(1000), application: Cycles(1100), replays: vec![Cycles(1100)] };
        let found = estimate(&[Paired { weight: 1.0, traced: Cycles(1000), pairs: vec![pair] }]);
        assert!(found.clusters == [(Cycles(1100), Cycles(1100))] && found.noise > 20.0, "{found:?}");
    }
}
