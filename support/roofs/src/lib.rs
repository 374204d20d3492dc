//! The ceilings of a roofline plot, for one core.
//!
//! Bytes are those that instructions load and store, wherever they are cached, as `cere count` and `cere flops` count
//! them. So each level of cache has a ceiling of its own. Whatever else runs on the machine only adds time, so each
//! figure is the best of many trials, each too short to be interrupted often.

mod arch;
mod caches;
mod data;

use arch::Unit;
use data::{Block, Precision};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// Each figure gets at least this much time, and this many trials.
const MIN_TIME: Duration = Duration::from_millis(15);
const MIN_TRIALS: usize = 8;
const ROUNDS_PER_TRIAL: u64 = 50_000;
const BYTES_PER_TRIAL: usize = 4 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roofs {
    /// The instructions that reached the peak.
    pub instructions: String,
    pub double_gflops: f64,
    pub single_gflops: f64,
    /// The nearest level comes first. There are none where Linux does not give the sizes of the caches.
    pub bandwidths: Vec<Bandwidth>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bandwidth {
    /// The level is `L1`, `L2`, `L3` or `memory`.
    pub level: String,
    pub gigabytes_per_second: f64,
}

/// Measures the core that the calling thread runs on, with the vector instructions that are fastest there.
pub fn measure() -> Roofs {
    let peaks = Unit::all().into_iter().map(|unit| (unit, peak(unit, Precision::Double)));
    let (unit, double_gflops) = peaks.max_by(|(_, a), (_, b)| a.total_cmp(b)).expect("every processor has a unit");
    let single_gflops = peak(unit, Precision::Single);

    let mut bandwidths = Vec::new();
    for set in caches::working_sets(&caches::data_caches()) {
        if let Some(gigabytes_per_second) = bandwidth(unit, set.bytes) {
            bandwidths.push(Bandwidth { level: set.level, gigabytes_per_second });
        }
    }
    Roofs { instructions: unit.name().into(), double_gflops, single_gflops, bandwidths }
}

fn peak(unit: Unit, precision: Precision) -> f64 {
    best_rate(|| unit.compute(precision, ROUNDS_PER_TRIAL))
}

/// Adds one array to another, which together take `bytes`. Returns `None` if there is no room for them.
fn bandwidth(unit: Unit, bytes: usize) -> Option<f64> {
    let blocks = (bytes / 2 / size_of::<Block>()).max(1);
    let mut data = Vec::new();
    data.try_reserve_exact(2 * blocks).ok()?;
    data.resize(2 * blocks, Block([1.0; 32]));
    let (sums, terms) = data.split_at_mut(blocks);
    // This leaves the start of large data as far from the core as it can be.
    unit.add(sums, terms, 1);

    // A trial makes many passes over small data. Of large data, each trial takes the next piece.
    let passes = (BYTES_PER_TRIAL / bytes).max(1) as u64;
    let piece = blocks.min(BYTES_PER_TRIAL / 2 / size_of::<Block>());
    let mut starts = (0..=blocks - piece).step_by(piece).cycle();
    Some(best_rate(|| {
        let start = starts.next().unwrap_or(0);
        unit.add(&mut sums[start..][..piece], &terms[start..][..piece], passes)
    }))
}

/// Repeats `trial`, which returns how much work it did. Returns the best rate, in thousand millions a second.
fn best_rate(mut trial: impl FnMut() -> u64) -> f64 {
    let started = Instant::now();
    let mut trials = 0;
    let mut best: f64 = 0.0;
    while trials < MIN_TRIALS || started.elapsed() < MIN_TIME {
        let before = Instant::now();
        let work = trial();
        best = best.max(work as f64 / before.elapsed().as_secs_f64() / 1e9);
        trials += 1;
    }
    best
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_unit_adds_each_element_once_a_pass_and_none_beyond() {
        for unit in Unit::all() {
            let terms: Vec<_> = (0..3).map(|block| Block(std::array::from_fn(|at| (32 * block + at) as f64))).collect();
            let mut sums = [Block([0.5; 32]); 4];
            assert_eq!(unit.add(&mut sums[..3], &terms, 5), 3 * 8 * 96 * 5);
            let expected = (0..96).map(|at| 0.5 + 5.0 * f64::from(at)).chain([0.5; 32]);
            assert!(sums.iter().flat_map(|block| block.0).eq(expected), "{unit:?}");
        }
    }
}
