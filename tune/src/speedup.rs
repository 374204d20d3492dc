//! From pairs of times, a baseline's and a variant's, to a speed-up and its interval.
//!
//! Within a series the median ratio counts. Members count by their time, and alignments equally. How far the alignments
//! disagree widens the interval, because a build will get just one of them.

use cere_cluster::robust::{median, scatter, standard_error};
use cere_dumps_format::Cycles;
use cere_replay_protocol::Series;
use serde::{Deserialize, Serialize};

/// What a pair is taken to scatter by at least, however alike its few repetitions came out.
const LEAST_SCATTER: f64 = 0.005;
/// A smaller gain is not worth a flag.
const LEAST_GAIN: f64 = 1.01;

/// As logarithms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Speedup {
    pub centre: f64,
    /// Half the width of the 95% interval.
    pub spread: f64,
}

/// One member: the baseline's weighted cycles with their relative standard error, and for each alignment the logarithm
/// of the speed-up with its own.
struct Reading {
    time: f64,
    time_error: f64,
    ratios: Vec<(f64, f64)>,
}

impl Reading {
    fn of(weight: f64, all: &[Series]) -> Self {
        let times: Vec<_> = all.iter().flatten().map(|pair| pair.0.float().ln()).collect();
        let ratios = |series: &Series| series.iter().map(|(old, new)| (old.float() / new.float()).ln()).collect();
        let ratios: Vec<Vec<_>> = all.iter().map(ratios).collect();
        let of_a_pair = scatter(&ratios.concat()).max(LEAST_SCATTER);
        Self {
            time_error: standard_error(scatter(&times), times.len()),
            time: weight * median(times).exp(),
            ratios: ratios
                .into_iter()
                .map(|ratios| (median(ratios.clone()), standard_error(of_a_pair, ratios.len())))
                .collect(),
        }
    }
}

impl Speedup {
    /// Each member has a weight, and a series for each alignment. Also returns the baseline's weighted cycles.
    pub fn of(members: &[(f64, Vec<Series>)]) -> (Self, Cycles) {
        let readings: Vec<_> = members.iter().map(|(weight, all)| Reading::of(*weight, all)).collect();
        let (total, alignments) = (readings.iter().map(|one| one.time).sum::<f64>(), members[0].1.len());
        let (mut gains, mut variance) = (Vec::new(), 0.0);
        for alignment in 0..alignments {
            let after = |one: &Reading| one.time / one.ratios[alignment].0.exp();
            let left: f64 = readings.iter().map(after).sum();
            gains.push((total / left).ln());
            variance += readings.iter().map(|one| (after(one) / left * one.ratios[alignment].1).powi(2)).sum::<f64>();
            // Where members gain unequally, it also matters how well their shares are known. All alignments share that.
            let of_share = |one: &Reading| ((after(one) / left - one.time / total) * one.time_error).powi(2);
            variance += alignments as f64 * readings.iter().map(of_share).sum::<f64>();
        }
        let (centre, variance) = (gains.iter().sum::<f64>() / alignments as f64, variance / alignments as f64);
        let between = gains.iter().map(|gain| (gain - centre).powi(2)).sum::<f64>() / (alignments - 1).max(1) as f64;
        let spread = 1.96 * (variance.max(between) / alignments as f64).sqrt();
        (Self { centre, spread }, Cycles(total.round() as u64))
    }

    pub fn value(self) -> f64 {
        self.centre.exp()
    }

    pub fn interval(self) -> [f64; 2] {
        [self.centre - self.spread, self.centre + self.spread].map(f64::exp)
    }

    pub fn may_gain(self) -> bool {
        self.value() > LEAST_GAIN
    }

    pub fn gains_beyond_noise(self) -> bool {
        self.interval()[0] > LEAST_GAIN
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng};

    /// On a machine whose speed drifts by half from pair to pair, and by a twentieth within one.
    fn measured(seed: u64, members: &[(f64, [f64; 4])]) -> Speedup {
        let mut random = rand_xoshiro::Xoshiro256Plus::seed_from_u64(seed);
        let mut series = |speedup: f64| -> Series {
            let mut pair = || {
                let time = 1e6 * random.gen_range(1.0..1.5);
                [time, time / speedup].map(|time| Cycles((time * random.gen_range(0.95..1.05)) as u64)).into()
            };
            (0..5).map(|_| pair()).collect()
        };
        Speedup::of(&members.iter().map(|&(weight, all)| (weight, all.map(&mut series).into())).collect::<Vec<_>>()).0
    }

    #[test]
    fn members_count_by_their_time_and_the_interval_holds_the_truth() {
        let holds = |&seed: &u64| {
            let [low, high] = measured(seed, &[(3.0, [3.0; 4]), (1.0, [1.0; 4])]).interval();
            (low..high).contains(&2.0) && high / low < 1.25
        };
        let held = (0..1000).filter(holds).count();
        assert!(held > 930, "{held}");
    }

    #[test]
    fn neither_noise_nor_one_lucky_alignment_wins() {
        let wins = |speedups| (0..1000).filter(|&seed| measured(seed, &[(1.0, speedups)]).gains_beyond_noise()).count();
        assert!(wins([1.0; 4]) < 15 && wins([1.0, 1.0, 1.4, 1.0]) < 15 && wins([1.1; 4]) > 950);
    }
}
