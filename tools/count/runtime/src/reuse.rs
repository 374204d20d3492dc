//! Measures reuse distances: how many other bytes a thread has touched between two accesses to one byte.

use crate::shadow::{CHUNK_BYTES, Shadow, pieces};
use crate::ticks::{self, Ticks};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct ReuseDistances {
    /// Each byte of the program's has a stamp here, which is one more than its tick, or zero if it has none.
    stamps: Option<&'static Shadow>,
    ticks: Ticks<&'static AtomicU64>,
    /// How often a byte was reused at each distance.
    pub by_distance: Vec<u64>,
}

fn set_tick(stamp: &&AtomicU64, tick: usize) {
    stamp.store(tick as u64 + 1, Relaxed);
}

impl ReuseDistances {
    pub fn access(&mut self, addresses: Range<usize>) {
        let stamps = *self.stamps.get_or_insert_with(Shadow::leak);
        for (chunk, bytes) in pieces(addresses, CHUNK_BYTES) {
            self.ticks.make_room(bytes.len(), set_tick);
            let mut rest = &stamps.words(chunk, CHUNK_BYTES)[bytes];
            while !rest.is_empty() {
                let (run, later) = rest.split_at(length_of_run(rest));
                self.access_run(run);
                rest = later;
            }
        }
    }

    /// Handles bytes that were last touched together, or never. They all have the same distance.
    fn access_run(&mut self, run: &'static [AtomicU64]) {
        if let Some(tick) = (run[0].load(Relaxed) as usize).checked_sub(1) {
            ticks::count_at(&mut self.by_distance, self.ticks.live_after(tick), run.len() as u64);
            self.ticks.retire(tick..tick + run.len());
        }
        for (stamp, tick) in run.iter().zip(self.ticks.give(run)..) {
            set_tick(&stamp, tick);
        }
    }
}

/// Returns how many of the first bytes have consecutive ticks, or have no tick at all.
fn length_of_run(stamps: &[AtomicU64]) -> usize {
    let first = stamps[0].load(Relaxed);
    let expected = |position: u64| if first == 0 { 0 } else { first + position };
    stamps.iter().zip(0..).take_while(|&(stamp, position)| stamp.load(Relaxed) == expected(position)).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_are_those_of_a_plain_stack() {
        let mut reuse = ReuseDistances::default();
        let mut stack = Vec::new();
        let mut expected = vec![0; 400];
        for step in 0..6000usize {
            let start = CHUNK_BYTES - 150 + step * step % 307;
            let addresses = start..start + [1, 8, 32, 70][step % 4];
            reuse.access(addresses.clone());
            for address in addresses {
                if let Some(distance) = stack.iter().rev().position(|&other| other == address) {
                    expected[distance] += 1;
                    stack.remove(stack.len() - 1 - distance);
                }
                stack.push(address);
            }
        }
        reuse.by_distance.resize(400, 0);
        assert_eq!(reuse.by_distance, expected);
    }
}
