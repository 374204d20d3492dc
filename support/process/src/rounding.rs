//! Compares the results of threads that add their numbers in no fixed order.
//!
//! Such results differ in their last digits from run to run, so they need a tolerance. But memory is untyped, and a tolerance
//! must not excuse a wrong count or pointer. So a word counts as a number only if both versions have a magnitude that data has.
//! That leaves out pointers, and integers that are not huge. A replay also finds out which words the rounding mode changes, and
//! excuses no others.

use crate::Addr;
use serde::{Deserialize, Serialize};

/// The tolerance for a `double` in a region that also stores `float`s, where any word may be either.
///
/// It allows about as many units in the last place as the `float`'s usual tolerance: 9e-13 of a `double` is at most 8,107 units,
/// which is 0.97e-3 of a `float`.
const DOUBLE_AMONG_FLOATS: f64 = 9e-13;

/// A number counts as data if its magnitude lies between such a bound and its reciprocal.
const LARGEST_DOUBLE: f64 = 1e100;
const LARGEST_FLOAT: f64 = 1e30;

/// The relative difference that is allowed for each type. It is zero for a type that the region does not store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tolerance {
    pub double: f64,
    pub float: f64,
}

impl Tolerance {
    /// Half of this may lie between the application and the dump, and half between the dump and a replay.
    pub const USUAL: Self = Self { double: 1e-8, float: 1e-3 };

    /// Returns the tolerance for a region that stores those types.
    ///
    /// If it stores both, any word may be two `float`s. The lower one must then not get more than its own tolerance from being
    /// read as the tail of a `double`.
    pub fn usual(has_doubles: bool, has_floats: bool) -> Self {
        let mut tolerance = Self::default();
        if has_doubles {
            tolerance.double = if has_floats { DOUBLE_AMONG_FLOATS } else { Self::USUAL.double };
        }
        if has_floats {
            tolerance.float = Self::USUAL.float;
        }
        tolerance
    }

    pub fn is_exact(self) -> bool {
        self == Self::default()
    }

    pub fn half(self) -> Self {
        Self { double: self.double / 2.0, float: self.float / 2.0 }
    }

    /// Returns the larger of the two tolerances for each type.
    pub fn wider(self, other: Self) -> Self {
        Self { double: self.double.max(other.double), float: self.float.max(other.float) }
    }

    /// Widens the tolerance to `least`. Where there are `float`s, the `double`'s tolerance only keeps its ratio to theirs.
    pub fn at_least(self, least: f64) -> Self {
        let widen = |own: f64| if own > 0.0 { own.max(least) } else { 0.0 };
        let float = widen(self.float);
        if self.double > 0.0 && float > self.float {
            // More would excuse any value of the lower of two `float`s, and of an integer above it.
            return Self { double: self.double * (float / self.float), float };
        }
        let double = if float > 0.0 { self.double } else { widen(self.double) };
        Self { double, float }
    }

    /// Whether two words that are within the tolerance differ only in numbers. `is_rounded` says of the lower and of the upper
    /// half whether the rounding mode changes it.
    pub fn differs_in_numbers(self, [expected, found]: [u64; 2], is_rounded: [bool; 2]) -> bool {
        let [is_lower_rounded, is_upper_rounded] = is_rounded;
        // Rounding always reaches a `double`'s last digits, and those may carry into its upper half.
        if is_lower_rounded && self.allows_as_double(expected, found) {
            return true;
        }
        let is_lower_excused = is_lower_rounded || lower_half(expected) == lower_half(found);
        let is_upper_excused = is_upper_rounded || upper_half(expected) == upper_half(found);
        is_lower_excused && is_upper_excused
    }

    /// Lists the offsets of the words that differ by more than the tolerance. `is_mapped` says whether an address is one of the
    /// application's.
    pub fn excesses(
        self,
        expected: &[u8],
        found: &[u8],
        is_mapped: impl Fn(Addr) -> bool,
    ) -> impl Iterator<Item = usize> {
        words(expected).zip(words(found)).enumerate().filter_map(move |(index, (expected, found))| {
            let is_allowed = expected == found
                || self.allows_as_double(expected, found)
                || self.allows_as_floats(expected, found, &is_mapped);
            (!is_allowed).then_some(index * size_of::<u64>())
        })
    }

    fn allows_as_double(self, expected: u64, found: u64) -> bool {
        double_difference(expected, found).is_some_and(|difference| difference <= self.double)
    }

    fn allows_as_float(self, expected: u32, found: u32) -> bool {
        expected == found || float_difference(expected, found).is_some_and(|difference| difference <= self.float)
    }

    fn allows_as_floats(self, expected: u64, found: u64, is_mapped: impl Fn(Addr) -> bool) -> bool {
        let are_halves_near = self.allows_as_float(lower_half(expected), lower_half(found))
            && self.allows_as_float(upper_half(expected), upper_half(found));
        // The lower half of a pointer can look like a `float`. And a `float` beside a count, or beside what is left of an old
        // pointer, can look like a pointer. Only the mappings tell them apart.
        if !are_halves_near || is_mapped(Addr(expected)) {
            return false;
        }
        // The upper half of a round `double`, such as a whole number, would pass as a `float`.
        let is_round_double =
            self.double > 0.0 && lower_half(expected) == 0 && double_difference(expected, found).is_some();
        !is_round_double
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
}

fn lower_half(word: u64) -> u32 {
    word as u32
}

fn upper_half(word: u64) -> u32 {
    (word >> 32) as u32
}

fn double_difference(expected: u64, found: u64) -> Option<f64> {
    relative_difference(f64::from_bits(expected), f64::from_bits(found), LARGEST_DOUBLE)
}

fn float_difference(expected: u32, found: u32) -> Option<f64> {
    relative_difference(f32::from_bits(expected).into(), f32::from_bits(found).into(), LARGEST_FLOAT)
}

/// Returns `None` unless both numbers have a magnitude that data has.
fn relative_difference(expected: f64, found: f64, largest: f64) -> Option<f64> {
    let is_data = |number: f64| (1.0 / largest..largest).contains(&number.abs());
    if !is_data(expected) || !is_data(found) {
        return None;
    }
    Some((expected - found).abs() / expected.abs().max(found.abs()))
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
        let both = Tolerance::USUAL;
        let doubles = Tolerance { float: 0.0, ..Tolerance::USUAL };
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
