//! Times units that have been verified, for as long as more pairs would tell more.

use super::bench::{Failure, Passed, SliceBench};
use super::verification::Allocations;
use crate::compile::CompiledUnit;
use cere_search::from_slices::SliceTimes;

/// A further round takes this many pairs at each alignment, so that a median can pass over a disturbed pair.
const MORE_PAIRS: u64 = 2;

pub struct Timed {
    /// The positions of the slices that have times.
    pub positions: Vec<usize>,
    pub times: Vec<SliceTimes>,
    /// The first slice that has none, because the allocator has needed a part of the heap that the dump lacks.
    pub lost: Option<Failure>,
}

impl Timed {
    /// The share of the run that no timed slice stands for.
    pub fn unseen(&self) -> f64 {
        (1.0 - self.times.iter().map(|slice| slice.share).sum::<f64>()).max(0.0)
    }
}

/// Takes one pair at each alignment. It takes a further round for as long as `wants_more` says so, given the rounds so far.
pub fn time(
    bench: &mut SliceBench,
    sides: [&[CompiledUnit]; 2],
    mut passed: Passed,
    wants_more: impl Fn(&[SliceTimes], u32) -> bool,
) -> Result<Timed, Failure> {
    let mut timed = Timed { positions: Vec::new(), times: Vec::new(), lost: None };
    for (position, outcome) in bench.time(sides, &passed, 1) {
        match outcome {
            Ok(times) => {
                timed.positions.push(position);
                timed.times.push(times);
            }
            Err(fault) if passed.remove(&position) == Some(Allocations::Different) => {
                timed.lost.get_or_insert(Failure { position, fault });
            }
            Err(fault) => return Err(Failure { position, fault }),
        }
    }
    let mut rounds = 1;
    while !timed.times.is_empty() && wants_more(&timed.times, rounds) {
        for (slice, (position, outcome)) in timed.times.iter_mut().zip(bench.time(sides, &passed, MORE_PAIRS)) {
            let more = outcome.map_err(|fault| Failure { position, fault })?;
            for (series, more) in slice.series.iter_mut().zip(more.series) {
                series.extend(more);
            }
        }
        rounds += 1;
    }
    Ok(timed)
}
