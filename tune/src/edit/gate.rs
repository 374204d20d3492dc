//! Decides whether an edit is slower than `--max-slowdown` allows, beyond the noise.

use cere_search::from_slices::{self, SliceTimes};

/// While the interval holds the limit, an edit gets further rounds of pairs, up to this many in all.
const MAX_ROUNDS: u32 = 6;

fn least_speedup(max_percent: f64) -> f64 {
    1.0 / (1.0 + max_percent / 100.0)
}

pub fn wants_more(times: &[SliceTimes], rounds: u32, max_percent: f64) -> bool {
    let limit = least_speedup(max_percent);
    let [low, high] = from_slices::mean_speedup(times).interval();
    // One round is too little to fail an edit on, unless it is slower by twice the limit.
    let is_surely_slower = high < if rounds == 1 { limit * limit } else { limit };
    rounds < MAX_ROUNDS && low < limit && !is_surely_slower
}

pub fn is_too_slow(times: &[SliceTimes], max_percent: f64) -> bool {
    let [_, high] = from_slices::mean_speedup(times).interval();
    high < least_speedup(max_percent)
}

#[cfg(test)]
mod tests {
    use super::*;
    use cere_dumps_format::Cycles;

    /// Ten slices take 1000 cycles before the edit. `after` is given a slice's position and the number of a pair.
    fn fails(after: impl Fn(usize, usize) -> u64) -> bool {
        let with_pairs = |pairs: usize| {
            let slice = |position| {
                let series = (0..pairs).map(|pair| (Cycles(1000), Cycles(after(position, pair)))).collect();
                SliceTimes { region: 1, share: 0.1, share_error: 0.1, series: vec![series; 4] }
            };
            Vec::from_iter((0..10).map(slice))
        };
        let mut rounds = 1;
        while wants_more(&with_pairs(2 * rounds - 1), rounds as u32, 3.0) {
            rounds += 1;
        }
        is_too_slow(&with_pairs(2 * rounds - 1), 3.0)
    }

    #[test]
    fn a_slowdown_fails_whether_it_is_even_or_in_one_phase_of_the_run() {
        assert!(fails(|_, _| 1060));
        assert!(fails(|position, _| if position == 4 { 10_000 } else { 1000 }));
        assert!(!fails(|_, _| 1020));
    }

    #[test]
    fn one_disturbed_round_does_not_fail_an_edit() {
        assert!(!fails(|_, pair| if pair == 0 { 1050 } else { 1000 }));
    }
}
