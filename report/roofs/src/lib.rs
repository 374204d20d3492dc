//! The ceilings of a roofline plot, for one core.
//!
//! Bytes are those that instructions load and store, wherever they are cached, as `cere count` and `cere flops` count
//! them. So each level of cache has a ceiling of its own. Whatever else runs on the machine only adds time, so each
//! figure is the best of many trials, each too short to be interrupted often.

mod arch;

use arch::Unit;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const TIME_FOR_EACH: Duration = Duration::from_millis(15);
const MIN_TRIALS: usize = 8;
const ROUNDS_A_TRIAL: u64 = 50_000;
const BYTES_A_TRIAL: usize = 4 << 20;
/// Data must be this many times the last cache for its speed to be the memory's.
const BEYOND_CACHES: usize = 4;
const MAX_BYTES: usize = 1 << 30;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roofs {
    /// The instructions that reached the peak.
    pub instructions: String,
    pub double_gflops: f64,
    pub single_gflops: f64,
    /// The nearest first. None where Linux does not give the sizes of the caches.
    pub bandwidths: Vec<Bandwidth>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bandwidth {
    /// `L1`, `L2`, `L3` or `memory`.
    pub level: String,
    pub gigabytes_per_second: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Precision {
    Single,
    Double,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Block([f64; 32]);

/// The best of the work that `trial` reports, in thousand millions a second.
fn best_rate(mut trial: impl FnMut() -> u64) -> f64 {
    let (started, mut rates) = (Instant::now(), Vec::new());
    while rates.len() < MIN_TRIALS || started.elapsed() < TIME_FOR_EACH {
        let before = Instant::now();
        rates.push(trial() as f64 / before.elapsed().as_secs_f64() / 1e9);
    }
    rates.into_iter().fold(0.0, f64::max)
}

/// Each data cache's level and bytes, the nearest first.
fn caches() -> Vec<(u32, usize)> {
    let cache = |index| {
        let read = |name| std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}"));
        let kibibytes: usize = read("size").ok()?.trim().strip_suffix('K')?.parse().ok()?;
        (read("type").ok()?.trim() != "Instruction")
            .then_some((read("level").ok()?.trim().parse().ok()?, kibibytes << 10))
    };
    let mut found: Vec<_> = (0..8).filter_map(cache).filter(|cache| cache.1 > 0).collect();
    found.sort_unstable();
    found
}

/// For each level, bytes of data that fit in it and not in the one before.
fn working_sets(caches: &[(u32, usize)]) -> Vec<(String, usize)> {
    let within = |(index, &(level, bytes)): (usize, &(u32, usize))| {
        let nearer = caches[..index].last().map_or(bytes, |nearer| nearer.1);
        (format!("L{level}"), (bytes / 2).min(BEYOND_CACHES * nearer))
    };
    let beyond = caches.last().map(|last| BEYOND_CACHES * last.1).filter(|&bytes| bytes <= 2 * MAX_BYTES);
    caches.iter().enumerate().map(within).chain(beyond.map(|bytes| ("memory".into(), bytes.min(MAX_BYTES)))).collect()
}

/// `None` if there is no room for the data.
fn bandwidth(unit: Unit, bytes: usize) -> Option<f64> {
    let (blocks, mut data) = ((bytes / 2 / size_of::<Block>()).max(1), Vec::new());
    data.try_reserve_exact(2 * blocks).ok()?;
    data.resize(2 * blocks, Block([1.0; 32]));
    let (sums, terms) = data.split_at_mut(blocks);
    // This leaves the start of large data as far from the core as it can be.
    unit.add(sums, terms, 1);
    let step = blocks.min(BYTES_A_TRIAL / 2 / size_of::<Block>());
    let mut starts = (0..=blocks - step).step_by(step).cycle();
    Some(best_rate(|| {
        let start = starts.next().unwrap_or(0);
        unit.add(&mut sums[start..][..step], &terms[start..][..step], (BYTES_A_TRIAL / bytes).max(1) as u64)
    }))
}

pub fn measure() -> Roofs {
    let peak = |unit: Unit, precision| best_rate(|| unit.compute(precision, ROUNDS_A_TRIAL));
    let peaks = Unit::all().into_iter().map(|unit| (unit, peak(unit, Precision::Double)));
    let (unit, double_gflops) = peaks.max_by(|a, b| a.1.total_cmp(&b.1)).expect("every processor has a unit");
    let single_gflops = peak(unit, Precision::Single);
    let of_level = |(level, bytes)| Some(Bandwidth { level, gigabytes_per_second: bandwidth(unit, bytes)? });
    let bandwidths = working_sets(&caches()).into_iter().filter_map(of_level).collect();
    Roofs { instructions: unit.name().into(), double_gflops, single_gflops, bandwidths }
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

    #[test]
    fn each_working_set_lies_between_two_caches() {
        let sizes = |caches: &[_]| working_sets(caches).into_iter().map(|set| set.1 >> 10).collect::<Vec<_>>();
        assert_eq!(sizes(&[(1, 32 << 10), (2, 512 << 10), (3, 32 << 20)]), [16, 128, 2048, 128 << 10]);
        assert_eq!(sizes(&[(1, 48 << 10), (3, 480 << 20)]), [24, 192, 1 << 20]);
        assert_eq!(sizes(&[(1, 32 << 10), (3, 1 << 30)]), [16, 128]);
        assert_eq!(sizes(&[]), []);
    }
}
