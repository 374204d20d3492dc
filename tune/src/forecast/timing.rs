//! Times units that have been verified, for as long as more pairs would tell more.
//!
//! A *round* times each slice at every alignment. The *first look* is about half of the first round: two neighbouring slices of a
//! region form a *couple*, and each takes half of the alignments. A couple counts as one slice, so a difference between its two
//! looks like an effect of alignment, and widens the interval.

use super::bench::{Failure, Passed, SliceBench};
use super::placement::{ALIKE, Offsets, Placement};
use super::verification::Behaviour;
use crate::compile::CompiledUnit;
use cere_search::from_slices::SliceTimes;
use std::collections::BTreeMap;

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

/// Returns the positions of neighbouring slices that share the alignments between them for the first look.
fn couples(bench: &SliceBench, passed: &Passed) -> Vec<[usize; 2]> {
    let can_wait =
        |position: &usize| passed[position] == Behaviour::AllocatesAsCaptured && bench.keeps_worker(*position);
    let positions: Vec<_> = passed.keys().copied().filter(can_wait).collect();
    let members = &bench.run.slices.members;
    let regions = positions.chunk_by(|&one, &next| members[one].region == members[next].region);
    // It takes two couples to see how much a region's couples differ.
    regions.map(|region| region.as_chunks().0).filter(|couples| couples.len() >= 2).flatten().copied().collect()
}

/// Takes times for as long as `wants_more` says so, given the whole rounds so far. The first look counts as none.
pub fn time(
    bench: &mut SliceBench,
    sides: [&[CompiledUnit]; 2],
    passed: Passed,
    placement: Placement,
    wants_more: impl Fn(&[SliceTimes], u32) -> bool,
) -> Result<Timed, Failure> {
    let passed = bench.worth_timing(passed);
    let couples = couples(bench, &passed);
    let mut take =
        |position, offsets: &[Offsets], pairs| bench.time(sides, (position, passed[&position]), offsets, pairs);
    let all_offsets = placement.first_round();
    let (lower, upper) = all_offsets.split_at(all_offsets.len() / 2);

    let mut times = BTreeMap::new();
    let mut lost = None;
    for (&position, &behaviour) in &passed {
        let offsets = match couples.iter().find(|couple| couple.contains(&position)) {
            Some(&[first, _]) if position == first => lower,
            Some(_) => upper,
            None => &all_offsets,
        };
        match take(position, offsets, 1) {
            Ok(slice) => drop(times.insert(position, slice)),
            Err(failure) if behaviour == Behaviour::AllocatesDifferently => lost = lost.or(Some(failure)),
            Err(failure) => return Err(failure),
        }
    }
    let positions: Vec<_> = times.keys().copied().collect();
    let first_look = joined(times.clone(), &couples);
    if first_look.is_empty() || !wants_more(&first_look, 0) {
        return Ok(Timed { positions, times: first_look, lost });
    }

    for [first, second] in couples {
        let of_upper = take(first, upper, 1)?.series;
        let of_lower = take(second, lower, 1)?.series;
        times.entry(first).and_modify(|slice| slice.series.extend(of_upper));
        times.entry(second).and_modify(|slice| drop(slice.series.splice(..0, of_lower)));
    }
    let mut times: Vec<_> = times.into_values().collect();
    let mut rounds = 1;
    while wants_more(&times, rounds) {
        for (slice, &position) in times.iter_mut().zip(&positions) {
            let more = take(position, &ALIKE, MORE_PAIRS)?.series;
            if placement == Placement::Kept {
                slice.series.iter_mut().zip(more).for_each(|(series, more)| series.extend(more));
            } else {
                // These pair the alignments in another way, so they are series of their own.
                slice.series.extend(more);
            }
        }
        rounds += 1;
    }
    Ok(Timed { positions, times, lost })
}

/// Makes one slice of each couple, which then has times at every alignment.
fn joined(mut times: BTreeMap<usize, SliceTimes>, couples: &[[usize; 2]]) -> Vec<SliceTimes> {
    for &[first, second] in couples {
        let Some(other) = times.remove(&second) else { continue };
        times.entry(first).and_modify(|slice| {
            slice.share += other.share;
            slice.series.extend(other.series);
        });
    }
    times.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use cere_dumps_format::Cycles;
    use cere_search::from_slices;

    /// Four slices take 1000 cycles before the change. Each has times at two alignments.
    fn first_look(after: [u64; 4]) -> [f64; 2] {
        let series = |cycles| vec![vec![(Cycles(1000), Cycles(cycles))]; 2];
        let slices =
            after.map(|cycles| SliceTimes { region: 1, share: 0.25, share_error: 0.0, series: series(cycles) });
        let times = slices.into_iter().enumerate().collect();
        from_slices::speedup(&joined(times, &[[0, 1], [2, 3]])).interval()
    }

    #[test]
    fn a_first_look_is_narrow_only_if_the_slices_of_each_couple_agree() {
        assert_eq!(first_look([500; 4]), [2.0, 2.0]);
        // The truth is 1 / 1.25, or 1 / 1.5 if the slower slices have only had a bad alignment that the build gets too.
        let [low, high] = first_look([1000, 1500, 1000, 1500]);
        assert!(low < 1.0 / 1.5 && high > 1.0, "{low} {high}");
    }
}
