//! Compares files that are not text, and whose parts keep their places.
//!
//! Their layout is unknown, so a time excuses the very bytes that change between the reference's runs. A tolerance applies
//! only where one reading of the whole file, or of a Fortran record, as `double`s or as `float`s, explains every difference.

use crate::Comparison;
use std::ops::Range;

/// A file is compared in groups of this many bytes.
const GROUP: usize = 4;
/// Numbers are of about the same size if they differ by less than this factor.
const LARGEST_RATIO: f32 = 1e4;

/// A way to read a file as floating-point numbers.
#[derive(Clone, Copy)]
struct Reading {
    size: usize,
    /// Where the first number starts. A count of four bytes often comes before an array.
    start: usize,
}

const READINGS: [Reading; 3] =
    [Reading { size: 8, start: 0 }, Reading { size: 8, start: 4 }, Reading { size: 4, start: 0 }];

impl Reading {
    /// The number that holds the byte at `offset`. Small integers and pointers do not read as normal numbers.
    fn number(self, bytes: &[u8], offset: usize) -> Option<f64> {
        let start = self.start + offset.checked_sub(self.start)? / self.size * self.size;
        let bytes = bytes.get(start..start + self.size)?;
        if let Ok(double) = bytes.try_into().map(f64::from_ne_bytes) {
            return double.is_normal().then_some(double);
        }
        let float = f32::from_ne_bytes(bytes.try_into().ok()?);
        float.is_normal().then_some(float.into())
    }

    /// Whether the groups at the offsets `whole` may be halves of numbers that only happen to look like values of their own.
    /// They must then be the fewer, and their numbers must be of about the size of those at the offsets `random`. A count with
    /// a `float` after it also reads as a `double`, but as one of any size.
    fn could_be_by_chance(self, bytes: &[u8], whole: &[usize], random: &[usize]) -> bool {
        let size_at = |&offset: &usize| self.number(bytes, offset).map(f64::abs);
        let least = random.iter().filter_map(size_at).fold(f64::INFINITY, f64::min);
        let most = random.iter().filter_map(size_at).fold(0.0, f64::max);
        let usual = least / f64::from(LARGEST_RATIO)..most * f64::from(LARGEST_RATIO);
        whole.len() <= random.len() && whole.iter().filter_map(size_at).all(|size| usual.contains(&size))
    }

    fn is_within(self, expected: &[u8], found: &[u8], offset: usize, tolerance: f64) -> bool {
        let numbers = self.number(expected, offset).zip(self.number(found, offset));
        numbers.is_some_and(|(a, b)| (a - b).abs() <= tolerance * a.abs().max(b.abs()))
    }
}

/// Whether the four bytes at `offset` look like a value of their own, and not like the lower half of a `double`, which is
/// random: they are a small integer, or a `float` of about the size of the one that follows.
fn looks_whole(bytes: &[u8], offset: usize) -> bool {
    let group = |offset: usize| bytes.get(offset..)?.first_chunk().copied();
    let is_count = group(offset).is_some_and(|own| i32::from_ne_bytes(own).unsigned_abs() < 1 << 24);
    let ratio =
        group(offset).zip(group(offset + GROUP)).map(|(own, next)| f32::from_ne_bytes(own) / f32::from_ne_bytes(next));
    is_count || ratio.is_some_and(|ratio| (1.0 / LARGEST_RATIO..LARGEST_RATIO).contains(&ratio.abs()))
}

/// The data of each record, if the file is a Fortran unformatted one: each record stands between two copies of its length.
fn records(bytes: &[u8]) -> Option<Vec<Range<usize>>> {
    let length_at = |offset: usize| Some(u32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?) as usize);
    let mut records = Vec::new();
    let mut next = 0;
    while next < bytes.len() {
        let data = next + GROUP..next + GROUP + length_at(next)?;
        if length_at(data.end)? != data.len() {
            return None;
        }
        next = data.end + GROUP;
        records.push(data);
    }
    Some(records)
}

/// Whether one reading explains the groups at all of the `changed` offsets.
fn is_rounding(first: &[u8], other: &[u8], changed: &[usize], tolerance: f64) -> bool {
    let (whole, random): (Vec<_>, Vec<_>) =
        changed.iter().partition(|&&offset| looks_whole(first, offset) && looks_whole(other, offset));
    let explains = |reading: Reading| {
        let is_plausible = reading.size == GROUP || reading.could_be_by_chance(first, &whole, &random);
        is_plausible && changed.iter().all(|&offset| reading.is_within(first, other, offset, tolerance))
    };
    changed.is_empty() || (tolerance > 0.0 && READINGS.into_iter().any(explains))
}

/// Whether `found` has another byte than `expected` where the reference's runs all agree. All three are of one group.
fn differs_where_steady(expected: &[u8], found: &[u8], varies: impl Fn(usize) -> bool) -> bool {
    // The highest byte of a number changes so seldom that the reference may not have shown it, as when a time falls below 2.0.
    let is_carry =
        |place: usize| place == GROUP - 1 && (0..place).all(&varies) && expected[place].abs_diff(found[place]) == 1;
    (0..expected.len()).any(|place| expected[place] != found[place] && !varies(place) && !is_carry(place))
}

/// Compares files that have the same length in all runs.
pub fn compare(first: &[u8], repeats: &[&[u8]], other: &[u8], tolerance: f64) -> Comparison {
    let mut comparison = Comparison::default();
    let same_records = records(first).filter(|own| records(other).as_ref() == Some(own));
    for part in same_records.unwrap_or_else(|| std::iter::once(0..first.len()).collect()) {
        let mut changed = Vec::new();
        for start in part.clone().step_by(GROUP) {
            let group = start..part.end.min(start + GROUP);
            let varies = |place: usize| repeats.iter().any(|repeat| repeat[start + place] != first[start + place]);
            if (0..group.len()).any(varies) {
                comparison.passed_over += 1;
            } else {
                comparison.has_evidence = true;
            }
            if differs_where_steady(&first[group.clone()], &other[group], varies) {
                changed.push(start - part.start);
            }
        }
        if !is_rounding(&first[part.clone()], &other[part.clone()], &changed, tolerance) {
            comparison.difference.get_or_insert(format!("it differs from byte {} on", part.start + changed[0]));
        }
    }
    comparison
}
