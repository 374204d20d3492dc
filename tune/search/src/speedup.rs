//! Turns pairs of times, a baseline's and a variant's, into a speed-up and its interval.
//!
//! A machine's speed drifts, so only the ratio within a pair means anything, and of a series of pairs the median ratio
//! counts. A codelet has several members, which are the invocations that it replays. They count by their time.
//!
//! The alignment of the code can change its speed as much as a flag does. So each member has one series for each
//! alignment, and the alignments count equally. How far they disagree widens the interval, because a build will get
//! just one of them.

use cere_dumps_format::Cycles;
use cere_statistics::{median, scatter, standard_error};
use serde::{Deserialize, Serialize};

/// A pair is taken to scatter by at least this much, however alike its few repetitions came out.
const LEAST_SCATTER: f64 = 0.005;
/// A smaller gain is not worth a flag.
const LEAST_GAIN: f64 = 1.01;
/// A 95% interval reaches this many standard errors to either side.
const ERRORS_FOR_95_PERCENT: f64 = 1.96;

/// A speed-up, kept as its logarithm. The default is no change, known exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Speedup {
    pub centre: f64,
    /// Half the width of the 95% interval.
    pub spread: f64,
}

/// Each pair holds a time of the baseline and one of the variant, taken in turns.
pub type Series = Vec<(Cycles, Cycles)>;

/// The timed pairs of one member of a codelet.
pub struct MemberTimes {
    /// How many of the application's invocations the member stands for.
    pub weight: f64,
    /// There is one series for each alignment.
    pub series: Vec<Series>,
}

impl Speedup {
    /// Estimates the speed-up of the whole region.
    pub fn of(members: &[MemberTimes]) -> Self {
        let summaries: Vec<_> = members.iter().map(Summary::of).collect();
        let alignments = members[0].series.len();
        let gains: Vec<_> = (0..alignments).map(|alignment| gain_at(alignment, &summaries)).collect();

        let count = alignments as f64;
        let centre = gains.iter().map(|gain| gain.value).sum::<f64>() / count;
        let variance_within = gains.iter().map(|gain| gain.error.powi(2)).sum::<f64>() / count;
        let squares: f64 = gains.iter().map(|gain| (gain.value - centre).powi(2)).sum();
        let variance_between = squares / (count - 1.0).max(1.0);
        let error = (variance_within.max(variance_between) / count).sqrt();
        Self { centre, spread: ERRORS_FOR_95_PERCENT * error }
    }

    /// Averages independent measurements of one variant. There must be at least one.
    pub fn pooled(all: &[Self]) -> Self {
        let count = all.len() as f64;
        Self {
            centre: all.iter().map(|speedup| speedup.centre).sum::<f64>() / count,
            spread: all.iter().map(|speedup| speedup.spread.powi(2)).sum::<f64>().sqrt() / count,
        }
    }

    pub fn value(self) -> f64 {
        self.centre.exp()
    }

    pub fn interval(self) -> [f64; 2] {
        [self.centre - self.spread, self.centre + self.spread].map(f64::exp)
    }

    /// Tells whether the variant looks good enough to deserve more pairs.
    pub fn may_gain(self) -> bool {
        self.value() > LEAST_GAIN
    }

    pub fn gains_beyond_noise(self) -> bool {
        let [lowest, _] = self.interval();
        lowest > LEAST_GAIN
    }
}

/// Estimates the time of the whole region with the baseline's code.
pub fn baseline_cycles(members: &[MemberTimes]) -> Cycles {
    let total: f64 = members.iter().map(|member| Summary::of(member).time).sum();
    Cycles(total.round() as u64)
}

/// The logarithm of a speed-up, with its standard error.
#[derive(Clone, Copy)]
struct Gain {
    value: f64,
    error: f64,
}

/// What the pairs of one member say.
struct Summary {
    /// The baseline's cycles, times the member's weight.
    time: f64,
    /// The relative standard error of that time.
    time_error: f64,
    /// There is one gain for each alignment.
    gains: Vec<Gain>,
}

impl Summary {
    fn of(member: &MemberTimes) -> Self {
        let log_times: Vec<_> = member.series.iter().flatten().map(|(baseline, _)| baseline.float().ln()).collect();
        let log_ratios: Vec<_> = member.series.iter().map(log_ratios).collect();
        let scatter_of_a_pair = scatter(&log_ratios.concat()).max(LEAST_SCATTER);
        let gain = |ratios: &Vec<f64>| Gain {
            value: median(ratios.iter().copied()),
            error: standard_error(scatter_of_a_pair, ratios.len()),
        };
        Self {
            time_error: standard_error(scatter(&log_times), log_times.len()),
            time: member.weight * median(log_times).exp(),
            gains: log_ratios.iter().map(gain).collect(),
        }
    }

    fn variant_time(&self, alignment: usize) -> f64 {
        self.time / self.gains[alignment].value.exp()
    }
}

