//! Measures reuse distances: how many other bytes a thread has touched between two accesses to one byte.
//!
//! The plain way keeps all bytes on a stack, with the latest on top, and searches it at every access. That is far too
//! slow. Instead, each access gives its bytes the next ticks of a clock, and retires the ticks that they had before. So
//! every byte has one live tick, and its distance is the number of live ticks after its own.
//!
//! The live ticks are a bitmap, and a Fenwick tree over the bitmap's words counts them in logarithmic time. When the
//! clock reaches the bitmap's end, the live ticks are numbered afresh from zero.

use crate::shadow::{CHUNK_BYTES, Shadow, bit_mask, pieces};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct ReuseDistances {
    /// Each byte of the program's has a stamp here, which is one more than its tick, or zero if it has none.
    stamps: Option<&'static Shadow>,
    /// For each tick so far, this is the stamp of the byte that was given it.
    owners: Vec<&'static AtomicU64>,
    /// This has a bit for each tick.
    live: Vec<u64>,
    /// The Fenwick tree of the number of bits in each word of `live`.
    tree: Vec<i64>,
    live_ticks: usize,
    /// How often a byte was reused at each distance.
    pub by_distance: Vec<u64>,
}

impl ReuseDistances {
    pub fn access(&mut self, addresses: Range<usize>) {
        let stamps = *self.stamps.get_or_insert_with(Shadow::leak);
        for (chunk, bytes) in pieces(addresses, CHUNK_BYTES) {
            if self.owners.len() + bytes.len() > 64 * self.live.len() {
                self.renumber(bytes.len());
            }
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
        let stamp = run[0].load(Relaxed) as usize;
        if stamp != 0 {
            let tick = stamp - 1;
            let distance = self.live_ticks_after(tick);
            if self.by_distance.len() <= distance {
                self.by_distance.resize(distance + 1, 0);
            }
            self.by_distance[distance] += run.len() as u64;
            self.flip(tick..tick + run.len(), -1);
        }
        let now = self.owners.len();
        self.owners.extend(run);
        self.give_ticks_from(now);
    }

    /// Stamps the owners from the tick `first` on, and makes their ticks live.
    fn give_ticks_from(&mut self, first: usize) {
        for (owner, stamp) in self.owners[first..].iter().zip(first as u64 + 1..) {
            owner.store(stamp, Relaxed);
        }
        self.flip(first..self.owners.len(), 1);
    }

    /// Makes these ticks live if `sign` is 1, and retires them if it is -1.
    fn flip(&mut self, ticks: Range<usize>, sign: i64) {
        self.live_ticks = self.live_ticks.wrapping_add_signed(sign as isize * ticks.len() as isize);
        for (word, bits) in pieces(ticks, 64) {
            self.live[word] ^= bit_mask(&bits);
            let mut node = word;
            while let Some(sum) = self.tree.get_mut(node) {
                *sum += sign * bits.len() as i64;
                node |= node + 1;
            }
        }
    }

    fn live_ticks_after(&self, tick: usize) -> usize {
        let word = tick / 64;
        let mut up_to_tick = i64::from((self.live[word] & bit_mask(&(0..tick % 64 + 1))).count_ones());
        let mut words_left = word;
        while words_left > 0 {
            up_to_tick += self.tree[words_left - 1];
            words_left &= words_left - 1;
        }
        self.live_ticks - up_to_tick as usize
    }

    /// Drops the retired ticks, and makes room for `wanted` new ones. It leaves as much room again as is in use, so that
    /// this happens seldom.
    fn renumber(&mut self, wanted: usize) {
        let mut is_live = self.live.iter().flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1));
        self.owners.retain(|_| is_live.next() == Some(true));
        let words = (2 * self.owners.len() + wanted) / 64 + 256;
        self.live.clear();
        self.live.resize(words, 0);
        self.tree.clear();
        self.tree.resize(words, 0);
        self.live_ticks = 0;
        self.give_ticks_from(0);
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
