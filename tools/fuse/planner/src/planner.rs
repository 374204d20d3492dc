//! From a technique's groups of block pairs to the plan that keeps those which pay.

use crate::arch::KEPT_FLAG;
use crate::code::{Code, Label};
use crate::fork::Fork;
use crate::plan::Plan;
use crate::{Technique, cfm, seme};

/// Block pairs that are fused together or not at all.
pub(crate) type Group = Vec<[Label; 2]>;

/// Each costs a whole plan.
const MAX_OMISSIONS: usize = 16;

/// `None` where the technique finds nothing to pair. `technique` is one of [`Technique::parts`].
pub fn plan(code: &Code, fork: Fork, technique: Technique) -> Option<Plan> {
    let mut groups = if technique == Technique::Cfm { cfm::groups(code, fork) } else { seme::groups(code, fork) };
    // A flag is set where the entries become one.
    let is_needed = |group: &Group| fork.branch.is_none() && group.contains(&fork.entries);
    if groups.is_empty() || fork.branch.is_none() && !groups.iter().any(is_needed) {
        return None;
    }
    let mut best = Plan::new(code, fork, &groups.concat());
    let mut leave_out = |groups: &mut Vec<Group>| {
        // The least alike are the likeliest to cost more than they save.
        groups.sort_by_cached_key(|group| -group.iter().map(|&pair| code.overlap(pair)).sum::<i32>());
        for index in (0..groups.len()).rev().take(MAX_OMISSIONS) {
            if groups.len() == 1 || is_needed(&groups[index]) {
                continue;
            }
            let fewer = Plan::new(code, fork, &[groups[..index].concat(), groups[index + 1..].concat()].concat());
            if fewer.saving >= best.saving {
                best = fewer;
                groups.remove(index);
            }
        }
        best.saving
    };
    if leave_out(&mut groups) > -2 * KEPT_FLAG && technique == Technique::Seme && groups.iter().any(|one| one.len() > 1)
    {
        leave_out(&mut groups.concat().into_iter().map(|pair| vec![pair]).collect());
    }
    best.pairs.sort_by_key(|pair| pair.blocks);
    Some(best)
}
