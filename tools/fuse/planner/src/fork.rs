//! Where a function has two sides that could be fused.
//!
//! A side is a block and all that it dominates, so it has one entry, and its values leave it through phis alone. The
//! two sides of a conditional branch are told apart by its condition. Any other two, such as the cases of a `switch`,
//! are told apart by a flag that is set on the way in.

use crate::code::{Code, Id, Label};
use std::collections::BTreeSet;

/// How many of the blocks that follow it each block is compared with.
const WINDOW: usize = 96;
const LEAST_OVERLAP: i32 = 14;
const TWINS_OF_A_BLOCK: usize = 2;
const MAX_SIDE_BLOCKS: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fork {
    pub entries: [Label; 2],
    /// The conditional branch that is the only way into both. It goes to the first when its condition holds.
    pub branch: Option<Label>,
}

impl Fork {
    /// The conditional branches, inner ones first, and then the other similar pairs.
    pub fn all(code: &Code) -> Vec<Self> {
        let branches = code.order.iter().rev().filter(|&&label| code.blocks[label].is_conditional);
        let branches = branches.map(|&label| [0, 1].map(|side| code.blocks[label].successors[side]));
        let mut seen = BTreeSet::new();
        let forks = branches.chain(twins(code)).filter_map(|entries| Self::of(code, entries));
        forks.filter(|&fork| seen.insert(fork)).collect()
    }

    fn of(code: &Code, entries: [Label; 2]) -> Option<Self> {
        let mut fork = Self { entries, branch: None };
        let is_fit = |side: usize| {
            let blocks = code.under(entries[side]);
            code.blocks[entries[side]].pad.is_none()
                && blocks.len() <= MAX_SIDE_BLOCKS
                && !code.dominates(entries[1 - side], entries[side])
                && blocks.iter().all(|&label| !code.blocks[label].is_rigid)
                && fork.doors(code, side).all(|door| !code.dominates(entries[1 - side], door))
                && fork.approach(code, side).map(|label| &code.blocks[label]).all(|block| {
                    // The result of a call that may unwind does not exist on all of its block's edges.
                    !(block.is_rigid || block.unwinds && code.values[block.end].uses > 0)
                })
        };
        if !(is_fit(0) && is_fit(1)) {
            return None;
        }
        if let Some(door) = fork.only_door(code).filter(|&door| code.blocks[door].is_conditional) {
            fork = Self { entries: [0, 1].map(|side| code.blocks[door].successors[side]), branch: Some(door) };
        }
        Some(fork)
    }

    /// The blocks from which a side is entered.
    pub fn doors(self, code: &Code, side: usize) -> impl Iterator<Item = Label> {
        let entry = self.entries[side];
        code.predecessors[entry].iter().copied().filter(move |&from| !code.dominates(entry, from))
    }

    /// The branch or the `switch` that both sides belong to.
    pub fn only_door(self, code: &Code) -> Option<Label> {
        let mut doors = self.doors(code, 0).chain(self.doors(code, 1));
        doors.next().filter(|&first| doors.all(|door| door == first))
    }

    /// The blocks that dominate this side and not the other. Fusion makes paths around them.
    pub fn approach(self, code: &Code, side: usize) -> impl Iterator<Item = Label> {
        let above = |&label: &Label| code.blocks[label].dominator;
        std::iter::successors(above(&self.entries[side]), above)
            .take_while(move |&label| !code.dominates(label, self.entries[1 - side]))
    }

    pub fn holds(self, code: &Code, side: usize, value: Id) -> bool {
        code.values[value].block.is_some_and(|block| code.dominates(self.entries[side], block))
    }

    /// Knows the fork again after a change elsewhere in the function.
    pub fn signature(self, code: &Code) -> ([u64; 2], bool) {
        (self.entries.map(|entry| code.digest(entry)), self.branch.is_some())
    }
}

/// Pairs of similar blocks of which neither dominates the other, and the pairs where their likeness starts.
fn twins(code: &Code) -> Vec<[Label; 2]> {
    let sized = code.order.iter().map(|&label| (label, code.bytes(label)));
    let (large, mut all): (Vec<_>, _) = (sized.filter(|one| one.1 >= LEAST_OVERLAP).collect(), Vec::new());
    for (position, &(left, bytes)) in large.iter().enumerate() {
        let others = large[position..].iter().skip_while(|other| code.dominates(left, other.0)).take(WINDOW);
        let likeness = |&(right, other_bytes): &(Label, i32)| {
            let overlap = code.overlap([left, right]);
            (overlap >= LEAST_OVERLAP).then_some((bytes + other_bytes - 4 * overlap, right))
        };
        let mut ranked: Vec<_> = others.filter_map(likeness).collect();
        ranked.sort_by_key(|one| one.0);
        for &(_, right) in ranked.iter().take(TWINS_OF_A_BLOCK) {
            let above = |pair: &[Label; 2]| {
                let [a, b] = pair.map(|label| code.blocks[label].dominator);
                let [a, b] = [a?, b?];
                let is_apart = !code.dominates(a, b) && !code.dominates(b, a);
                (is_apart && code.alike([a, b].map(|label| code.blocks[label].end))).then_some([a, b])
            };
            all.extend(std::iter::successors(Some([left, right]), above).take(4));
        }
    }
    all
}
