//! Finds the places where a function has two sides that could be fused.
//!
//! A *side* is a block and all that it dominates, so it has one entry, and its values leave it through phis alone.
//! A *door* is a block outside a side that jumps to its entry. The two sides of a conditional branch are told apart by
//! the branch's condition. Any other two, such as the cases of a `switch`, are told apart by a flag that is set on the
//! way in.

use crate::code::{Code, Id, Label, distance};
use std::collections::BTreeSet;
use std::iter::successors;

/// Each block is compared with at most this many of the blocks that follow it.
const WINDOW: usize = 96;
/// Two blocks that have fewer bytes in common are not similar.
const LEAST_OVERLAP: i32 = 14;
/// Each block is tried with this many of the blocks that are most like it.
const TWINS_OF_A_BLOCK: usize = 2;
/// The likeness of two blocks may start further up, so this many pairs of their dominators are tried as well.
const DOMINATORS_OF_A_PAIR: usize = 3;
const MAX_SIDE_BLOCKS: usize = 600;

/// Two sides, of which only one runs at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fork {
    pub entries: [Label; 2],
    /// The conditional branch that is the only way into both sides, if there is one. It goes to the first side when
    /// its condition holds.
    pub branch: Option<Label>,
}

impl Fork {
    /// Lists the forks of a function: first its conditional branches, from the innermost, and then other similar pairs.
    pub fn all(code: &Code) -> Vec<Self> {
        let branches = code.preorder.iter().rev().filter(|&&label| code.blocks[label].is_conditional);
        let branch_targets = branches.map(|&branch| targets(code, branch));
        let mut forks = Vec::new();
        let mut seen = BTreeSet::new();
        for entries in branch_targets.chain(similar_pairs(code)) {
            if let Some(fork) = Self::with_entries(code, entries)
                && seen.insert(fork)
            {
                forks.push(fork);
            }
        }
        forks
    }

    /// Returns `None` if one of the two sides cannot be fused.
    fn with_entries(code: &Code, entries: [Label; 2]) -> Option<Self> {
        let fork = Self { entries, branch: None };
        if !fork.can_fuse_side(code, 0) || !fork.can_fuse_side(code, 1) {
            return None;
        }
        match fork.only_door(code) {
            Some(door) if code.blocks[door].is_conditional => {
                Some(Self { entries: targets(code, door), branch: Some(door) })
            }
            _ => Some(fork),
        }
    }

    fn can_fuse_side(self, code: &Code, side: usize) -> bool {
        let entry = self.entries[side];
        let other_entry = self.entries[1 - side];
        let blocks = code.under(entry);
        code.blocks[entry].pad.is_none()
            && blocks.len() <= MAX_SIDE_BLOCKS
            && !code.dominates(other_entry, entry)
            && blocks.iter().all(|&label| !code.blocks[label].is_rigid)
            && self.doors(code, side).all(|door| !code.dominates(other_entry, door))
            && self.approach(code, side).all(|label| can_bypass(code, label))
    }

    /// Returns the blocks from which a side is entered.
    pub fn doors(self, code: &Code, side: usize) -> impl Iterator<Item = Label> {
        let entry = self.entries[side];
        code.predecessors[entry].iter().copied().filter(move |&from| !code.dominates(entry, from))
    }

    /// Returns the branch or the `switch` that both sides belong to, if they have no other door.
    pub fn only_door(self, code: &Code) -> Option<Label> {
        let mut doors = self.doors(code, 0).chain(self.doors(code, 1));
        let first = doors.next()?;
        doors.all(|door| door == first).then_some(first)
    }

    /// Returns the blocks that dominate this side but not the other. Fusion makes paths around them.
    pub fn approach(self, code: &Code, side: usize) -> impl Iterator<Item = Label> {
        let dominator = |&label: &Label| code.blocks[label].dominator;
        successors(dominator(&self.entries[side]), dominator)
            .take_while(move |&label| !code.dominates(label, self.entries[1 - side]))
    }

    /// Whether `value` is computed inside `side`.
    pub fn holds(self, code: &Code, side: usize, value: Id) -> bool {
        code.values[value].block.is_some_and(|block| code.dominates(self.entries[side], block))
    }

    /// Returns a key by which the fork can be recognised after a change elsewhere in the function.
    pub fn signature(self, code: &Code) -> ([u64; 2], bool) {
        (self.entries.map(|entry| code.digest(entry)), self.branch.is_some())
    }
}

fn targets(code: &Code, branch: Label) -> [Label; 2] {
    let successors = &code.blocks[branch].successors;
    [successors[0], successors[1]]
}

fn can_bypass(code: &Code, label: Label) -> bool {
    let block = &code.blocks[label];
    // The result of a call that may unwind does not exist on all of its block's edges.
    let has_partial_result = block.unwinds && code.values[block.end].uses > 0;
    !block.is_rigid && !has_partial_result
}

/// Lists pairs of similar blocks of which neither dominates the other, and the pairs at which their likeness starts.
fn similar_pairs(code: &Code) -> Vec<[Label; 2]> {
    let sized = code.preorder.iter().map(|&label| (label, code.bytes(label)));
    let large: Vec<_> = sized.filter(|&(_, bytes)| bytes >= LEAST_OVERLAP).collect();
    let mut pairs = Vec::new();
    for (position, &(left, left_bytes)) in large.iter().enumerate() {
        let later = large[position..].iter().skip_while(|&&(label, _)| code.dominates(left, label));
        let mut ranked = Vec::new();
        for &(right, right_bytes) in later.take(WINDOW) {
            let overlap = code.overlap([left, right]);
            if overlap >= LEAST_OVERLAP {
                ranked.push((distance([left_bytes, right_bytes], overlap), right));
            }
        }
        ranked.sort_by_key(|&(distance, _)| distance);
        for &(_, right) in ranked.iter().take(TWINS_OF_A_BLOCK) {
            let upwards = successors(Some([left, right]), |&pair| similar_dominators(code, pair));
            pairs.extend(upwards.take(1 + DOMINATORS_OF_A_PAIR));
        }
    }
    pairs
}

/// Returns the immediate dominators of two blocks, if they end alike and neither dominates the other.
fn similar_dominators(code: &Code, blocks: [Label; 2]) -> Option<[Label; 2]> {
    let [left, right] = code.paired_dominators(blocks)?;
    let are_apart = !code.dominates(left, right) && !code.dominates(right, left);
    (are_apart && code.end_alike([left, right])).then_some([left, right])
}
