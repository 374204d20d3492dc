//! Takes the groups of block pairs that a technique proposes, and makes the plan that keeps those which pay.

use crate::assemble::plan_for_pairs;
use crate::code::Code;
use crate::estimate::HOPELESS_SAVING;
use crate::fork::Fork;
use crate::plan::{Group, Plan};
use crate::technique::Technique;
use crate::{melding, multiple_exits};

/// We try to leave out at most this many groups, because each try costs a whole plan.
const MAX_OMISSIONS: usize = 16;

/// Plans one fork with one of [`Technique::parts`]. Returns `None` if the technique finds nothing to pair.
pub fn plan(code: &Code, fork: Fork, technique: Technique) -> Option<Plan> {
    let mut groups = match technique {
        Technique::Cfm => melding::groups(code, fork),
        _ => multiple_exits::groups(code, fork),
    };
    let lacks_selector = fork.branch.is_none() && !groups.iter().any(|group| sets_flag(fork, group));
    if groups.is_empty() || lacks_selector {
        return None;
    }
    let mut best = plan_for_pairs(code, fork, &groups.concat());
    leave_out_groups(code, &mut groups, &mut best);
    // Unlike a melded region, a group of this technique still makes sense without some of its pairs.
    if technique == Technique::Seme && best.saving > HOPELESS_SAVING && groups.iter().any(|group| group.len() > 1) {
        let mut single_pairs = groups.concat().into_iter().map(|pair| vec![pair]).collect();
        leave_out_groups(code, &mut single_pairs, &mut best);
    }
    best.pairs.sort_by_key(|pair| pair.blocks);
    Some(best)
}

/// A fork without a branch sets its flag where its entries become one, so it needs the group that pairs them.
fn sets_flag(fork: Fork, group: &Group) -> bool {
    fork.branch.is_none() && group.contains(&fork.entries)
}

/// Removes each group without which the plan saves at least as much, and updates `best` to match.
fn leave_out_groups(code: &Code, groups: &mut Vec<Group>, best: &mut Plan) {
    // The least alike are the likeliest to cost more than they save, so they go last and are tried first.
    groups.sort_by_cached_key(|group| -code.total_overlap(group));
    for index in (0..groups.len()).rev().take(MAX_OMISSIONS) {
        if groups.len() == 1 || sets_flag(best.fork, &groups[index]) {
            continue;
        }
        let mut others = groups.clone();
        others.remove(index);
        let without = plan_for_pairs(code, best.fork, &others.concat());
        if without.saving >= best.saving {
            *best = without;
            *groups = others;
        }
    }
}
