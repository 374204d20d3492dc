//! From rounds of times to speed-ups, each with an interval that holds the truth 95 times in 100.
//!
//! To measure until the interval looks narrow is to stop whenever the rounds agree by luck, and such an interval misses
//! the truth too often. So this is Stein's procedure in two stages. The scatter of the first rounds fixes how many rounds
//! there will be, and that same scatter, with Student's t, gives the interval.
//!
//! Now and then a process is far slower for all of its life, as when its memory happens to lie badly. Turns cannot cancel
//! that, and it befalls every program alike. So a round that lies far from all others is left out.

use cere_statistics::median;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// An interval that reaches further than this cannot tell a slower program from an equal one.
const WIDE_HALF_WIDTH: f64 = 0.03;
/// All rounds together are at most this many times the first ones.
const MAX_GROWTH: usize = 4;
/// A stray round's speed-up lies at least this far from the median, relatively.
const STRAY_DISTANCE: f64 = 0.05;
/// It also lies this many times as far from the median as a typical round's does.
const STRAY_FACTOR: f64 = 20.0;
/// With fewer rounds than this, none is left out as a stray one.
const ROUNDS_TO_TELL_STRAYS: usize = 6;

/// The baseline's time over a program's, with its 95% interval.
#[derive(Clone, Copy, Debug)]
pub struct Speedup {
    logarithm: f64,
    half_width: f64,
}

impl Speedup {
    pub fn value(self) -> f64 {
        self.logarithm.exp()
    }

    pub fn interval(self) -> [f64; 2] {
        [self.logarithm - self.half_width, self.logarithm + self.half_width].map(f64::exp)
    }

    /// Says whether the interval is too wide to tell a slower program from an equal one.
    pub fn is_rough(self) -> bool {
        self.half_width > WIDE_HALF_WIDTH
    }
}

/// How well the speed-ups are to be known.
#[derive(Clone, Copy, Debug)]
pub struct Precision {
    pub least_runs: usize,
    /// Rounds are added to make each interval reach no further than this, relatively, to either side.
    half_width: f64,
}

impl Precision {
    /// This is for choosing among many programs by the middles of their intervals. Two rounds do if they agree within about 1%.
    pub const ROUGH: Self = Self { least_runs: Rounds::FEWEST, half_width: 0.08 };

    /// This takes the fewest rounds, however they scatter.
    pub const GLANCE: Self = Self { least_runs: Rounds::FEWEST, half_width: f64::INFINITY };

    /// This is for a figure that users rely on.
    pub fn fine(least_runs: usize) -> Self {
        Self { least_runs, half_width: 0.01 }
    }
}

/// The times so far. A round is one run of every program.
pub struct Rounds {
    /// For each round, each program's seconds.
    seconds: Vec<Vec<f64>>,
    /// The number of rounds whose scatter decides how many follow.
    first_stage: usize,
    precision: Precision,
}

/// Half the width of the 95% interval for a mean of `count` values that scatter as `sample` does.
fn half_width(sample: &[f64], count: usize) -> f64 {
    let freedom = sample.len() as f64 - 1.0;
    let student = StudentsT::new(0.0, 1.0, freedom).expect("a sample has two values or more");
    student.inverse_cdf(0.975) * sample.std_dev() / (count as f64).sqrt()
}

impl Rounds {
    /// One round has no scatter.
    pub const FEWEST: usize = 2;

    pub fn after(first_stage: Vec<Vec<f64>>, precision: Precision) -> Self {
        Self { first_stage: first_stage.len(), seconds: first_stage, precision }
    }

    pub fn add(&mut self, seconds: Vec<f64>) {
        self.seconds.push(seconds);
    }

    pub fn taken(&self) -> usize {
        self.seconds.len()
    }

    pub fn needs_more(&self) -> bool {
        if self.taken() < ROUNDS_TO_TELL_STRAYS && self.is_stray().contains(&true) {
            return true;
        }
        let of_one_round = self.log_speedups().map(|all| half_width(self.first_stage_of(&all), 1)).fold(0.0, f64::max);
        let needed = (of_one_round / self.precision.half_width).powi(2).ceil() as usize;
        self.rounds_that_count().len() < needed && self.taken() < MAX_GROWTH * self.first_stage
    }

    pub fn mean_seconds(&self) -> Vec<f64> {
        let usual = self.rounds_that_count();
        self.programs().map(|program| usual.iter().map(|round| round[program]).geometric_mean()).collect()
    }

