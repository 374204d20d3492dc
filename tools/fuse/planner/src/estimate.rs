//! Decides where each of a plan's choices is made, and estimates the bytes that the plan saves.
//!
//! The saving is the size of the instructions that are emitted once, less what the fused code spends on choices,
//! guards, jumps and the selector. It only ranks plans: the plugin compiles a plan before it believes it.

use crate::arch::{GUARD, JOIN, JUMP, KEPT_CONDITION, KEPT_FLAG, PAIR_SLACK, SELECT, TEST_SLACK};
use crate::code::{Code, Id};
use crate::plan::{Edge, Ending, Match, Pair, Plan, Step};
use std::collections::{BTreeMap, BTreeSet};

/// Pairs that save no more than this are unlikely to pay, even among others that share the cost of the selector.
pub const HOPELESS_SAVING: i32 = -2 * KEPT_FLAG;

/// A choice that shared code uses.
#[derive(Clone, Copy)]
struct Need {
    /// The position of the step that uses it. The ending comes after the last step.
    position: usize,
    values: [Id; 2],
}

/// The sums from which the saving follows.
struct Account {
    /// The bytes that are saved so far.
    saving: i32,
    /// How often the fused code tests the selector.
    tests: i32,
}

/// Fills in [`Plan::choices`], the choices of each [`Step::Apart`], and [`Plan::saving`].
pub fn place_choices_and_sum(plan: &mut Plan, code: &Code) {
    let needs: Vec<_> = plan.pairs.iter().map(|pair| needs_of(plan, code, pair)).collect();
    plan.choices = choices_on_entry(plan, code, &needs);
    let mut account = Account { saving: saving_on_entry(plan, code) - cost_of_partners(plan, code), tests: 0 };

    for (pair, needs) in plan.pairs.iter_mut().zip(needs) {
        let mut made: BTreeSet<_> = plan.choices.iter().copied().collect();
        for need in needs {
            if made.insert(need.values) {
                place_choice(pair, code, need, &mut account);
            }
        }
    }

    let mut edges = plan.shared_edges(code);
    edges.extend(plan.shared_entry());
    for pair in &plan.pairs {
        let is_entered_together = edges.iter().any(|edge| edge.to == pair.blocks);
        add_pair(plan, code, pair, is_entered_together, &mut account);
    }

    if account.tests > 0 {
        account.saving -= if plan.fork.branch.is_some() { KEPT_CONDITION } else { KEPT_FLAG };
    }
    plan.saving = account.saving - account.tests * TEST_SLACK - plan.pairs.len() as i32 * PAIR_SLACK;
}

/// Lists the choices that a pair's shared code uses, in the order of their users.
fn needs_of(plan: &Plan, code: &Code, pair: &Pair) -> Vec<Need> {
    let mut needs = Vec::new();
    let matches = pair.steps.iter().map(Step::as_match).chain([pair.ending.as_match()]);
    for (position, matched) in matches.enumerate() {
        if let Some(matched) = matched {
            needs.extend(matched.operand_values(code).map(|values| Need { position, values }));
        }
    }
    for values in plan.moved_values(code, pair.shared_edges(code)) {
        needs.push(Need { position: pair.steps.len(), values });
    }
    needs.retain(|need| !plan.is_one(need.values));
    needs
}

/// Picks the choices that are made once, on the way in. `needs` has an entry for each pair.
fn choices_on_entry(plan: &Plan, code: &Code, needs: &[Vec<Need>]) -> Vec<[Id; 2]> {
    let mut using_pairs = BTreeMap::<[Id; 2], BTreeSet<usize>>::new();
    for (pair_index, needs) in needs.iter().enumerate() {
        for &Need { values, .. } in needs {
            let are_from_before_the_fork = (0..2).all(|side| !plan.fork.holds(code, side, values[side]));
            if are_from_before_the_fork {
                using_pairs.entry(values).or_default().insert(pair_index);
            }
        }
    }
    // Two variables that become one free a register. A constant would take a register for longer than it must, which
    // pays only if several pairs use it.
    using_pairs.retain(|&values, pairs| pairs.len() > 1 || code.load_bytes(values) == 0);
    using_pairs.into_keys().collect()
}

