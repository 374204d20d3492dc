//! The figures of `-bf-cache-model`, from which the hits of any cache that drops its least recently used line follow.

use crate::histogram::{Histogram, add_all};
use serde::{Deserialize, Serialize};
use std::io::{Result, Write};

/// Every dump of a cache starts with this.
pub const DUMP_START: &str = "Total cache accesses";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    /// This is a power of two.
    pub line_bytes: u32,
    /// The caches have 1, 2, 4 and more sets, up to half of two to this power.
    pub set_bits: u32,
}

impl Default for Shape {
    fn default() -> Self {
        Self { line_bytes: 64, set_bits: 16 }
    }
}

impl Shape {
    /// Instrumented code hands the shape to the runtime as this word.
    pub fn to_word(self) -> u64 {
        u64::from(self.line_bytes) << 32 | u64::from(self.set_bits)
    }

    pub fn from_word(word: u64) -> Self {
        Self { line_bytes: (word >> 32) as u32, set_bits: word as u32 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hits {
    /// How many lines were accessed. An access that spans two counts twice.
    pub accesses: u64,
    pub cold_misses: u64,
    /// For each number of sets, how often a line was found at each depth in its set. The latest line has depth one.
    pub by_depth: Vec<Histogram>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Caches {
    pub aligned: u64,
    /// These loads and stores span more lines than their size needs.
    pub misaligned: u64,
    /// Each thread has a cache of its own here.
    pub private: Hits,
    /// All threads of a process use one cache here.
    pub shared: Hits,
    /// These are the hits in the shared cache on lines that another thread had used last.
    pub remote_shared: Hits,
}

impl Hits {
    pub fn add(&mut self, other: Self) {
        self.accesses += other.accesses;
        self.cold_misses += other.cold_misses;
        self.by_depth.resize(self.by_depth.len().max(other.by_depth.len()), Histogram::new());
        for (sums, counts) in self.by_depth.iter_mut().zip(other.by_depth) {
            add_all(sums, counts);
        }
    }

    /// Lists each number of sets with its histogram.
    pub fn by_sets(&self) -> impl Iterator<Item = (u64, &Histogram)> {
        self.by_depth.iter().enumerate().map(|(bits, depths)| (1 << bits, depths))
    }

    /// Writes the text of Byfl's `.dump` files.
    pub fn write_dump(&self, shape: Shape, out: &mut dyn Write) -> Result<()> {
        writeln!(out, "{DUMP_START}\t{}", self.accesses)?;
        writeln!(out, "Cold misses\t{}", self.cold_misses)?;
        writeln!(out, "Line size\t{}", shape.line_bytes)?;
        for (sets, depths) in self.by_sets() {
            writeln!(out, "Sets\t{sets}")?;
            for (depth, count) in depths {
                writeln!(out, "{depth}\t{count}")?;
            }
        }
        Ok(())
    }
}

impl Caches {
    pub fn add(&mut self, other: Self) {
        self.aligned += other.aligned;
        self.misaligned += other.misaligned;
        self.private.add(other.private);
        self.shared.add(other.shared);
        self.remote_shared.add(other.remote_shared);
    }

    /// Returns each kind of cache with Byfl's name for it.
    pub fn named(&self) -> [(&'static str, &Hits); 3] {
        [("Private cache", &self.private), ("Shared cache", &self.shared), ("Remote shared cache", &self.remote_shared)]
    }
}