    pub fn speedups(&self) -> Vec<Speedup> {
        let speedup = |all: Vec<f64>| {
            let by_first_stage = half_width(self.first_stage_of(&all), all.len());
            // The machine may have become noisier since the first stage.
            let by_all = half_width(&all, all.len());
            Speedup { logarithm: all.mean(), half_width: by_first_stage.max(by_all) }
        };
        self.log_speedups().map(speedup).collect()
    }

    fn programs(&self) -> std::ops::Range<usize> {
        0..self.seconds[0].len()
    }

    fn first_stage_of<'a>(&self, all: &'a [f64]) -> &'a [f64] {
        &all[..self.first_stage.min(all.len())]
    }

    /// Says for each round whether it lies far from the others.
    fn is_stray(&self) -> Vec<bool> {
        let mut is_stray = vec![false; self.taken()];
        for program in self.programs() {
            let speedups: Vec<_> = self.seconds.iter().map(|round| log_speedup(round, program)).collect();
            let middle = median(speedups.iter().copied());
            let distances: Vec<_> = speedups.iter().map(|speedup| (speedup - middle).abs()).collect();
            let limit = STRAY_DISTANCE.max(STRAY_FACTOR * median(distances.iter().copied()));
            for (flag, distance) in is_stray.iter_mut().zip(distances) {
                *flag |= distance > limit;
            }
        }
        is_stray
    }

    /// Returns the rounds without the stray ones, once there are enough to tell which those are.
    fn rounds_that_count(&self) -> Vec<&Vec<f64>> {
        let marked = self.seconds.iter().zip(self.is_stray());
        let usual: Vec<_> = marked.filter(|(_, is_stray)| !is_stray).map(|(round, _)| round).collect();
        let can_tell = self.taken() >= ROUNDS_TO_TELL_STRAYS && 2 * usual.len() > self.taken();
        if can_tell { usual } else { self.seconds.iter().collect() }
    }

    /// For each program, the logarithm of its speed-up in each round that counts.
    fn log_speedups(&self) -> impl Iterator<Item = Vec<f64>> {
        let usual = self.rounds_that_count();
        self.programs().map(move |program| usual.iter().map(|round| log_speedup(round, program)).collect())
    }
}

fn log_speedup(round: &[f64], program: usize) -> f64 {
    (round[0] / round[program]).ln()
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::{Rng, SeedableRng};

    const TRUTH: f64 = 1.25;

    /// The machine's speed drifts by half between rounds, and the speed-up of a round scatters by `scatter`.
    fn measure(seed: u64, first_stage: usize, scatter: f64) -> Rounds {
        let mut random = rand::rngs::StdRng::seed_from_u64(seed);
        let mut round = || {
            let drift = random.gen_range(1.0..1.5);
            let noise: f64 = random.sample(rand_distr::StandardNormal);
            vec![drift * TRUTH, drift * (scatter * noise).exp()]
        };
        let mut rounds = Rounds::after((0..first_stage).map(|_| round()).collect(), Precision::fine(0));
        while rounds.needs_more() {
            rounds.add(round());
        }
        rounds
    }

    #[test]
    fn the_interval_holds_the_truth_95_times_in_100_at_any_scatter() {
        for first_stage in [2, 3, 6] {
            for scatter in [0.002, 0.006, 0.015, 0.2] {
                let holds = |&seed: &u64| {
                    let [low, high] = measure(seed, first_stage, scatter).speedups()[1].interval();
                    (low..high).contains(&TRUTH)
                };
                let held = (0..2000).filter(holds).count();
                assert!((1880..1995).contains(&held), "{held} of 2000, from {first_stage} rounds at {scatter}");
            }
        }
    }

    #[test]
    fn one_run_that_is_slow_for_all_of_its_life_moves_nothing() {
        for stray in 0..3 {
            let round = |index: usize| vec![TRUTH, if index == stray { 1.7 } else { 1.0 + 0.001 * (index % 3) as f64 }];
            let mut rounds = Rounds::after((0..3).map(round).collect(), Precision::fine(0));
            while rounds.needs_more() {
                rounds.add(round(rounds.taken()));
            }
            let [low, high] = rounds.speedups()[1].interval();
            assert!(low < TRUTH && TRUTH < high && high / low < 1.02, "{low} to {high}");
        }
    }

    #[test]
    fn rounds_are_added_only_while_the_interval_is_wide_and_a_wide_one_is_called_rough() {
        let steady = measure(1, 3, 0.0005);
        let noisy = measure(1, 3, 0.2);
        assert_eq!([steady.taken(), noisy.taken()], [3, 12]);
        assert!(!steady.speedups()[1].is_rough() && noisy.speedups()[1].is_rough());
    }
}
