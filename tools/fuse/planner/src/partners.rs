//! Finds the values of the two sides that share a variable in the fused code.
//!
//! Instructions that are emitted once are partners. So are any other two values that shared code would otherwise have
//! to choose between, as long as each is computed by its own side and has no partner yet.

use crate::code::{Code, Id};
use crate::plan::{Plan, Step};
use std::collections::BTreeSet;

/// Fills in [`Plan::partners`], once the pairs are aligned.
pub fn find(plan: &mut Plan, code: &Code) {
    let mut emitted_once: Vec<_> = plan.matches().map(|matched| matched.values).collect();
    for pair in &plan.pairs {
        if let [Some(left), Some(right)] = pair.blocks.map(|label| code.blocks[label].pad) {
            emitted_once.push([left, right]);
        }
    }
    for values in emitted_once {
        make_partners(plan, values);
    }

    let run_by_both = harmless_instructions(plan);
    let mut wanted: Vec<_> = plan.matches().flat_map(|matched| matched.operand_values(code)).collect();
    // Two phis that become partners want their inputs to be partners too, so this goes on until nothing is added.
    loop {
        wanted.extend(plan.moved_values(code, plan.shared_edges(code)));
        let known = plan.partners.len();
        for [left, right] in wanted.drain(..) {
            // An instruction that both sides run would overwrite its partner.
            let is_free = |side, id| {
                plan.fork.holds(code, side, id) && !plan.partners.contains_key(&id) && !run_by_both.contains(&id)
            };
            if is_free(0, left) && is_free(1, right) && code.values[left].held == code.values[right].held {
                make_partners(plan, [left, right]);
            }
        }
        if plan.partners.len() == known {
            return;
        }
    }
}

fn make_partners(plan: &mut Plan, [left, right]: [Id; 2]) {
    plan.partners.insert(left, right);
    plan.partners.insert(right, left);
}

fn harmless_instructions(plan: &Plan) -> BTreeSet<Id> {
    let mut harmless = BTreeSet::new();
    for step in plan.pairs.iter().flat_map(|pair| &pair.steps) {
        if let Step::Harmless(id) = *step {
            harmless.insert(id);
        }
    }
    harmless
}
