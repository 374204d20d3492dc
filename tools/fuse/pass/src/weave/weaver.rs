//! The state of one fusion under way, and the variables that carry the sides' values.

use crate::describe::Description;
use cere_fuse::code::{Id, Label};
use cere_fuse::plan::Plan;
use cere_llvm::{Block, Builder, Function, Value};
use std::collections::BTreeMap;

/// The ways into a pair's new code.
#[derive(Clone, Copy)]
pub struct Doors {
    /// Both sides together come in here, and so do exceptions.
    pub shared: Block,
    /// Where each side's own code starts, if the pair starts so.
    pub apart: Option<[Block; 2]>,
    /// An edge that only one side takes comes in here.
    pub own: [Block; 2],
}

/// The block that each side leaves or enters, if it takes this edge.
pub type Ends = [Option<Label>; 2];

pub fn only(side: usize, label: Label) -> Ends {
    [0, 1].map(|each| (each == side).then_some(label))
}

pub struct Weaver<'a> {
    pub description: &'a Description,
    pub plan: &'a Plan,
    pub builder: Builder,
    /// This one adds variables at the function's start.
    entry_builder: Builder,
    /// The fork's condition, or the variable of a flag if the fork has no branch of its own.
    pub selector: Value,
    /// The variable of each value that has one.
    pub variables: BTreeMap<Id, Value>,
    /// The variables of the choices between two values that have been made on every path to here.
    pub chosen: BTreeMap<[Id; 2], Value>,
    pub doors: BTreeMap<Label, Doors>,
    /// New blocks go before this one.
    pub place: Block,
    pub new_blocks: Vec<Block>,
    pub new_variables: Vec<Value>,
    /// Each original instruction that was written anew, with what stands for it.
    pub copies: Vec<(Id, Value)>,
    /// These objects have lost a lifetime marker, and so must lose all.
    pub unmarked_objects: Vec<Value>,
}

impl<'a> Weaver<'a> {
    pub fn new(function: Function, description: &'a Description, plan: &'a Plan) -> Self {
        let first = function.instructions().next().expect("a function has instructions");
        let builder = Builder::before(first);
        let entry_builder = Builder::before(first);
        let flag = entry_builder.alloca(function.module().bool_type());
        // The first instruction may be the branch, which may go.
        entry_builder.move_before(flag);
        let condition = plan.fork.branch.map(|label| description.blocks[label].terminator().operand(0));
        Self {
            description,
            plan,
            builder,
            entry_builder,
            selector: condition.unwrap_or(flag),
            variables: BTreeMap::new(),
            chosen: BTreeMap::new(),
            doors: BTreeMap::new(),
            place: description.blocks[plan.fork.entries[0]],
            new_blocks: Vec::new(),
            new_variables: vec![flag],
            copies: Vec::new(),
            unmarked_objects: Vec::new(),
        }
    }

    /// Adds a variable of the type of that value.
    pub fn add_variable(&mut self, like: Id) -> Value {
        let variable = self.entry_builder.alloca(self.description.values[like].type_of());
        self.new_variables.push(variable);
        variable
    }

    pub fn add_block(&mut self) -> Block {
        let block = self.place.insert_block_before();
        self.new_blocks.push(block);
        block
    }

    pub fn give_variables(&mut self) {
        let code = &self.description.code;
        let plan = self.plan;
        for &label in plan.fork.entries.into_iter().flat_map(|entry| code.under(entry)) {
            let is_paired = plan.twins.contains_key(&label);
            for id in code.blocks[label].instructions() {
                if code.values[id].is_far || (is_paired && code.values[id].uses > 0) {
                    let of_partner = plan.partners.get(&id).and_then(|partner| self.variables.get(partner)).copied();
                    let variable = of_partner.unwrap_or_else(|| self.add_variable(id));
                    self.variables.insert(id, variable);
                }
            }
        }
        // Both partners are written and read through one variable, even if one is not used.
        let shared: Vec<_> =
            plan.partners.iter().filter_map(|(&id, partner)| Some((id, *self.variables.get(partner)?))).collect();
        self.variables.extend(shared);
    }

    pub fn read(&self, id: Id) -> Value {
        let value = self.description.values[id];
        match self.variables.get(&id) {
            Some(&variable) => self.builder.load(value.type_of(), variable),
            None => value,
        }
    }

    pub fn assign(&self, id: Id, value: Value) {
        if let Some(&variable) = self.variables.get(&id) {
            self.builder.store(value, variable);
        }
    }

    /// Says that values are dead, so that they hold no register on this path.
    pub fn kill(&self, ids: impl Iterator<Item = Id>) {
        for id in ids {
            self.assign(id, Value::poison(self.description.values[id].type_of()));
        }
    }

    pub fn kill_all(&self) {
        self.kill(self.variables.keys().copied());
    }

    pub fn has_partner(&self, id: Id) -> bool {
        self.plan.partners.contains_key(&id)
    }

    pub fn read_selector(&self) -> Value {
        match self.plan.fork.branch {
            Some(_) => self.selector,
            None => self.builder.load(self.builder.module().bool_type(), self.selector),
        }
    }

    /// The running side's value of the two. A `select` passes on no poison from the value that it does not take.
    pub fn choose(&self, ids: [Id; 2]) -> Value {
        if self.plan.is_one(ids) {
            self.read(ids[0])
        } else if let Some(&variable) = self.chosen.get(&ids) {
            self.builder.load(self.description.values[ids[0]].type_of(), variable)
        } else {
            self.builder.select(self.read_selector(), ids.map(|id| self.read(id)))
        }
    }

    /// Makes a choice here, for all the code that this place dominates.
    pub fn settle(&mut self, ids: [Id; 2]) {
        if !self.plan.is_one(ids) && !self.chosen.contains_key(&ids) {
            let variable = self.add_variable(ids[0]);
            self.builder.store(self.choose(ids), variable);
            self.chosen.insert(ids, variable);
        }
    }

    /// Ends the current block in a branch on the selector, and returns each side's new block.
    pub fn branch_on_selector(&mut self) -> [Block; 2] {
        let arms = [self.add_block(), self.add_block()];
        self.builder.branch(self.read_selector(), arms);
        arms
    }
}
