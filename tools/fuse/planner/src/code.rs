//! A function, as far as planning needs to know it.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A position in [`Code::values`].
pub type Id = usize;
/// A position in [`Code::blocks`].
pub type Label = usize;

/// What may become of an instruction that only one side has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Freedom {
    /// It runs only when its side does.
    #[default]
    Pinned,
    /// It has no effect and cannot fault, whatever its operands.
    Speculable,
    /// It only informs the optimiser.
    Droppable,
}

#[derive(Clone, Copy, Debug)]
pub struct Operand {
    pub value: Id,
    /// What it adds to its user.
    pub bytes: i32,
}

/// An instruction, an argument or a constant.
#[derive(Clone, Debug, Default)]
pub struct Value {
    /// For an instruction.
    pub block: Option<Label>,
    /// Equal for equal types.
    pub held: u32,
    /// Equal for instructions that one can stand for, given a choice of each operand. `None` is like no other.
    pub class: Option<u32>,
    pub operands: Vec<Operand>,
    pub commutes: bool,
    pub freedom: Freedom,
    /// These two are for [`Code::new`] to fill in.
    pub uses: u32,
    /// Whether a phi or another block uses it.
    pub is_far: bool,
    /// Without its operands.
    pub bytes: i32,
    /// What an operand in a register adds to it.
    pub register_operand_bytes: i32,
    /// What it takes to have it in a register, where its users would otherwise absorb it.
    pub load_bytes: i32,
}

#[derive(Clone, Debug)]
pub struct Phi {
    pub value: Id,
    pub incoming: Vec<(Label, Id)>,
}

#[derive(Clone, Debug, Default)]
pub struct Block {
    pub phis: Vec<Phi>,
    /// The landing pad that it starts with.
    pub pad: Option<Id>,
    pub body: Vec<Id>,
    pub end: Id,
    pub successors: Vec<Label>,
    /// Whether `end` chooses between two successors by a truth value.
    pub is_conditional: bool,
    /// Whether `end` is a call, which unwinds to the second successor.
    pub unwinds: bool,
    /// It holds something that forbids any change to the paths through it.
    pub is_rigid: bool,
    /// The immediate ones.
    pub dominator: Option<Label>,
    pub post_dominator: Option<Label>,
}

impl Block {
    pub fn instructions(&self) -> impl Iterator<Item = Id> {
        let phis = self.phis.iter().map(|phi| phi.value);
        phis.chain(self.pad).chain(self.body.iter().copied()).chain([self.end])
    }
}

impl Phi {
    pub fn from(&self, block: Label) -> Id {
        self.incoming.iter().find(|(from, _)| *from == block).expect("a phi has a value for each predecessor").1
    }
}

pub struct Code {
    pub values: Vec<Value>,
    /// The entry first.
    pub blocks: Vec<Block>,
    /// Each once.
    pub predecessors: Vec<Vec<Label>>,
    /// The reachable blocks, each followed by all that it dominates.
    pub(crate) order: Vec<Label>,
    /// Where in `order` each block and those that it dominates are.
    spans: Vec<std::ops::Range<usize>>,
    /// For each block: its instructions' classes and bytes, in the order of the classes.
    fingerprints: Vec<Vec<(u32, i32)>>,
}

impl Code {
    pub fn new(mut values: Vec<Value>, blocks: Vec<Block>) -> Self {
        for (label, block) in blocks.iter().enumerate() {
            for (position, user) in block.instructions().enumerate() {
                for index in 0..values[user].operands.len() {
                    let id = values[user].operands[index].value;
                    values[id].uses += 1;
                    values[id].is_far |= position < block.phis.len() || values[id].block != Some(label);
                }
            }
        }
        let (mut predecessors, mut children) = (vec![Vec::new(); blocks.len()], vec![Vec::new(); blocks.len()]);
        for (label, block) in blocks.iter().enumerate() {
            block.successors.iter().for_each(|&next| predecessors[next].push(label));
            block.dominator.into_iter().for_each(|parent| children[parent].push(label));
        }
        predecessors.iter_mut().for_each(Vec::dedup);
        let (mut order, mut spans, mut stack) = (Vec::new(), vec![0..0; blocks.len()], vec![0]);
        while let Some(label) = stack.pop() {
            spans[label] = order.len()..order.len() + 1;
            order.push(label);
            stack.extend(children[label].iter().rev());
        }
        for &label in order.iter().rev() {
            if let Some(parent) = blocks[label].dominator {
                spans[parent].end = spans[parent].end.max(spans[label].end);
            }
        }
        let fingerprint = |block: &Block| {
            let counted = block.instructions().map(|id| &values[id]).filter(|one| one.freedom != Freedom::Droppable);
            let bytes = |one: &Value| one.bytes + one.operands.iter().map(|operand| operand.bytes).sum::<i32>();
            let mut all: Vec<_> = counted.filter_map(|one| Some((one.class?, bytes(one)))).collect();
            all.sort_unstable();
            all
        };
        let fingerprints = blocks.iter().map(fingerprint).collect();
        Self { values, blocks, predecessors, order, spans, fingerprints }
    }

    /// `label`, and all the blocks that it dominates.
    pub fn under(&self, label: Label) -> &[Label] {
        &self.order[self.spans[label].clone()]
    }

    pub fn dominates(&self, upper: Label, lower: Label) -> bool {
        !self.spans[lower].is_empty() && self.spans[upper].contains(&self.spans[lower].start)
    }

    pub(crate) fn bytes(&self, label: Label) -> i32 {
        self.fingerprints[label].iter().map(|one| one.1).sum()
    }

    /// The bytes that two blocks have in common, in whatever order and with whatever operands.
    pub(crate) fn overlap(&self, [left, right]: [Label; 2]) -> i32 {
        let (mut left, mut right, mut sum) = (&self.fingerprints[left][..], &self.fingerprints[right][..], 0);
        while let ([a, left_rest @ ..], [b, right_rest @ ..]) = (left, right) {
            sum += if a.0 == b.0 { a.1.min(b.1) } else { 0 };
            (left, right) = (if a.0 <= b.0 { left_rest } else { left }, if b.0 <= a.0 { right_rest } else { right });
        }
        sum
    }

    pub(crate) fn alike(&self, [left, right]: [Id; 2]) -> bool {
        self.values[left].class.is_some() && self.values[left].class == self.values[right].class
    }

    /// Whether two blocks can start as one.
    pub(crate) fn can_pair(&self, pair: [Label; 2]) -> bool {
        match pair.map(|label| &self.blocks[label]) {
            [Block { pad: None, .. }, Block { pad: None, .. }] => true,
            [Block { pad: Some(a), phis: left, .. }, Block { pad: Some(b), phis: right, .. }] => {
                self.alike([*a, *b]) && left.is_empty() && right.is_empty()
            }
            _ => false,
        }
    }

    /// Stays the same while the instructions under `label` do.
    pub(crate) fn digest(&self, label: Label) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.under(label).iter().for_each(|&block| self.fingerprints[block].hash(&mut hasher));
        hasher.finish()
    }
}
