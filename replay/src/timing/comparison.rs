//! Compares the turns of two workers, and says how far the ratio of their times can be trusted.
//!
//! The machine's speed drifts, so only times within one turn are compared. Other work can also halve one core's speed
//! for seconds, from the core's other hardware thread, and Linux does not see that. The turns then agree with each
//! other and are all wrong. So each thread measures how crowded its core is, and turns on uneven cores are left out.

use cere_dumps_format::Cycles;
use cere_replay_protocol::Turn;
use cere_statistics::{median, scatter};

/// With fewer turns than this, the noise cannot be estimated.
pub const MIN_TURNS: usize = 5;
/// Cores are even while their crowding lies within this factor.
const EVEN: f64 = 1.15;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    /// The median ratio of one worker's time to the base's.
    pub ratio: f64,
    /// Half the width of the ratio's 95% interval, relative to the ratio. It is infinite after too few turns.
    pub noise: f64,
    /// Whether the ratio rests mostly on turns in which the cores were uneven.
    pub disturbed: bool,
}

impl Comparison {
    /// The comparison of the base with itself.
    pub const SAME: Self = Self { ratio: 1.0, noise: 0.0, disturbed: false };
}

fn are_cores_even(own: &Turn, base: &Turn) -> bool {
    if own.crowding.is_empty() {
        return true;
    }
    let both = own.crowding.iter().chain(&base.crowding).copied();
    let most = both.clone().fold(0.0, f64::max);
    let least = both.fold(f64::INFINITY, f64::min);
    most <= EVEN * least
}

fn log_time(turn: &Turn) -> f64 {
    Cycles::median(&turn.times).float().ln()
}

/// Compares two series of turns. Those on uneven cores are left out if enough others remain.
pub fn compare(own: &[Turn], base: &[Turn]) -> Comparison {
    let even_turns = own.iter().zip(base).filter(|(own, base)| are_cores_even(own, base)).count();
    let has_enough_even = even_turns >= MIN_TURNS;
    let mut log_ratios = Vec::new();
    for (own, base) in own.iter().zip(base) {
        if !has_enough_even || are_cores_even(own, base) {
            log_ratios.push(log_time(own) - log_time(base));
        }
    }
    Comparison {
        ratio: median(log_ratios.iter().copied()).exp(),
        noise: noise(&log_ratios),
        disturbed: !has_enough_even && 2 * even_turns <= own.len(),
    }
}

fn noise(log_ratios: &[f64]) -> f64 {
    if log_ratios.len() < MIN_TURNS {
        return f64::INFINITY;
    }
    let turns = log_ratios.len() as f64;
    // A median's standard error is a quarter above a mean's. The last factor allows for judging the scatter from few
    // turns.
    1.96 * 1.25 * scatter(log_ratios) / turns.sqrt() * (1.0 + 4.0 / turns)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(times: &[u64], crowding: &[f64]) -> Vec<Turn> {
        times.iter().map(|&time| Turn { times: vec![Cycles(time)], crowding: crowding.into() }).collect()
    }

    #[test]
    fn a_drift_between_turns_changes_neither_the_ratio_nor_its_noise() {
        let drifting = compare(&turns(&[48, 98, 150, 51, 180], &[]), &turns(&[100, 200, 300, 100, 200], &[4.0]));
        assert!((drifting.ratio - 0.5).abs() < 1e-12 && (0.05..0.07).contains(&drifting.noise), "{drifting:?}");
        assert!(!drifting.disturbed);
    }

    #[test]
    fn four_turns_are_too_few_to_tell_the_noise() {
        assert!(compare(&turns(&[50; 4], &[]), &turns(&[100; 4], &[])).noise.is_infinite());
    }

    #[test]
    fn turns_with_a_slowed_core_are_left_out_or_owned_up_to() {
        let with_even = |count| {
            let own = [turns(&[90; 20], &[4.0, 7.0]), turns(&vec![50; count], &[4.0, 4.2])].concat();
            let Comparison { ratio, disturbed, .. } = compare(&own, &turns(&vec![100; own.len()], &[4.1]));
            ((100.0 * ratio).round(), disturbed)
        };
        assert_eq!([with_even(4), with_even(5)], [(90.0, true), (50.0, false)]);
        assert!(compare(&turns(&[50; 5], &[4.0, 4.0]), &turns(&[150; 5], &[7.0])).disturbed);
    }
}
