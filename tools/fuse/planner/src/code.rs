//! A function, as far as planning needs to know it: its values with their sizes, its blocks, and their dominators.

use std::cmp::Ordering;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

/// A position in [`Code::values`].
pub type Id = usize;
/// A position in [`Code::blocks`].
pub type Label = usize;

/// What may become of an instruction that only one side has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freedom {
    /// It must run only when its side does.
    #[default]
    Pinned,
    /// It has no effect and cannot fault, whatever its operands are, so the other side may run it too.
    Speculable,
    /// It only informs the optimiser, so it may be left out.
    Droppable,
}

#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub value: Id,
    /// The bytes that this operand adds to the instruction that uses it.
    pub bytes: i32,
}

/// An instruction, an argument or a constant.
#[derive(Clone, Debug, Default)]
pub struct Value {
    /// The block of an instruction. Arguments and constants have none.
    pub block: Option<Label>,
    /// A number for the value's type. Equal types have equal numbers.
    pub held: u32,
    /// Two instructions have the same class if one instruction can stand for both, given a choice of each operand.
    /// An instruction without a class is like no other.
    pub class: Option<u32>,
    pub operands: Vec<Operand>,
    /// Whether the first two operands may change places.
    pub commutes: bool,
    pub freedom: Freedom,
    /// How often the value is an operand. [`Code::new`] fills this in.
    pub uses: u32,
    /// Whether a phi or another block uses the value. [`Code::new`] fills this in.
    pub is_far: bool,
    /// The size of the instruction without its operands.
    pub bytes: i32,
    /// The bytes that an operand in a register adds to the instruction.
    pub register_operand_bytes: i32,
    /// The bytes that it takes to put the value in a register, where its users would otherwise absorb it.
    pub load_bytes: i32,
}

#[derive(Clone, Debug)]
pub struct Phi {
    pub value: Id,
    /// Each predecessor, with the value that it brings.
    pub incoming: Vec<(Label, Id)>,
}

impl Phi {
    /// Returns the value that the predecessor `block` brings.
    pub fn from(&self, block: Label) -> Id {
        let incoming = self.incoming.iter().find(|(from, _)| *from == block);
        let &(_, value) = incoming.expect("a phi has a value for each predecessor");
        value
    }
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub phis: Vec<Phi>,
    /// The landing pad that the block starts with, if exceptions lead to it.
    pub pad: Option<Id>,
    pub body: Vec<Id>,
    /// The terminator.
    pub end: Id,
    pub successors: Vec<Label>,
    /// Whether `end` chooses between two successors by a truth value.
    pub is_conditional: bool,
    /// Whether `end` is a call that unwinds to the second successor.
    pub unwinds: bool,
    /// Whether the block holds something that forbids any change to the paths through it.
    pub is_rigid: bool,
    /// The immediate dominator.
    pub dominator: Option<Label>,
    /// The immediate post-dominator.
    pub post_dominator: Option<Label>,
}

impl Block {
    pub fn instructions(&self) -> impl Iterator<Item = Id> {
        let phis = self.phis.iter().map(|phi| phi.value);
        phis.chain(self.pad).chain(self.body.iter().copied()).chain([self.end])
    }
}

/// An instruction in a block's fingerprint, which says what the block holds but not in which order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct SizedClass {
    class: u32,
    /// The size of the instruction with its operands.
    bytes: i32,
}

pub struct Code {
    pub values: Vec<Value>,
    /// The first block is the entry.
    pub blocks: Vec<Block>,
    /// The predecessors of each block, without repeats.
    pub predecessors: Vec<Vec<Label>>,
    /// The reachable blocks in preorder of the dominator tree, so that each is followed by all that it dominates.
    pub(crate) preorder: Vec<Label>,
    /// For each block, the part of `preorder` that holds it and the blocks that it dominates.
    subtrees: Vec<Range<usize>>,
    /// For each block, its instructions in the order of their classes.
    fingerprints: Vec<Vec<SizedClass>>,
}

impl Code {
    pub fn new(mut values: Vec<Value>, blocks: Vec<Block>) -> Self {
        count_uses(&mut values, &blocks);
        let predecessors = predecessors(&blocks);
        let preorder = dominator_preorder(&blocks);
        let subtrees = subtrees(&blocks, &preorder);
        let fingerprints = blocks.iter().map(|block| fingerprint(block, &values)).collect();
        Self { values, blocks, predecessors, preorder, subtrees, fingerprints }
    }

    /// Returns `label` and all the blocks that it dominates.
    pub fn under(&self, label: Label) -> &[Label] {
        &self.preorder[self.subtrees[label].clone()]
    }

    pub fn dominates(&self, upper: Label, lower: Label) -> bool {
        let is_reachable = !self.subtrees[lower].is_empty();
        is_reachable && self.subtrees[upper].contains(&self.subtrees[lower].start)
    }

    /// Returns the successors of two blocks, paired by their positions in the terminators.
    pub(crate) fn paired_successors(&self, blocks: [Label; 2]) -> Vec<[Label; 2]> {
        let [left, right] = blocks.map(|label| &self.blocks[label].successors);
        left.iter().zip(right).map(|(&left, &right)| [left, right]).collect()
    }

    /// Returns the immediate dominators of two blocks, if both have one.
    pub(crate) fn paired_dominators(&self, [left, right]: [Label; 2]) -> Option<[Label; 2]> {
        Some([self.blocks[left].dominator?, self.blocks[right].dominator?])
    }

