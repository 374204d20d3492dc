//! Collects the lines of `-bf-every-bb`. They wait for the report, so that they never land inside a line of the
//! program's own output.

use cere_count::blocks::{Line, Lines};
use cere_count::cost::Counts;
use cere_count::table::FunctionId;
use std::collections::BTreeMap;

/// A thread keeps this many lines. Its later blocks are merged into one last line.
pub const MAX_LINES: usize = 10_000_000;

#[derive(Default)]
pub struct Blocks {
    lines: Lines,
    /// The line that takes the next block.
    open: Line,
    pub categories: BTreeMap<String, Counts>,
}

impl Blocks {
    pub fn add(&mut self, counts: &Counts, place: (FunctionId, u32), category: Option<&str>, blocks_per_line: u64) {
        if let Some(category) = category {
            match self.categories.get_mut(category) {
                Some(sum) => sum.add(counts, 1),
                None => drop(self.categories.insert(category.into(), *counts)),
            }
        }
        self.open.counts.add(counts, 1);
        self.open.blocks += 1;
        if self.open.blocks < blocks_per_line || self.lines.count() == MAX_LINES {
            return;
        }
        if self.open.blocks == 1 {
            self.open.place = Some(place);
            self.open.category = category.unwrap_or_default().into();
        }
        self.lines.push(&std::mem::take(&mut self.open));
    }

    /// Returns the lines. There are more than [`MAX_LINES`] if the last holds all the rest.
    pub fn take_lines(&mut self) -> Lines {
        if self.open.blocks > 0 {
            self.lines.push(&std::mem::take(&mut self.open));
        }
        std::mem::take(&mut self.lines)
    }
}
