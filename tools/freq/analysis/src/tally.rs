//! What each method of counting returns.

/// How often a warp reaches a branch, and how often its lanes then go different ways.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Warps {
    pub all: u128,
    pub divergent: u128,
}

/// The counts of each block in the static flow, which skips whatever depends on data.
pub struct Tally {
    pub blocks: Vec<u128>,
    /// An entry is `None` if the method gave up on that block's warps.
    pub warps: Vec<Option<Warps>>,
}

impl Tally {
    pub fn has_all_warps(&self) -> bool {
        self.warps.iter().all(Option::is_some)
    }
}
