//! Finds out which words of a team's result are rounded floating-point numbers.
//!
//! Threads add in any order, so such a number may differ a little from the application's. But memory has no types, and
//! a large integer that is off by one looks just like a `float` that is off by one unit. Types from the compiler would
//! not do: they end at the border of the region's file, and the sum is often made in another.
//!
//! So we ask the processor. The region runs again under each rounding mode, and we note which words then come out
//! differently. An integer, a pointer and the upper half of a `double` do not. A number that the order of additions can
//! change nearly always does, because rounding every operation the same way disturbs it far more. In a few words of a
//! large array, the mode's effect on a sum and on the last operation cancel. That coincidence does not recur with other
//! partial sums, so for the words that are left we compare the modes again with another number of threads.
//!
//! All this is done only when a result is not exact, and what was learnt serves for the worker's later calls.

use cere_process::arch::Rounding;
use cere_process::{Addr, PAGE};
use std::collections::BTreeMap;

pub const MODES: [Rounding; 4] = [Rounding::Up, Rounding::Down, Rounding::TowardZero, Rounding::AsCaptured];

/// A `float` fills half a word.
const HALF: usize = 4;
const HALVES_PER_PAGE: usize = PAGE as usize / HALF;

/// Says for each four bytes of a page whether the rounding mode has been seen to change them.
#[derive(Default)]
pub struct Rounded(BTreeMap<Addr, Vec<bool>>);

impl Rounded {
    /// `one` and `other` are what the page held after calls under two modes.
    pub fn learn(&mut self, page: Addr, one: &[u8], other: &[u8]) {
        if one == other {
            return;
        }
        let known = self.0.entry(page).or_insert_with(|| vec![false; HALVES_PER_PAGE]);
        for (is_rounded, (one, other)) in known.iter_mut().zip(one.chunks(HALF).zip(other.chunks(HALF))) {
            *is_rounded |= one != other;
        }
    }

    /// Returns whether the lower and the upper half of the eight bytes at `word` are rounded.
    pub fn halves(&self, word: Addr) -> [bool; 2] {
        let lower = (word.0 % PAGE) as usize / HALF;
        self.0.get(&word.page_down()).map_or([false; 2], |known| [known[lower], known[lower + 1]])
    }
}
