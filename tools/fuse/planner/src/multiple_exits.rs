//! Single-entry, multiple-exit fusion, the technique `seme`: pairs the blocks of two sides that have any shape.
//!
//! The blocks that are most alike are paired first, as *seeds*. Each seed then grows along the edges that both of its
//! blocks have, forwards and backwards, because shared code that leads to shared code needs no guard.

use crate::assemble::plan_for_pairs;
use crate::code::{Code, Label, distance};
use crate::estimate::HOPELESS_SAVING;
use crate::fork::Fork;
use crate::plan::Group;
use std::collections::{BTreeSet, VecDeque};

/// A seed, or a group, that has fewer bytes in common is not proposed.
const LEAST_OVERLAP: i32 = 8;
/// At most this many seeds are grown, because each costs a plan or two.
const MAX_SEEDS: usize = 12;

/// Proposes a group of block pairs for each seed that may pay.
pub fn groups(code: &Code, fork: Fork) -> Vec<Group> {
    let may_pay = |pairs: &[[Label; 2]]| plan_for_pairs(code, fork, pairs).saving > HOPELESS_SAVING;
    let mut groups = Vec::new();
    let mut taken = BTreeSet::new();
    let mut grown_seeds = 0;
    for seed in seeds(code, fork) {
        if grown_seeds == MAX_SEEDS {
            break;
        }
        let mut group = grow(code, fork, seed, taken.clone());
        if group.is_empty() {
            continue;
        }
        grown_seeds += 1;
        if code.total_overlap(&group) < LEAST_OVERLAP {
            continue;
        }
        if !may_pay(&group) {
            // The seed may still pay alone.
            group.truncate(1);
            if !may_pay(&group) {
                continue;
            }
        }
        taken.extend(group.concat());
        groups.push(group);
    }
    groups
}

/// Lists the pairs to grow from: first the entries, and then the others, from the most alike.
fn seeds(code: &Code, fork: Fork) -> Vec<[Label; 2]> {
    let mut seeds = Vec::new();
    if code.overlap(fork.entries) > 0 {
        seeds.push(fork.entries);
    }
    // Without a branch, each similar pair further in is a fork of its own.
    if fork.branch.is_none() {
        return seeds;
    }
    let [left_blocks, right_blocks] = fork.entries.map(|entry| {
        let sized = code.under(entry).iter().map(|&label| (label, code.bytes(label)));
        sized.filter(|&(_, bytes)| bytes >= LEAST_OVERLAP).collect::<Vec<_>>()
    });
    let mut ranked = Vec::new();
    for (left, left_bytes) in left_blocks {
        let candidates = right_blocks.iter().filter_map(|&(right, right_bytes)| {
            let overlap = code.overlap([left, right]);
            (overlap >= LEAST_OVERLAP).then_some((distance([left_bytes, right_bytes], overlap), [left, right]))
        });
        ranked.extend(candidates.min());
    }
    ranked.sort_unstable();
    seeds.extend(ranked.into_iter().map(|(_, pair)| pair));
    seeds
}

/// Returns the seed and the similar pairs around it, or nothing if the seed itself cannot be paired.
fn grow(code: &Code, fork: Fork, seed: [Label; 2], mut taken: BTreeSet<Label>) -> Group {
    let mut group = Vec::new();
    let mut queue = VecDeque::from([seed]);
    while let Some(pair) = queue.pop_front() {
        let is_free = |side: usize| code.dominates(fork.entries[side], pair[side]) && !taken.contains(&pair[side]);
        if !is_free(0) || !is_free(1) || !code.can_pair(pair) {
            continue;
        }
        if pair != seed && !are_similar(code, pair) {
            continue;
        }
        taken.extend(pair);
        group.push(pair);
        if code.end_alike(pair) {
            queue.extend(code.paired_successors(pair));
        }
        if let Some(dominators) = code.paired_dominators(pair)
            && code.end_alike(dominators)
            && code.paired_successors(dominators).contains(&pair)
        {
            queue.push_back(dominators);
        }
    }
    group
}

/// Whether at least a third of the smaller block is also in the other.
fn are_similar(code: &Code, [left, right]: [Label; 2]) -> bool {
    3 * code.overlap([left, right]) >= code.bytes(left).min(code.bytes(right))
}
