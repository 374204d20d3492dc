//! Invocations and their times.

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

    /// Zero for no times.
    pub fn median(times: &[Self]) -> Self {
        let mut sorted = times.to_vec();
        sorted.sort_unstable();
        let middle = sorted.get(sorted.len().saturating_sub(1) / 2).zip(sorted.get(sorted.len() / 2));
        middle.map_or(Self(0), |(low, high)| Self(low.0.midpoint(high.0)))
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
        let number = text.trim().parse().ok().filter(|&number| number > 0);
        number.map(Self).ok_or_else(|| format!("`{text}` is no invocation: they are numbered from 1"))
    }
}

/// Writes CERE's trace file: two doubles an invocation, its cycles and its number.
pub fn save(path: &Path, trace: &[Cycles]) -> Result<(), Error> {
    write_atomically(path, 0o666, |file| {
        trace.iter().zip(1u64..).try_for_each(|(cycles, number)| {
            file.write_all([cycles.float().to_ne_bytes(), (number as f64).to_ne_bytes()].as_flattened())
        })
    })
}

/// Reads a trace file. It has no header, so the caller says how many invocations and cycles it must hold.
pub fn load(path: &Path, invocations: u64, total: Cycles) -> Result<Vec<Cycles>, Error> {
    let bytes = std::fs::read(path).in_file(path)?;
    let cycles = bytes.as_chunks::<8>().0.iter().step_by(2).map(|&word| Cycles(f64::from_ne_bytes(word) as u64));
    let trace: Vec<_> = cycles.collect();
    if bytes.len() as u64 != 16 * invocations {
        Err(Problem::Truncated).in_file(path)
    } else if trace.iter().fold(0, |sum: u64, cycles| sum.wrapping_add(cycles.0)) != total.0 {
        Err(Problem::Checksum).in_file(path)
    } else {
        Ok(trace)
    }
}
