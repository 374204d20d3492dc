//! Compares results of threads that add their numbers in no fixed order.
//!
//! Memory is untyped. A word counts as a number only if both versions have a magnitude that data has: that leaves out
//! pointers, and integers that are not huge. A replay also finds out which words are rounded, and excuses no others.

use crate::Addr;
use serde::{Deserialize, Serialize};

/// Where a word may be a `double` or two `float`s, the `double` gets this for the `float`'s usual tolerance. Both allow
/// about as many units in the last place: 9e-13 of a `double` is at most 8,107 units, which is 0.97e-3 of a `float`.
const DOUBLE_AMONG_FLOATS: f64 = 9e-13;

/// The relative difference allowed. Zero where the region stores no such numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    pub double: f64,
    pub float: f64,
}

impl Tolerance {
    /// Half of it lies between the application and the dump, and half between the dump and a replay.
    pub const USUAL: Self = Self { double: 1e-8, float: 1e-3 };

    /// For a region that stores those kinds. With both, any word may be two `float`s, and the lower one must not get
    /// more than its own tolerance from being read as the tail of a `double`.
    pub fn usual(has_doubles: bool, has_floats: bool) -> Self {
        let double = if has_floats { DOUBLE_AMONG_FLOATS } else { Self::USUAL.double };
        Self { double: if has_doubles { double } else { 0.0 }, float: if has_floats { Self::USUAL.float } else { 0.0 } }
    }

    pub fn is_exact(self) -> bool {
        self == Self::default()
    }

    pub fn half(self) -> Self {
        Self { double: self.double / 2.0, float: self.float / 2.0 }
    }

    pub fn wider(self, other: Self) -> Self {
        Self { double: self.double.max(other.double), float: self.float.max(other.float) }
    }

    pub fn at_least(self, least: f64) -> Self {
        let widen = |own: f64| if own > 0.0 { own.max(least) } else { 0.0 };
        let float = widen(self.float);
        if self.double > 0.0 && float > self.float {
            // More would free the lower of two `float`s, and an integer above it.
            return Self { double: self.double * (float / self.float), float };
        }
        Self { double: if float > 0.0 { self.double } else { widen(self.double) }, float }
    }

    /// Whether two words that have no excess differ only in numbers. `is_rounded` says of the lower and of the upper half
    /// whether the rounding mode changes it.
    pub fn differs_in_numbers(self, [expected, found]: [u64; 2], is_rounded: [bool; 2]) -> bool {
        let is_near_double =
            difference([expected, found].map(f64::from_bits), 1e100).is_some_and(|off| off <= self.double);
        let differs = [expected as u32 != found as u32, expected >> 32 != found >> 32];
        // Rounding always reaches a `double`'s last digits, and those may carry into its upper half.
        (is_rounded[0] && is_near_double)
            || differs.into_iter().zip(is_rounded).all(|(differs, is_rounded)| !differs || is_rounded)
    }

    /// The offset of each eight bytes that differ by more, and how much they differ as `double`s, if they are.
    ///
    /// The lower half of a pointer can look like a `float`, and a `float` beside a count, or beside what is left of an old
    /// pointer, can look like a pointer. `is_mapped` tells them apart.
    pub fn excesses(
        self,
        expected: &[u8],
        found: &[u8],
        is_mapped: impl Fn(Addr) -> bool,
    ) -> impl Iterator<Item = (usize, Option<f64>)> {
        let words = expected.as_chunks::<8>().0.iter().zip(found.as_chunks::<8>().0).enumerate();
        words.filter(|(_, (expected, found))| expected != found).filter_map(move |(index, (expected, found))| {
            let as_double = difference([*expected, *found].map(f64::from_ne_bytes), 1e100);
            let mut halves = expected.as_chunks::<4>().0.iter().zip(found.as_chunks::<4>().0);
            let is_near = |(&expected, &found): (&[u8; 4], &[u8; 4])| {
                let numbers = [expected, found].map(|bytes| f32::from_ne_bytes(bytes).into());
                expected == found || difference(numbers, 1e30).is_some_and(|off| off <= self.float)
            };
            let is_pointer = || is_mapped(Addr(u64::from_ne_bytes(*expected)));
            // Such as a whole number, whose upper half would pass as a `float`.
            let is_round_double = self.double > 0.0 && as_double.is_some() && u64::from_ne_bytes(*expected) as u32 == 0;
            let passes = as_double.is_some_and(|off| off <= self.double)
                || halves.all(is_near) && !is_pointer() && !is_round_double;
            (!passes).then_some((8 * index, as_double.filter(|_| self.double > 0.0)))
        })
    }
}

