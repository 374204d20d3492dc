//! Says at which alignments a baseline and a variant are timed against each other.
//!
//! Where code starts in a cache line can change its time by a tenth, and only the link decides that. Each side is timed at every
//! alignment, so its luck cancels in the speed-up. How the two sides' alignments are paired decides which luck shows in the interval.

/// The baseline's offset in a page, and the variant's.
pub type Offsets = [u64; 2];

pub const ALIKE: [Offsets; 4] = [[0, 0], [16, 16], [32, 32], [48, 48]];
/// Whichever alignments are the slow ones, one of these pairs a slow one with a fast one.
const SHIFTED: [Offsets; 4] = [[0, 16], [16, 32], [32, 48], [48, 0]];

/// Where a change leaves the code in the real program.
#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// Much of it stays where it was, as after an edit.
    Kept,
    /// All of it moves, as after a change of flags. Even code that is the same in both builds may then take another time.
    Moved,
}

impl Placement {
    /// Later rounds always take [`ALIKE`]. For moved code, that doubles the sample of the 16 pairings that a link can give.
    pub fn first_round(self) -> [Offsets; 4] {
        match self {
            Self::Kept => ALIKE,
            Self::Moved => SHIFTED,
        }
    }
}
