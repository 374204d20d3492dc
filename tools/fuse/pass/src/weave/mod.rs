//! Carries a plan out.
//!
//! Each value of the sides that is needed beyond its own unpaired block first gets a variable on the stack, so blocks
//! can be rewired with no regard for dominance. Paired blocks are written anew, and the others stay. A *selector* says
//! which side is running. With it true, the result runs the first side's instructions in their order, and beyond them only
//! harmless ones; with it false, the second side's. Promoting the variables then gives SSA form again.

mod blocks;
mod edges;
mod weaver;

use crate::describe::{Description, marked_object};
use crate::shim;
use cere_fuse::plan::Plan;
use cere_llvm::{Function, Value};
use weaver::Weaver;

/// `description` must be that of `function`, and may not be used afterwards.
pub fn apply(function: Function, description: &Description, plan: &Plan) {
    let mut weaver = Weaver::new(function, description, plan);
    weaver.give_variables();
    for pair in &plan.pairs {
        weaver.open_doors(pair);
    }
    let gates = weaver.enter();
    for side in 0..2 {
        for &label in description.code.under(plan.fork.entries[side]) {
            if !plan.twins.contains_key(&label) {
                weaver.keep_block(side, label);
            }
        }
    }
    for pair in &plan.pairs {
        weaver.write_pair(pair);
    }

    // Only debug records and the old blocks still use the originals.
    for &(id, copy) in &weaver.copies {
        description.values[id].replace_uses_by(copy);
    }
    let old_blocks: Vec<_> = plan.twins.keys().map(|&label| description.blocks[label]).collect();
    shim::delete_blocks(&old_blocks);
    for &object in &weaver.unmarked_objects {
        remove_lifetime_markers(object);
    }
    for (side, gate) in gates.into_iter().flatten().enumerate() {
        let to_other_side = plan.fork.approach(&description.code, 1 - side);
        let bypassed: Vec<_> = to_other_side.map(|label| description.blocks[label]).collect();
        shim::repair_bypassed(&bypassed, gate);
    }
    Value::promote_to_registers(&weaver.new_variables);
    shim::tidy(function, &weaver.new_blocks);
}

fn remove_lifetime_markers(object: Value) {
    let markers: Vec<_> = object.users().filter(|&user| marked_object(user).is_some()).collect();
    for marker in markers {
        marker.erase();
    }
}
