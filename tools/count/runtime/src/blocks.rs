//! Collects the lines of `-bf-every-bb`. They wait for the report, so that they never land inside a line of the
//! program's own output.

use cere_count::cost::BlockLine;

/// A thread keeps this many lines. Its later blocks are merged into one last line.
pub const MAX_LINES: usize = 10_000_000;

#[derive(Default)]
pub struct Blocks {
    pub lines: Vec<BlockLine>,
    /// How many more blocks the last line takes.
    room: u64,
    pub overflowed: bool,
}

impl Blocks {
    pub fn add(&mut self, block: BlockLine, blocks_per_line: u64) {
        if self.room == 0 {
            self.overflowed = self.lines.len() == MAX_LINES;
            self.room = if self.overflowed { u64::MAX } else { blocks_per_line };
            self.lines.push(BlockLine::default());
        }
        self.room -= 1;
        if let Some(line) = self.lines.last_mut() {
            for (sum, value) in line.iter_mut().zip(block) {
                *sum += value;
            }
        }
    }
}