fn log_ratios(series: &Series) -> Vec<f64> {
    series.iter().map(|(baseline, variant)| (baseline.float() / variant.float()).ln()).collect()
}

/// Combines the members' gains at one alignment into the region's.
fn gain_at(alignment: usize, members: &[Summary]) -> Gain {
    let before: f64 = members.iter().map(|member| member.time).sum();
    let after: f64 = members.iter().map(|member| member.variant_time(alignment)).sum();
    let mut variance = 0.0;
    for member in members {
        let share_before = member.time / before;
        let share_after = member.variant_time(alignment) / after;
        variance += (share_after * member.gains[alignment].error).powi(2);
        // Where members gain unequally, it also matters how well their shares are known. All alignments have that
        // error in common, so it is scaled to survive the averaging over them.
        let alignments = member.gains.len() as f64;
        variance += alignments * ((share_after - share_before) * member.time_error).powi(2);
    }
    Gain { value: (before / after).ln(), error: variance.sqrt() }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256Plus;

    /// Five pairs on a machine whose speed drifts by half from pair to pair, and by a twentieth within one.
    fn noisy_series(speedup: f64, random: &mut Xoshiro256Plus) -> Series {
        let mut series = Series::new();
        for _ in 0..5 {
            let time = 1e6 * random.gen_range(1.0..1.5);
            let pair = [time, time / speedup].map(|time| Cycles((time * random.gen_range(0.95..1.05)) as u64));
            series.push(pair.into());
        }
        series
    }

    /// Each member has a weight, and a true speed-up at each alignment.
    fn measured(seed: u64, members: &[(f64, [f64; 4])]) -> Speedup {
        let mut random = Xoshiro256Plus::seed_from_u64(seed);
        let mut times = Vec::new();
        for &(weight, speedups) in members {
            let series = speedups.map(|speedup| noisy_series(speedup, &mut random)).into();
            times.push(MemberTimes { weight, series });
        }
        Speedup::of(&times)
    }

    /// Every pair has exactly the speed-up of its alignment, while the baseline takes each of `times` in turn.
    fn exact(weight: f64, times: &[u64], speedups: &[u64]) -> MemberTimes {
        let series = |speedup: &u64| times.iter().map(|&time| (Cycles(time), Cycles(time / speedup))).collect();
        MemberTimes { weight, series: speedups.iter().map(series).collect() }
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
        assert!(wins([1.0; 4]) < 15);
        assert!(wins([1.0, 1.0, 1.4, 1.0]) < 15);
        assert!(wins([1.1; 4]) > 950);
    }

    #[test]
    fn pairs_that_agree_exactly_still_have_the_least_scatter() {
        let speedup = Speedup::of(&[exact(1.0, &[600; 3], &[2; 4])]);
        assert_near(speedup.value(), 2.0);
        assert_near(speedup.spread, 1.96 * standard_error(LEAST_SCATTER, 3) / 2.0);
    }

    #[test]
    fn alignments_that_disagree_widen_the_interval() {
        // The logarithms are 0, 0 and ln 8. Their mean is ln 2, and so is the standard error of that mean.
        let speedup = Speedup::of(&[exact(1.0, &[800; 3], &[1, 1, 8])]);
        assert_near(speedup.value(), 2.0);
        assert_near(speedup.spread, 1.96 * 2f64.ln());
    }

    #[test]
    fn an_uncertain_share_widens_the_interval_where_members_gain_unequally() {
        let drifting = [300, 600, 1200];
        let members = [exact(1.0, &drifting, &[3; 2]), exact(2.0, &[300; 3], &[1; 2])];
        assert_eq!(baseline_cycles(&members), Cycles(1200));

        // The first member has a half of the time before, and a quarter of it after.
        let of_ratios = standard_error(LEAST_SCATTER, 3) * f64::hypot(0.25, 0.75) / 2f64.sqrt();
        let of_share = 0.25 * standard_error(scatter(&drifting.map(|time| (time as f64).ln())), 6);
        let speedup = Speedup::of(&members);
        assert_near(speedup.value(), 1.5);
        assert_near(speedup.spread, 1.96 * of_ratios.hypot(of_share));
    }

    #[test]
    fn pooling_narrows_the_interval() {
        let pooled = Speedup::pooled(&[Speedup { centre: 0.1, spread: 0.3 }, Speedup { centre: 0.5, spread: 0.4 }]);
        assert_near(pooled.centre, 0.3);
        assert_near(pooled.spread, 0.25);
        assert_near(pooled.interval()[0], 0.05f64.exp());
        assert_near(pooled.interval()[1], 0.55f64.exp());
    }

    #[test]
    fn a_gain_counts_from_one_percent_on() {
        let speedup = |value: f64, spread| Speedup { centre: value.ln(), spread };
        assert!(!speedup(1.009, 0.0).may_gain());
        assert!(speedup(1.011, 0.5).may_gain());
        assert!(!speedup(1.03, 0.025).gains_beyond_noise());
        assert!(speedup(1.03, 0.015).gains_beyond_noise());
    }
}
