//! A plan: what to emit for one fork. The plugin carries it out.
//!
//! Fusion must produce one piece of code that behaves as the first side when the selector is true, and as the second
//! when it is false. A plan describes that code as a list of [`Pair`]s of blocks, which are called *twins*. Each pair
//! is written anew as a sequence of [`Step`]s, which both sides run together or each runs apart. The blocks that have
//! no twin stay as they are.
//!
//! Rewiring blocks would break SSA form, so while a plan is carried out every value of a side lives in a variable.
//! Only one side runs at a time, so a value of each side may share one variable. Two such values are *partners*.
//! Where shared code uses two values that are not partners, it needs a *choice* between them, which costs bytes. A
//! choice is made in one of three places: once on the way into the fused code, at the end of a stretch that the sides
//! run apart anyway, or else with a test of the selector just before its user.

use crate::code::{Code, Id, Label, Operand};
use crate::fork::Fork;
use std::collections::BTreeMap;

/// Pairs of blocks that are fused together or not at all.
pub(crate) type Group = Vec<[Label; 2]>;

/// Two like instructions, which are emitted as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    pub values: [Id; 2],
    /// Whether the second instruction's first two operands change places.
    pub swapped: bool,
}

impl Match {
    /// Returns each operand of the first instruction with the operand of the second that takes the same place.
    pub fn operands(self, code: &Code) -> impl Iterator<Item = [Operand; 2]> {
        let [left, right] = self.values.map(|id| &code.values[id].operands);
        (0..left.len()).map(move |index| {
            let right_index = if self.swapped && index < 2 { 1 - index } else { index };
            [left[index], right[right_index]]
        })
    }

    pub(crate) fn operand_values(self, code: &Code) -> impl Iterator<Item = [Id; 2]> {
        self.operands(code).map(|[left, right]| [left.value, right.value])
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Both sides run one instruction that stands for one of each.
    Shared(Match),
    /// An instruction of one side is run by both, or is dropped.
    Harmless(Id),
    /// Each side runs its own instructions, and then leaves its value of each choice where shared code finds it.
    Apart { own: [Vec<Id>; 2], choices: Vec<[Id; 2]> },
}

impl Step {
    pub(crate) fn as_match(&self) -> Option<Match> {
        match *self {
            Self::Shared(matched) => Some(matched),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Both sides run one terminator.
    Shared(Match),
    /// Each side runs these instructions, and then its own terminator.
    Apart([Vec<Id>; 2]),
}

impl Ending {
    pub(crate) fn as_match(&self) -> Option<Match> {
        match *self {
            Self::Shared(matched) => Some(matched),
            Self::Apart(_) => None,
        }
    }
}

/// An edge of each side, taken as one.
#[derive(Clone, Copy)]
pub struct Edge {
    pub from: [Label; 2],
    pub to: [Label; 2],
}

/// The code that takes the place of a block of each side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pair {
    pub blocks: [Label; 2],
    pub steps: Vec<Step>,
    pub ending: Ending,
}

impl Pair {
    /// Returns the instructions that are emitted once, the terminator included.
    pub fn matches(&self) -> impl Iterator<Item = Match> {
        self.steps.iter().filter_map(Step::as_match).chain(self.ending.as_match())
    }

    /// Whether the sides part before any shared code.
    pub fn starts_apart(&self) -> bool {
        match self.steps.first() {
            Some(step) => matches!(step, Step::Apart { .. }),
            None => matches!(self.ending, Ending::Apart(_)),
        }
    }

    /// Returns the distinct edges of the shared terminator. There are none if the pair ends apart.
    pub(crate) fn shared_edges(&self, code: &Code) -> Vec<Edge> {
        if matches!(self.ending, Ending::Apart(_)) {
            return Vec::new();
        }
        let mut targets = code.paired_successors(self.blocks);
        targets.sort_unstable();
        targets.dedup();
        targets.into_iter().map(|to| Edge { from: self.blocks, to }).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub fork: Fork,
    pub pairs: Vec<Pair>,
    /// The twin of each paired block, from either side.
    pub twins: BTreeMap<Label, Label>,
    /// The partner of each value that shares its variable, from either side.
    pub partners: BTreeMap<Id, Id>,
    /// The choices that are made once, on the way in. They are between values from before the fork.
    pub choices: Vec<[Id; 2]>,
    /// The estimated saving in bytes. It is negative if the code would grow.
    pub saving: i32,
}

impl Plan {
    /// Whether both sides go on in the same code when they jump to these blocks.
    pub fn joins(&self, [left, right]: [Label; 2]) -> bool {
        left == right || self.twins.get(&left) == Some(&right)
    }

    /// Whether two values are one in the fused code, so that no choice is needed between them.
    pub fn is_one(&self, [left, right]: [Id; 2]) -> bool {
        left == right || self.partners.get(&left) == Some(&right)
    }

    /// Returns the edge that takes the place of the fork's branch, if the branch is removed.
    pub fn shared_entry(&self) -> Option<Edge> {
        let branch = self.fork.branch?;
        let first = self.pairs.iter().find(|pair| pair.blocks == self.fork.entries && !pair.starts_apart())?;
        Some(Edge { from: [branch; 2], to: first.blocks })
    }

    /// Returns each phi that an edge sets, with each side's value for it. The edge must [join](Self::joins).
    pub fn moves(&self, code: &Code, Edge { from, to }: Edge) -> Vec<(Id, [Id; 2])> {
        let phis = to.map(|label| &code.blocks[label].phis);
        if to[0] == to[1] {
            return phis[0].iter().map(|phi| (phi.value, from.map(|from| phi.from(from)))).collect();
        }
        let mut moves = Vec::new();
        for side in 0..2 {
            let other_side = 1 - side;
            for phi in phis[side] {
                let partner = self.partners.get(&phi.value).copied();
                let partner_phi = phis[other_side].iter().find(|other| Some(other.value) == partner);
                if side == 1 && partner_phi.is_some() {
                    // The two phis share a variable, whose move was listed with the first side's.
                    continue;
                }
                let mut values = [phi.from(from[side]); 2];
                if let Some(partner_phi) = partner_phi {
                    values[other_side] = partner_phi.from(from[other_side]);
                } else if let Some(partner) = partner {
                    // A partner that is no phi of this block must keep what it holds.
                    values[other_side] = partner;
                }
                moves.push((phi.value, values));
            }
        }
        moves
    }

    /// Returns the two sides' values for each phi that is set by one of those `edges` that join.
    pub(crate) fn moved_values(&self, code: &Code, edges: impl IntoIterator<Item = Edge>) -> Vec<[Id; 2]> {
        let joining = edges.into_iter().filter(|edge| self.joins(edge.to));
        joining.flat_map(|edge| self.moves(code, edge)).map(|(_, values)| values).collect()
    }

    /// Returns the edges of all shared terminators.
    pub(crate) fn shared_edges(&self, code: &Code) -> Vec<Edge> {
        self.pairs.iter().flat_map(|pair| pair.shared_edges(code)).collect()
    }

    pub(crate) fn matches(&self) -> impl Iterator<Item = Match> {
        self.pairs.iter().flat_map(Pair::matches)
    }

    /// Whether the fork's conditional branch leads to these two blocks.
    pub(crate) fn are_branch_targets(&self, blocks: [Label; 2]) -> bool {
        blocks == self.fork.entries && self.fork.branch.is_some()
    }
}