/// Returns what removing the fork's branch saves, less the cost of the choices on the way in.
fn saving_on_entry(plan: &Plan, code: &Code) -> i32 {
    let entry = plan.shared_entry();
    let (mut saving, choosing) = if entry.is_some() { (JUMP, SELECT - JOIN) } else { (0, JOIN) };
    let first_moves = plan.moved_values(code, entry).into_iter().filter(|&values| !plan.is_one(values));
    for values in plan.choices.iter().copied().chain(first_moves) {
        saving -= code.load_bytes(values) + choosing;
    }
    saving
}

/// Partners that are not emitted as one instruction must each be put in the register that they share.
fn cost_of_partners(plan: &Plan, code: &Code) -> i32 {
    let matched: BTreeSet<_> = plan.matches().map(|matched| matched.values).collect();
    let mut cost = 0;
    for (&left, &right) in &plan.partners {
        if plan.fork.holds(code, 0, left) && !matched.contains(&[left, right]) {
            cost += code.load_bytes([left, right]) + 1;
        }
    }
    cost
}

/// Puts a choice in the last stretch that the sides run apart, if both values exist by its end. Otherwise the choice
/// costs a test of the selector.
fn place_choice(pair: &mut Pair, code: &Code, Need { position, values }: Need, account: &mut Account) {
    let parts_or_defines = |step: &Step| match step {
        Step::Shared(matched) => matched.values.iter().any(|id| values.contains(id)),
        Step::Harmless(id) => values.contains(id),
        Step::Apart { .. } => true,
    };
    let is_defined_by_terminator = code.terminators(pair.blocks).iter().any(|id| values.contains(id));
    account.saving -= code.load_bytes(values);
    match pair.steps[..position].iter_mut().rfind(|step| parts_or_defines(step)) {
        Some(Step::Apart { choices, .. }) if !is_defined_by_terminator => {
            choices.push(values);
            account.saving -= JOIN;
        }
        _ => {
            account.saving -= SELECT;
            account.tests += 1;
        }
    }
}

/// Adds what a pair's matches save, and what its guards and jumps cost.
fn add_pair(plan: &Plan, code: &Code, pair: &Pair, is_entered_together: bool, account: &mut Account) {
    let edges = pair.shared_edges(code);
    account.saving += pair.matches().map(|matched| saving_of_match(plan, code, matched)).sum::<i32>();
    account.saving -= saving_of_tail_merging(plan, code, pair, &edges);
    if !is_entered_together && !plan.are_branch_targets(pair.blocks) {
        account.saving -= JUMP;
    }

    // The sides need a guard wherever they were together and now part.
    let mut guards = edges.iter().filter(|edge| !plan.joins(edge.to)).count() as i32;
    for (position, step) in pair.steps.iter().enumerate() {
        if let Step::Apart { own: [left, right], .. } = step
            && (position > 0 || is_entered_together)
        {
            guards += 1;
            if !left.is_empty() && !right.is_empty() {
                account.saving -= JUMP;
            }
        }
    }
    if matches!(pair.ending, Ending::Apart(_)) && (is_entered_together || !pair.steps.is_empty()) {
        guards += 1;
    }
    account.saving -= guards * GUARD;
    account.tests += guards;
}

fn saving_of_match(plan: &Plan, code: &Code, matched: Match) -> i32 {
    let user = &code.values[matched.values[0]];
    let mut saving = user.bytes;
    for [left, right] in matched.operands(code) {
        if plan.is_one([left.value, right.value]) {
            saving += left.bytes.min(right.bytes);
        } else {
            saving += left.bytes + right.bytes - user.register_operand_bytes;
        }
    }
    saving
}

/// The back end itself merges the like ends of blocks that go to one place, so fusion gets no credit for those bytes.
fn saving_of_tail_merging(plan: &Plan, code: &Code, pair: &Pair, edges: &[Edge]) -> i32 {
    let goes_to_one_place = edges.len() <= 1 && edges.iter().all(|edge| edge.to[0] == edge.to[1]);
    if matches!(pair.ending, Ending::Apart(_)) || !goes_to_one_place {
        return 0;
    }
    let mut saving = 0;
    for matched in pair.steps.iter().rev().map_while(Step::as_match) {
        if !matched.operand_values(code).all(|values| plan.is_one(values)) {
            return saving + code.values[matched.values[0]].bytes;
        }
        saving += saving_of_match(plan, code, matched);
    }
    saving
}
