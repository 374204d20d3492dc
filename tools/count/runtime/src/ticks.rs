//! Counts how many things have been used since one of them was, without searching a stack of them all.
//!
//! Each use gives its thing the next tick of a clock, and retires the tick that it had before. So every thing has one *live* tick,
//! and its depth in the stack is the number of live ticks after its own. The live ticks are a bitmap, and a Fenwick tree over the
//! bitmap's words counts them in logarithmic time. When the clock reaches the bitmap's end, they are numbered afresh from zero.

use crate::shadow::{bit_mask, pieces};
use std::ops::Range;

/// `T` is what the ticks are given to.
pub struct Ticks<T> {
    /// For each tick so far, this is what was given it.
    owners: Vec<T>,
    /// This has a bit for each tick.
    live: Vec<u64>,
    /// The Fenwick tree of the number of bits in each word of `live`.
    tree: Vec<i64>,
    live_ticks: usize,
}

impl<T> Default for Ticks<T> {
    fn default() -> Self {
        Self { owners: Vec::new(), live: Vec::new(), tree: Vec::new(), live_ticks: 0 }
    }
}

impl<T> Ticks<T> {
    /// Sees to it that `wanted` more ticks can be given. If that renumbers the live ones, `stamp` hears of each one's new tick.
    pub fn make_room(&mut self, wanted: usize, mut stamp: impl FnMut(&T, usize)) {
        if self.owners.len() + wanted <= 64 * self.live.len() {
            return;
        }
        let mut is_live = self.live.iter().flat_map(|word| (0..64).map(move |bit| word >> bit & 1 == 1));
        self.owners.retain(|_| is_live.next() == Some(true));
        // As much room again as is in use lets this happen seldom.
        let words = (2 * self.owners.len() + wanted) / 64 + 1;
        self.live.clear();
        self.live.resize(words, 0);
        self.tree.clear();
        self.tree.resize(words, 0);
        self.live_ticks = 0;
        self.flip(0..self.owners.len(), 1);
        for (tick, owner) in self.owners.iter().enumerate() {
            stamp(owner, tick);
        }
    }

    /// Gives the next ticks to the `owners`, and returns the first of those. There must be room.
    pub fn give(&mut self, owners: impl IntoIterator<Item = T>) -> usize {
        let first = self.owners.len();
        self.owners.extend(owners);
        self.flip(first..self.owners.len(), 1);
        first
    }

    pub fn retire(&mut self, ticks: Range<usize>) {
        self.flip(ticks, -1);
    }

    pub fn live_after(&self, tick: usize) -> usize {
        let word = tick / 64;
        let mut up_to_tick = i64::from((self.live[word] & bit_mask(&(0..tick % 64 + 1))).count_ones());
        let mut words_left = word;
        while words_left > 0 {
            up_to_tick += self.tree[words_left - 1];
            words_left &= words_left - 1;
        }
        self.live_ticks - up_to_tick as usize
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
}

/// Adds to the count at `position`, and makes the list longer if it must.
pub fn count_at(counts: &mut Vec<u64>, position: usize, more: u64) {
    if counts.len() <= position {
        counts.resize(position + 1, 0);
    }
    counts[position] += more;
}

pub fn histogram(counts: Vec<u64>) -> cere_count::histogram::Histogram {
    (0..).zip(counts).filter(|&(_, count)| count > 0).collect()
}
