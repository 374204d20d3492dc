//! A range of integers.

use std::ops::RangeInclusive;

/// The least and the greatest value of something. The default holds only zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Bounds {
    pub least: i128,
    pub most: i128,
}

impl Bounds {
    /// The bounds of a variable that is not in use. Such a variable multiplies every count by one.
    pub const ZERO: Self = Self::only(0);

    pub const fn only(value: i128) -> Self {
        Self { least: value, most: value }
    }

    pub fn from_zero_to(most: i128) -> Self {
        Self { least: 0, most }
    }

    pub fn values(self) -> RangeInclusive<i128> {
        self.least..=self.most
    }

    /// Returns the number of values.
    pub fn extent(self) -> i128 {
        self.most - self.least + 1
    }

    pub fn is_empty(self) -> bool {
        self.least > self.most
    }

    pub fn has_one_value(self) -> bool {
        self.least == self.most
    }

    /// Returns the bounds of a quotient by a positive number, rounded down.
    pub fn divided(self, by: i128) -> Self {
        Self { least: self.least.div_euclid(by), most: self.most.div_euclid(by) }
    }

    pub fn intersection(self, other: Self) -> Self {
        Self { least: self.least.max(other.least), most: self.most.min(other.most) }
    }
}
