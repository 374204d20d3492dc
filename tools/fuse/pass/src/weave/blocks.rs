//! Writes the instructions of fused code.

use super::weaver::{Weaver, only};
use crate::describe::{marked_object, operand_positions};
use crate::{likeness, shim};
use cere_fuse::code::{Freedom, Id, Label};
use cere_fuse::plan::{Ending, Match, Pair, Step};
use cere_llvm::{Block, Value};

impl Weaver<'_> {
    /// Makes `instruction`, which is the value `id` or a copy of it, take its operands from their variables.
    fn read_operands(&self, id: Id, instruction: Value) {
        let positions = operand_positions(self.description.values[id]);
        for (position, operand) in positions.into_iter().zip(&self.description.code.values[id].operands) {
            if self.variables.contains_key(&operand.value) {
                instruction.set_operand(position, self.read(operand.value));
            }
        }
    }

    /// An unpaired block stays, and uses the variables.
    pub fn keep_block(&mut self, side: usize, label: Label) {
        let values = &self.description.values;
        let block = &self.description.code.blocks[label];
        self.place = self.description.blocks[label];
        self.builder.move_before(values[block.body.first().copied().unwrap_or(block.end)]);
        for id in block.phis.iter().map(|phi| phi.value).chain(block.pad) {
            self.assign(id, values[id]);
        }
        for &id in block.body.iter().chain([&block.end]) {
            self.builder.move_before(values[id]);
            self.read_operands(id, values[id]);
            if let Some(next) = values[id].next_instruction() {
                self.builder.move_before(next);
                self.assign(id, values[id]);
            }
        }
        self.leave(values[block.end], only(side, label));
    }

    /// Writes the code that stands for two paired blocks.
    pub fn write_pair(&mut self, pair: &Pair) {
        let description = self.description;
        let doors = self.doors[&pair.blocks[0]];
        let chosen_on_entry = self.chosen.clone();
        self.place = description.blocks[pair.blocks[0]];
        self.builder.move_to_end(doors.shared);
        if let [Some(left), Some(right)] = pair.blocks.map(|label| description.code.blocks[label].pad) {
            let pad = self.merge(Match { values: [left, right], swapped: false });
            self.assign(left, pad);
        }
        // If the pair starts apart, its first two arms exist already.
        let mut first_arms = doors.apart;
        if let Some(arms) = first_arms {
            self.builder.branch(self.read_selector(), arms);
        }

        for step in &pair.steps {
            match step {
                Step::Shared(matched) => {
                    let merged = self.merge(*matched);
                    self.assign(matched.values[0], merged);
                }
                &Step::Harmless(id) if description.code.values[id].freedom == Freedom::Droppable => {
                    self.unmarked_objects.extend(marked_object(description.values[id]));
                }
                &Step::Harmless(id) => {
                    let copy = self.copy(id);
                    self.assign(id, copy);
                }
                Step::Apart { own, choices } => {
                    let arms = first_arms.take().unwrap_or_else(|| self.branch_on_selector());
                    self.write_apart(arms, own, choices);
                }
            }
        }
        self.write_ending(pair, first_arms);

        for (side, label) in pair.blocks.into_iter().enumerate() {
            shim::hide_variables(description.blocks[label], doors.apart.map_or(doors.shared, |arms| arms[side]));
        }
        self.chosen = chosen_on_entry;
    }

    /// Each side runs its own instructions in its arm, and makes the choices there. Then the two join again.
    fn write_apart(&mut self, arms: [Block; 2], own: &[Vec<Id>; 2], choices: &[[Id; 2]]) {
        let join = self.add_block();
        let choices: Vec<_> = choices.iter().map(|&ids| (ids, self.add_variable(ids[0]))).collect();
        for (side, arm) in arms.into_iter().enumerate() {
            self.builder.move_to_end(arm);
            self.write_own(own, side);
            for &(ids, variable) in &choices {
                self.builder.store(self.read(ids[side]), variable);
            }
            self.builder.jump(join);
        }
        self.chosen.extend(choices);
        self.builder.move_to_end(join);
    }

    fn write_ending(&mut self, pair: &Pair, unused_arms: Option<[Block; 2]>) {
        match &pair.ending {
            Ending::Shared(matched) => {
                let terminator = self.merge(*matched);
                self.leave(terminator, pair.blocks.map(Some));
            }
            Ending::Apart(own) => {
                let arms = unused_arms.unwrap_or_else(|| self.branch_on_selector());
                for (side, arm) in arms.into_iter().enumerate() {
                    self.builder.move_to_end(arm);
                    self.write_own(own, side);
                    let terminator = self.copy(self.description.code.blocks[pair.blocks[side]].end);
                    self.leave(terminator, only(side, pair.blocks[side]));
                }
            }
        }
    }

    fn write_own(&mut self, own: &[Vec<Id>; 2], side: usize) {
        self.kill(own[1 - side].iter().copied().filter(|&id| !self.has_partner(id)));
        for &id in &own[side] {
            let copy = self.copy(id);
            self.assign(id, copy);
        }
    }

    fn copy(&mut self, id: Id) -> Value {
        let copy = self.builder.copy(self.description.values[id], |copy| self.read_operands(id, copy));
        self.copies.push((id, copy));
        copy
    }

    /// Writes one instruction for two, with a choice for each operand in which they differ.
    fn merge(&mut self, matched: Match) -> Value {
        let [left, right] = matched.values.map(|id| self.description.values[id]);
        let operands: Vec<_> =
            matched.operands(&self.description.code).map(|both| both.map(|operand| operand.value)).collect();
        for &ids in &operands {
            self.settle(ids);
        }
        let merged = self.builder.copy(left, |copy| {
            for (position, ids) in operand_positions(left).into_iter().zip(operands) {
                copy.set_operand(position, self.choose(ids));
            }
        });
        likeness::weaken(merged, right);
        self.copies.extend(matched.values.map(|id| (id, merged)));
        merged
    }
}
