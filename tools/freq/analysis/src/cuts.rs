//! Finds the branches that depend on data, and the blocks and values that they make unknown.
//!
//! Such a branch is *cut*: it is replaced by a jump to the block where its paths meet again. The blocks in between are
//! its *region*. A value that the paths of a cut branch set differently is data too, which may make further branches
//! depend on data, so the search repeats until it finds no more.

use crate::nest::{self, Graph};
use cere_freq_kernel::{BlockId, Kernel, Source, ValueId};
use std::collections::{BTreeMap, BTreeSet};

/// Why a value is not known before the kernel runs. Of two causes, the lesser is the more direct.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// It is computed from this [`Source::Data`].
    Data(ValueId),
    /// It depends on which way this block's branch went.
    Branch(BlockId),
}

pub struct Cut {
    pub region: BTreeSet<BlockId>,
    /// The block at which the branch's paths meet again, or [`nest::EXIT`].
    pub meeting: BlockId,
}

pub struct Cuts {
    /// For each value, why it is not known. A static value has no cause.
    pub causes: Vec<Option<Cause>>,
    /// The cuts, by the block that ends in the branch.
    pub by_branch: BTreeMap<BlockId, Cut>,
}

impl Cuts {
    pub fn find(kernel: &Kernel) -> Self {
        let graph = nest::graph(|block| kernel.blocks[block].end.successors());
        let meetings = nest::meeting_points(&graph);
        let mut cuts = Self { causes: vec![None; kernel.values.len()], by_branch: BTreeMap::new() };
        loop {
            cuts.spread_causes(kernel, &graph);
            let is_uncut_branch_on_data = |&block: &BlockId| {
                !cuts.by_branch.contains_key(&block)
                    && kernel.blocks[block].end.is_branch()
                    && cuts.cause_of_branch(kernel, block).is_some()
            };
            let branches: Vec<_> = graph.nodes().filter(is_uncut_branch_on_data).collect();
            if branches.is_empty() {
                return cuts;
            }
            for branch in branches {
                let meeting = meetings[&branch];
                let region = region_between(&graph, branch, meeting);
                cuts.mark_phis(kernel, branch, &region);
                cuts.by_branch.insert(branch, Cut { region, meeting });
            }
        }
    }

    /// Says why the value that a block branches on is not known, if it is not.
    pub fn cause_of_branch(&self, kernel: &Kernel, block: BlockId) -> Option<Cause> {
        self.causes[kernel.blocks[block].end.on?]
    }

    /// Whether `branch` is cut, and has `block` in its region.
    pub fn skips(&self, branch: BlockId, block: BlockId) -> bool {
        self.by_branch.get(&branch).is_some_and(|cut| cut.region.contains(&block))
    }

    /// Gives each value the most direct cause among those of its operands.
    fn spread_causes(&mut self, kernel: &Kernel, graph: &Graph) {
        let mut has_changed = true;
        while has_changed {
            has_changed = false;
            for (id, value) in kernel.values.iter().enumerate() {
                let inherited = match &value.source {
                    Source::Data(_) => Some(Cause::Data(id)),
                    Source::Apply(_, operands) => operands.iter().filter_map(|&operand| self.causes[operand]).min(),
                    Source::Phi(inputs) => {
                        let reachable = inputs.iter().filter(|&&(from, _)| graph.contains_node(from));
                        reachable.filter_map(|&(_, input)| self.causes[input]).min()
                    }
                    _ => None,
                };
                if let Some(inherited) = inherited
                    && self.causes[id].is_none_or(|known| inherited < known)
                {
                    self.causes[id] = Some(inherited);
                    has_changed = true;
                }
            }
        }
    }

    /// Marks the phis whose values depend on the path that a thread takes through a branch's region.
    fn mark_phis(&mut self, kernel: &Kernel, branch: BlockId, region: &BTreeSet<BlockId>) {
        for (value, cause) in kernel.values.iter().zip(&mut self.causes) {
            let Source::Phi(inputs) = &value.source else { continue };
            let from_region = inputs.iter().filter(|(from, _)| *from == branch || region.contains(from));
            let brought: BTreeSet<_> = from_region.map(|&(_, input)| input).collect();
            let is_computed_inside = |&input: &ValueId| region.contains(&kernel.values[input].block);
            if region.contains(&value.block) || brought.len() > 1 || brought.iter().any(is_computed_inside) {
                cause.get_or_insert(Cause::Branch(branch));
            }
        }
    }
}

/// Returns the blocks that can run after `branch` and before `meeting`. In a loop, that includes `branch` itself.
fn region_between(graph: &Graph, branch: BlockId, meeting: BlockId) -> BTreeSet<BlockId> {
    let mut region = BTreeSet::new();
    let mut pending = vec![branch];
    while let Some(block) = pending.pop() {
        for next in graph.neighbors(block) {
            if next != meeting && region.insert(next) {
                pending.push(next);
            }
        }
    }
    region
}
