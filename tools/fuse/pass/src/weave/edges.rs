//! Writes the edges into, within and out of fused code.

use super::weaver::{Doors, Ends, Weaver, only};
use crate::shim;
use cere_fuse::code::{Id, Label};
use cere_fuse::plan::{Edge, Pair};
use cere_llvm::{Block, Value};
use std::collections::BTreeMap;

impl Weaver<'_> {
    /// Adds the blocks that edges into a pair will lead to.
    pub fn open_doors(&mut self, pair: &Pair) {
        let code = &self.description.code;
        self.place = self.description.blocks[pair.blocks[0]];
        let own = [self.add_block(), self.add_block()];
        let shared = self.add_block();
        let is_pad = code.blocks[pair.blocks[0]].pad.is_some();
        let apart = (pair.starts_apart() && !is_pad).then(|| [self.add_block(), self.add_block()]);
        for side in 0..2 {
            self.builder.move_to_end(own[side]);
            let is_other_sides = |&id: &Id| self.plan.fork.holds(code, 1 - side, id) && !self.has_partner(id);
            self.kill(self.variables.keys().copied().filter(is_other_sides));
            // Only unwinding leads to a landing pad, so nothing will use this door.
            self.builder.jump(if is_pad { own[side] } else { apart.map_or(shared, |arms| arms[side]) });
        }
        self.doors.extend(pair.blocks.map(|label| (label, Doors { shared, apart, own })));
    }

    /// Leads into the fused code. If the sides come in apart, this returns the gate that every way into each side passes.
    pub fn enter(&mut self) -> Option<[Block; 2]> {
        let plan = self.plan;
        let Some(edge) = plan.shared_entry() else {
            self.chosen = plan.choices.iter().map(|&ids| (ids, self.add_variable(ids[0]))).collect();
            return Some([0, 1].map(|side| self.add_gate(side)));
        };
        let block = self.description.blocks[edge.from[0]];
        block.terminator().erase();
        self.builder.move_to_end(block);
        self.kill_all();
        for &ids in &plan.choices {
            self.settle(ids);
        }
        let target = self.take_edge(edge.from.map(Some), edge.to.map(Some));
        self.builder.jump(target);
        None
    }

    /// Leads every edge into a side through a new block, which sets the selector and makes the first choices.
    fn add_gate(&mut self, side: usize) -> Block {
        let description = self.description;
        let plan = self.plan;
        let entry = plan.fork.entries[side];
        self.place = description.blocks[entry];
        let gate = self.add_block();
        let mut onward = description.blocks[entry];
        for source in plan.fork.doors(&description.code, side) {
            let edge = self.add_block();
            for (index, &next) in description.code.blocks[source].successors.iter().enumerate() {
                if next == entry {
                    description.blocks[source].terminator().set_successor(index, edge);
                }
            }
            self.builder.move_to_end(edge);
            self.kill_all();
            // An unpaired entry has just one way in, and its phis name the gate.
            self.builder.move_to_end(if plan.twins.contains_key(&entry) { edge } else { gate });
            onward = self.take_edge(only(side, source), only(side, entry));
            self.builder.move_to_end(edge);
            self.builder.jump(gate);
        }
        self.builder.move_to_end(gate);
        if plan.fork.branch.is_none() {
            self.builder.store(self.builder.module().const_bool(side == 0), self.selector);
        }
        for (ids, &variable) in &self.chosen {
            self.builder.store(self.read(ids[side]), variable);
        }
        self.builder.jump(onward);
        gate
    }

    /// Sets the phis for an edge that starts in the current block, and returns where it leads. Sides that take it
    /// together must go on together.
    fn take_edge(&self, from: Ends, to: Ends) -> Block {
        let code = &self.description.code;
        let side = usize::from(to[0].is_none());
        let [source, target] = [from, to].map(|ends| ends[side].expect("some side takes the edge"));
        let moves = match shared_edge(from, to) {
            Some(edge) => self.plan.moves(code, edge),
            None => code.blocks[target].phis.iter().map(|phi| (phi.value, [phi.from(source); 2])).collect(),
        };
        // All phis read before any writes.
        let values: Vec<_> = moves.into_iter().map(|(phi, ids)| (phi, self.choose(ids))).collect();

        let Some(doors) = self.doors.get(&target) else {
            for (phi, value) in values {
                self.set_incoming(self.description.values[phi], value, source, from);
            }
            return self.description.blocks[target];
        };
        for (phi, value) in values {
            self.assign(phi, value);
        }
        let is_alone = to.contains(&None);
        if is_alone && code.blocks[target].pad.is_none() { doors.own[side] } else { doors.shared }
    }

    /// Gives a phi of a block that stays its value for the edge from the current block, which stands for `from`.
    fn set_incoming(&self, phi: Value, value: Value, source: Label, from: Ends) {
        let here = self.builder.block();
        if here == self.description.blocks[source] {
            for (block, position) in phi.incoming_blocks().zip(0..) {
                if block == here {
                    phi.set_operand(position, value);
                }
            }
        } else {
            for old in from.into_iter().flatten() {
                shim::forget_incoming(phi, self.description.blocks[old]);
            }
            phi.add_incoming(value, here);
        }
    }

    /// Leads each edge of `terminator`, which stands for the ends of `from`, to its place.
    pub fn leave(&mut self, terminator: Value, from: Ends) {
        let code = &self.description.code;
        let label = from[0].or(from[1]).expect("some side ends here");
        // Its claims about a loop, such as that the loop ends, may not hold for the fused code.
        terminator.remove_metadata("llvm.loop");
        let mut targets = BTreeMap::new();
        for index in 0..code.blocks[label].successors.len() {
            let to = from.map(|from| Some(code.blocks[from?].successors[index]));
            let target = *targets.entry(to).or_insert_with(|| self.lead_edge(terminator, label, index, from, to));
            terminator.set_successor(index, target);
        }
    }

    /// Returns the new target for the edge at `index` of the block `label`.
    fn lead_edge(&mut self, terminator: Value, label: Label, index: usize, from: Ends, to: Ends) -> Block {
        let block = &self.description.code.blocks[label];
        let has_result = block.unwinds && index == 0;
        let is_unwinding = block.unwinds && index == 1;
        let both_ends_stay = !self.doors.contains_key(&label) && !self.doors.contains_key(&block.successors[index]);
        if is_unwinding || (both_ends_stay && !has_result) {
            self.builder.move_before(terminator);
            return self.take_edge(from, to);
        }

        let new_block = self.add_block();
        self.builder.move_to_end(new_block);
        if has_result {
            self.assign(block.end, terminator);
        }
        match shared_edge(from, to) {
            Some(edge) if !self.plan.joins(edge.to) => {
                for (side, arm) in self.branch_on_selector().into_iter().enumerate() {
                    self.builder.move_to_end(arm);
                    self.builder.jump(self.take_edge(only(side, edge.from[side]), only(side, edge.to[side])));
                }
            }
            _ => self.builder.jump(self.take_edge(from, to)),
        }
        new_block
    }
}

/// The edge, if both sides take it.
fn shared_edge(from: Ends, to: Ends) -> Option<Edge> {
    Some(Edge { from: [from[0]?, from[1]?], to: [to[0]?, to[1]?] })
}
