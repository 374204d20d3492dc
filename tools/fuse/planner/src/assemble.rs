//! Makes the plan for a fork, given which of its blocks are to be paired.

use crate::align::{Aligner, ScoredMatch, Start};
use crate::arch::{GUARD, JUMP};
use crate::code::{Code, Label};
use crate::fork::Fork;
use crate::plan::{Pair, Plan};
use crate::{estimate, partners};
use std::collections::{BTreeMap, BTreeSet};

pub fn plan_for_pairs(code: &Code, fork: Fork, paired: &[[Label; 2]]) -> Plan {
    let twins = paired.iter().flat_map(|&[left, right]| [(left, right), (right, left)]).collect();
    let mut plan = Plan { fork, pairs: Vec::new(), twins, partners: BTreeMap::new(), choices: Vec::new(), saving: 0 };
    plan.pairs = align_pairs(&plan, code, paired);
    partners::find(&mut plan, code);
    estimate::place_choices_and_sum(&mut plan, code);
    plan
}

fn align_pairs(plan: &Plan, code: &Code, paired: &[[Label; 2]]) -> Vec<Pair> {
    let aligner = Aligner { code, fork: plan.fork };
    let terminators: Vec<_> = paired.iter().map(|&blocks| match_terminators(plan, aligner, blocks)).collect();

    // A pair's best alignment depends on how it is entered. We expect every terminator that gains to be shared.
    let mut entered_together = BTreeSet::new();
    for (&blocks, terminators) in paired.iter().zip(&terminators) {
        if terminators.is_some_and(|terminators| terminators.score > 0) {
            entered_together.extend(code.paired_successors(blocks));
        }
    }

    let mut pairs = Vec::new();
    for (&blocks, terminators) in paired.iter().zip(terminators) {
        let start = if entered_together.contains(&blocks) || code.blocks[blocks[0]].pad.is_some() {
            Start::Shared
        } else if plan.are_branch_targets(blocks) {
            Start::Either
        } else {
            Start::Apart
        };
        let (steps, ending) = aligner.align(blocks, start, terminators);
        pairs.push(Pair { blocks, steps, ending });
    }
    pairs
}

/// Matches the terminators of two blocks. The score includes what their edges cost and save.
fn match_terminators(plan: &Plan, aligner: Aligner, blocks: [Label; 2]) -> Option<ScoredMatch> {
    let code = aligner.code;
    let ScoredMatch { matched, mut score } = aligner.try_match(code.terminators(blocks))?;
    let targets = code.paired_successors(blocks);
    // Nothing can stand between a call and its landing pad, so the sides cannot part on that edge.
    if code.blocks[blocks[0]].unwinds && !plan.joins(targets[1]) {
        return None;
    }
    let parting: BTreeSet<_> = targets.iter().filter(|&&to| !plan.joins(to)).collect();
    // A shared jump to a guard is no better than a guard with two jumps.
    if targets.len() == 1 && !parting.is_empty() {
        return None;
    }
    score -= parting.len() as i32 * GUARD;
    // A pair that follows would otherwise have to be entered twice.
    if targets.iter().any(|&to| to[0] != to[1] && plan.joins(to)) {
        score += JUMP;
    }
    Some(ScoredMatch { matched, score })
}