fn difference([expected, found]: [f64; 2], largest: f64) -> Option<f64> {
    let is_data = |number: f64| (1.0 / largest..largest).contains(&number.abs());
    (is_data(expected) && is_data(found)).then(|| (expected - found).abs() / expected.abs().max(found.abs()))
}

impl core::fmt::Display for Tolerance {
    fn fmt(&self, f: &mut core::fmt::Formatter) -> core::fmt::Result {
        match (self.double > 0.0, self.float > 0.0) {
            (true, true) => write!(f, "{:e} for a double and {:e} for a float", self.double, self.float),
            (true, false) => write!(f, "{:e} for a double", self.double),
            (false, _) => write!(f, "{:e} for a float", self.float),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(tolerance: Tolerance, expected: u64, found: u64) -> bool {
        let is_mapped = |address: Addr| (0x7ffd_1230_0000..0x7ffd_1240_0000).contains(&address.0);
        tolerance.excesses(&expected.to_ne_bytes(), &found.to_ne_bytes(), is_mapped).count() == 0
    }

    #[test]
    fn only_numbers_of_a_kind_that_the_region_stores_may_differ() {
        let (both, doubles) = (Tolerance::USUAL, Tolerance { float: 0.0, ..Tolerance::USUAL });
        assert!(passes(doubles, 0.3f64.to_bits(), (0.1f64 + 0.2).to_bits()));
        assert!(!passes(Tolerance::default(), 0.3f64.to_bits(), (0.1f64 + 0.2).to_bits()));
        assert!(!passes(both, 0.3f64.to_bits(), 0.300_001f64.to_bits()));
        assert!(!passes(doubles, 10_000f64.to_bits(), 10_001f64.to_bits()));
        let beside_a_count = |number: f32| u64::from(number.to_bits()) << 32 | 5;
        assert!(passes(both, beside_a_count(3.0), beside_a_count(3.0001)));
        assert!(!passes(doubles, beside_a_count(3.0), beside_a_count(3.0001)));
    }

    #[test]
    fn among_both_kinds_neither_passes_as_the_other() {
        let both = Tolerance::usual(true, true);
        let pair = |low: f32, high: f32| u64::from(high.to_bits()) << 32 | u64::from(low.to_bits());
        for low in [1.0, 1.99, 3.0] {
            assert!(!passes(both, pair(low, 1.99), pair(low * 1.002, 1.99)), "{low}");
            assert!(passes(both, pair(low, 2.5), pair(low * 1.0001, 2.5001)), "{low}");
        }
        assert!(!passes(both, 1002f64.to_bits(), 1004f64.to_bits()));
        assert!(passes(both, 0.3f64.to_bits(), (0.1f64 + 0.2).to_bits()));
    }

    #[test]
    fn a_float_keeps_its_tolerance_below_half_an_old_pointer_or_a_count() {
        for upper in [0x7ffd, 0x5555, 20_000u64] {
            let word = |number: f32| upper << 32 | u64::from(number.to_bits());
            assert!(passes(Tolerance::USUAL, word(3.0), word(3.0001)), "{upper}");
        }
    }

    #[test]
    fn a_half_that_rounding_does_not_change_must_be_equal() {
        let both = Tolerance::usual(true, true).at_least(0.01);
        let pair = |low: u32, high: u32| u64::from(high) << 32 | u64::from(low);
        let number = 3f32.to_bits();
        let excused = |expected, found, is_rounded| {
            passes(both, expected, found) && both.differs_in_numbers([expected, found], is_rounded)
        };
        assert!(excused(pair(number, 1_000_000_000), pair(number + 9, 1_000_000_000), [true, false]));
        assert!(!excused(pair(number, 1_000_000_000), pair(number, 1_000_000_001), [true, false]));
        assert!(!excused(pair(1_000_000_000, number), pair(1_000_000_001, number), [false, true]));
        assert!(!excused(pair(number, number), pair(2f32.to_bits(), number), [true, true]));
        assert!(excused(1f64.to_bits(), 1f64.to_bits() - 1, [true, false]));
    }

    #[test]
    fn integers_and_pointers_must_be_equal() {
        for word in [1, 100_000_000, 1 << 40, 0x7ffd_1234_5678, -5i64 as u64] {
            assert!(!passes(Tolerance::USUAL.at_least(0.1), word, word + 1), "{word}");
        }
    }
}
