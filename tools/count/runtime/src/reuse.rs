//! Reuse distances: how many other bytes a thread touched between two accesses to a byte.
//!
//! Each access gives its bytes the next ticks of a clock, and retires the ticks that they had. A byte's distance is
//! the number of live ticks after its own, which a Fenwick tree over words of ticks counts. When the clock runs out,
//! the live ticks are numbered afresh.

use crate::shadow::{CHUNK, Shadow, mask, pieces};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Default)]
pub struct Reuse {
    /// For each byte, one more than its tick; or zero.
    ticks: Option<&'static Shadow>,
    /// For each tick so far, the word of `ticks` that was given it.
    owners: Vec<&'static AtomicU64>,
    live: Vec<u64>,
    tree: Vec<i64>,
    live_ticks: usize,
    /// Indexed by distance.
    pub distances: Vec<u64>,
}

impl Reuse {
    pub fn access(&mut self, addresses: Range<usize>) {
        let ticks = *self.ticks.get_or_insert_with(Shadow::leak);
        for (chunk, bytes) in pieces(addresses, CHUNK) {
            if self.owners.len() + bytes.len() > 64 * self.live.len() {
                self.renumber(bytes.len());
            }
            let mut rest = &ticks.words(chunk, CHUNK)[bytes];
            while let [first, ..] = rest {
                // Bytes that were last touched together all have one distance.
                let tick = first.load(Relaxed);
                let follows =
                    |(byte, step): &(&AtomicU64, u64)| byte.load(Relaxed) == if tick == 0 { 0 } else { tick + step };
                let run;
                (run, rest) = rest.split_at(rest.iter().zip(0..).take_while(follows).count());
                if let Some(old) = (tick as usize).checked_sub(1) {
                    let distance = self.live_after(old);
                    self.distances.resize(self.distances.len().max(distance + 1), 0);
                    self.distances[distance] += run.len() as u64;
                    self.flip(old..old + run.len(), -1);
                }
                let now = self.owners.len();
                self.owners.extend(run);
                self.stamp(now);
            }
        }
    }

    /// Gives the owners from `first` on their ticks.
    fn stamp(&mut self, first: usize) {
        self.owners[first..].iter().zip(first as u64 + 1..).for_each(|(owner, tick)| owner.store(tick, Relaxed));
        self.flip(first..self.owners.len(), 1);
    }

    fn flip(&mut self, ticks: Range<usize>, sign: i64) {
        self.live_ticks = self.live_ticks.wrapping_add_signed(sign as isize * ticks.len() as isize);
        for (mut word, bits) in pieces(ticks, 64) {
            self.live[word] ^= mask(&bits);
            while let Some(sum) = self.tree.get_mut(word) {
                *sum += sign * bits.len() as i64;
                word |= word + 1;
            }
        }
    }

    fn live_after(&self, tick: usize) -> usize {
        let mut words = tick / 64;
        let mut up_to = i64::from((self.live[words] & mask(&(0..tick % 64 + 1))).count_ones());
        while words > 0 {
            up_to += self.tree[words - 1];
            words &= words - 1;
        }
        self.live_ticks - up_to as usize
    }

    fn renumber(&mut self, wanted: usize) {
        let mut alive = self.live.iter().flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1));
        self.owners.retain(|_| alive.next() == Some(true));
        let words = (2 * self.owners.len() + wanted) / 64 + 256;
        self.live.clear();
        self.live.resize(words, 0);
        self.tree.clear();
        self.tree.resize(words, 0);
        self.live_ticks = 0;
        self.stamp(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distances_are_those_of_a_plain_stack() {
        let (mut reuse, mut stack, mut expected) = (Reuse::default(), Vec::new(), vec![0; 400]);
        for step in 0..6000usize {
            let start = CHUNK - 150 + step * step % 307;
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
        reuse.distances.resize(400, 0);
        assert_eq!(reuse.distances, expected);
    }
}
