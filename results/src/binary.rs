//! Compares files that are no text, and whose parts keep their places.
//!
//! Their layout is unknown. A time stamp is taken to fill the groups of four bytes in which it changes, since its upper
//! bytes change only now and then. A tolerance applies only where one reading of the whole file, as `double`s or as
//! `float`s, explains every difference.

use crate::Comparison;

const GROUP: usize = 4;

/// A way to read a file as floating-point numbers.
#[derive(Clone, Copy)]
struct Reading {
    size: usize,
    /// Where the first number starts. A Fortran record has a length of four bytes before its data.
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

    fn is_within(self, expected: &[u8], found: &[u8], offset: usize, tolerance: f64) -> bool {
        let numbers = self.number(expected, offset).zip(self.number(found, offset));
        numbers.is_some_and(|(a, b)| (a - b).abs() <= tolerance * a.abs().max(b.abs()))
    }
}

/// A count before a number would read as the lower half of a `double`. Few real halves are that small.
fn may_be_count(bytes: &[u8], offset: usize) -> bool {
    bytes[offset..].first_chunk().is_some_and(|&group| i32::from_ne_bytes(group).unsigned_abs() < 1 << 24)
}

/// All of `repeats` are as long as `first`.
pub fn compare(first: &[u8], repeats: &[&[u8]], other: &[u8], tolerance: f64) -> Comparison {
    if other.len() != first.len() {
        return Comparison::differing(&format!("it has {} bytes in place of {}", other.len(), first.len()));
    }
    let differs = |bytes: &[u8], offset: usize| {
        let group = offset..first.len().min(offset + GROUP);
        bytes[group.clone()] != first[group]
    };
    let varies = |offset: usize| repeats.iter().any(|repeat| differs(repeat, offset));
    let groups = || (0..first.len()).step_by(GROUP);
    let changed = || groups().filter(|&offset| differs(other, offset) && !varies(offset));

    let counts = changed().filter(|&offset| may_be_count(first, offset) && may_be_count(other, offset)).count();
    let explains = |reading: Reading| changed().all(|offset| reading.is_within(first, other, offset, tolerance));
    let is_rounding = tolerance > 0.0 && 2 * counts <= changed().count() && READINGS.into_iter().any(explains);
    let passed_over = groups().filter(|&offset| varies(offset)).count();
    Comparison {
        has_evidence: passed_over < groups().len(),
        passed_over,
        difference: changed().next().filter(|_| !is_rounding).map(|offset| format!("it differs from byte {offset} on")),
    }
}
