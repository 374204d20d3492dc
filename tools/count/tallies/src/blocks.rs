//! The lines of `-bf-every-bb`. There may be millions, so they are kept packed.

use crate::cost::Counts;
use crate::table::FunctionId;
use bincode::config::standard;
use serde::{Deserialize, Serialize};

/// What one basic block has done, or several in a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Line {
    pub counts: Counts,
    pub blocks: u64,
    /// A line for a single block has its function and its line of source.
    pub place: Option<(FunctionId, u32)>,
    /// It also has what `bf_categorize_counters` has returned.
    pub category: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Lines {
    packed: Vec<u8>,
    count: usize,
}

impl Lines {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn push(&mut self, line: &Line) {
        bincode::serde::encode_into_std_write(line, &mut self.packed, standard()).expect("a vector takes any bytes");
        self.count += 1;
    }

    pub fn append(&mut self, other: Self) {
        self.packed.extend(other.packed);
        self.count += other.count;
    }

    pub fn iter(&self) -> impl Iterator<Item = Line> {
        let mut rest = &self.packed[..];
        (0..self.count).map_while(move |_| bincode::serde::decode_from_std_read(&mut rest, standard()).ok())
    }
}