    pub(crate) fn terminators(&self, blocks: [Label; 2]) -> [Id; 2] {
        blocks.map(|label| self.blocks[label].end)
    }

    /// Returns the size of those instructions of a block that could be shared with another.
    pub(crate) fn bytes(&self, label: Label) -> i32 {
        self.fingerprints[label].iter().map(|instruction| instruction.bytes).sum()
    }

    /// Returns what it takes to have both values in registers.
    pub(crate) fn load_bytes(&self, [left, right]: [Id; 2]) -> i32 {
        self.values[left].load_bytes + self.values[right].load_bytes
    }

    /// Returns the bytes that two blocks have in common, in whatever order and with whatever operands.
    pub(crate) fn overlap(&self, blocks: [Label; 2]) -> i32 {
        let [mut left, mut right] = blocks.map(|label| self.fingerprints[label].as_slice());
        let mut common = 0;
        while let ([first_left, left_rest @ ..], [first_right, right_rest @ ..]) = (left, right) {
            match first_left.class.cmp(&first_right.class) {
                Ordering::Less => left = left_rest,
                Ordering::Greater => right = right_rest,
                Ordering::Equal => {
                    common += first_left.bytes.min(first_right.bytes);
                    left = left_rest;
                    right = right_rest;
                }
            }
        }
        common
    }

    /// Sums the [`overlap`](Self::overlap) of several pairs of blocks.
    pub(crate) fn total_overlap(&self, pairs: &[[Label; 2]]) -> i32 {
        pairs.iter().map(|&pair| self.overlap(pair)).sum()
    }

    /// Whether one instruction can stand for these two.
    pub(crate) fn alike(&self, [left, right]: [Id; 2]) -> bool {
        self.values[left].class.is_some() && self.values[left].class == self.values[right].class
    }

    /// Whether one terminator can stand for those of these two blocks.
    pub(crate) fn end_alike(&self, blocks: [Label; 2]) -> bool {
        self.alike(self.terminators(blocks))
    }

    /// Whether two blocks can start as one. A landing pad can be paired only with a like pad, and with no phis.
    pub(crate) fn can_pair(&self, blocks: [Label; 2]) -> bool {
        let [left, right] = blocks.map(|label| &self.blocks[label]);
        match (left.pad, right.pad) {
            (None, None) => true,
            (Some(left_pad), Some(right_pad)) => {
                self.alike([left_pad, right_pad]) && left.phis.is_empty() && right.phis.is_empty()
            }
            _ => false,
        }
    }

    /// Returns a hash that stays the same while the instructions under `label` do.
    pub(crate) fn digest(&self, label: Label) -> u64 {
        let mut hasher = DefaultHasher::new();
        for &block in self.under(label) {
            self.fingerprints[block].hash(&mut hasher);
        }
        hasher.finish()
    }
}

/// Ranks a pair of blocks by their sizes and their overlap. The lower the result, the better the pair: bytes in
/// common count for it, and bytes that only one block has count against it.
pub(crate) fn distance([left_bytes, right_bytes]: [i32; 2], overlap: i32) -> i32 {
    left_bytes + right_bytes - 4 * overlap
}

/// Fills in [`Value::uses`] and [`Value::is_far`].
fn count_uses(values: &mut [Value], blocks: &[Block]) {
    for (label, block) in blocks.iter().enumerate() {
        for (position, user) in block.instructions().enumerate() {
            let is_phi = position < block.phis.len();
            for index in 0..values[user].operands.len() {
                let id = values[user].operands[index].value;
                values[id].uses += 1;
                if is_phi || values[id].block != Some(label) {
                    values[id].is_far = true;
                }
            }
        }
    }
}

fn predecessors(blocks: &[Block]) -> Vec<Vec<Label>> {
    let mut predecessors = vec![Vec::new(); blocks.len()];
    for (label, block) in blocks.iter().enumerate() {
        for &next in &block.successors {
            if predecessors[next].last() != Some(&label) {
                predecessors[next].push(label);
            }
        }
    }
    predecessors
}

fn dominator_preorder(blocks: &[Block]) -> Vec<Label> {
    let mut children = vec![Vec::new(); blocks.len()];
    for (label, block) in blocks.iter().enumerate() {
        if let Some(parent) = block.dominator {
            children[parent].push(label);
        }
    }
    let mut preorder = Vec::new();
    let mut stack = vec![0];
    while let Some(label) = stack.pop() {
        preorder.push(label);
        stack.extend(children[label].iter().rev());
    }
    preorder
}

/// A block that cannot be reached gets an empty range.
fn subtrees(blocks: &[Block], preorder: &[Label]) -> Vec<Range<usize>> {
    let mut subtrees = vec![0..0; blocks.len()];
    for (position, &label) in preorder.iter().enumerate() {
        subtrees[label] = position..position + 1;
    }
    for &label in preorder.iter().rev() {
        if let Some(parent) = blocks[label].dominator {
            subtrees[parent].end = subtrees[parent].end.max(subtrees[label].end);
        }
    }
    subtrees
}

fn fingerprint(block: &Block, values: &[Value]) -> Vec<SizedClass> {
    let mut fingerprint = Vec::new();
    for id in block.instructions() {
        let instruction = &values[id];
        if let Some(class) = instruction.class
            && instruction.freedom != Freedom::Droppable
        {
            let operand_bytes: i32 = instruction.operands.iter().map(|operand| operand.bytes).sum();
            fingerprint.push(SizedClass { class, bytes: instruction.bytes + operand_bytes });
        }
    }
    fingerprint.sort_unstable();
    fingerprint
}
