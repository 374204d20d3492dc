//! Invocations, their times, and the trace file that lists a region's times in CERE's format.

use crate::envelope::write_atomically;
use crate::error::InFile;
use crate::{Error, Problem};
use serde::{Deserialize, Serialize};
use std::fmt;
use std::path::Path;

/// Ticks of the time-stamp counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cycles(pub u64);

impl Cycles {
    pub fn float(self) -> f64 {
        self.0 as f64
    }

    /// Returns the median, rounded down. It is zero if there are no times.
    pub fn median(times: &[Self]) -> Self {
        match cere_statistics::middle_pair(times.iter().copied()) {
            Some((low, high)) => Self(low.0.midpoint(high.0)),
            None => Self(0),
        }
    }
}

impl std::ops::AddAssign for Cycles {
    fn add_assign(&mut self, more: Self) {
        self.0 += more.0;
    }
}

impl std::iter::Sum for Cycles {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        Self(all.map(|cycles| cycles.0).sum())
    }
}

impl fmt::Display for Cycles {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A region's invocations are numbered from 1, in order of entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Invocation(pub u64);

impl Invocation {
    /// Returns the invocation at a position in a trace, which counts from 0.
    pub fn at(index: usize) -> Self {
        Self(index as u64 + 1)
    }

    pub fn index(self) -> usize {
        self.0 as usize - 1
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::str::FromStr for Invocation {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse() {
            Ok(number @ 1..) => Ok(Self(number)),
            _ => Err(format!("`{text}` is no invocation: they are numbered from 1")),
        }
    }
}

/// Writes CERE's trace file. It has two doubles for each invocation: its cycles and its number.
pub fn save(path: &Path, trace: &[Cycles]) -> Result<(), Error> {
    write_atomically(path, 0o666, |file| {
        for (cycles, number) in trace.iter().zip(1u64..) {
            let entry = [cycles.float(), number as f64].map(f64::to_ne_bytes);
            file.write_all(entry.as_flattened())?;
        }
        Ok(())
    })
}

/// Reads a trace file. It has no header, so the caller says how many invocations and cycles it must hold.
pub fn load(path: &Path, invocations: u64, total: Cycles) -> Result<Vec<Cycles>, Error> {
    let bytes = std::fs::read(path).in_file(path)?;
    if bytes.len() as u64 != 16 * invocations {
        return Err(Problem::Truncated).in_file(path);
    }
    let (doubles, _) = bytes.as_chunks::<8>();
    let trace: Vec<_> = doubles.iter().step_by(2).map(|&double| Cycles(f64::from_ne_bytes(double) as u64)).collect();
    // The sum of a damaged file may overflow.
    let sum = trace.iter().fold(0, |sum: u64, cycles| sum.wrapping_add(cycles.0));
    if sum != total.0 {
        return Err(Problem::Checksum).in_file(path);
    }
    Ok(trace)
}
