//! SEME fusion: pairs the blocks of two sides of any shapes, with any number of exits.
//!
//! The blocks with the closest fingerprints are paired first. Each such pair grows along the edges that both blocks
//! have, forwards and backwards, since shared code that leads to shared code needs no guard.

use crate::arch::KEPT_FLAG;
use crate::code::{Code, Label};
use crate::fork::Fork;
use crate::plan::{Plan, successors};
use crate::planner::Group;
use std::collections::BTreeSet;

const LEAST_OVERLAP: i32 = 8;
const MAX_SEEDS: usize = 12;

pub fn groups(code: &Code, fork: Fork) -> Vec<Group> {
    let mut seeds = Vec::new();
    // Without a branch, each similar pair further in is a fork of its own.
    if fork.branch.is_some() {
        let [left, right] = fork.entries.map(|entry| {
            let sized = code.under(entry).iter().map(|&label| (label, code.bytes(label)));
            sized.filter(|one| one.1 >= LEAST_OVERLAP).collect::<Vec<_>>()
        });
        for (a, a_bytes) in left {
            let distance = |&(b, b_bytes): &(Label, i32)| {
                let overlap = code.overlap([a, b]);
                (overlap >= LEAST_OVERLAP).then_some((a_bytes + b_bytes - 4 * overlap, [a, b]))
            };
            seeds.extend(right.iter().filter_map(distance).min());
        }
        seeds.sort_unstable();
    }

    let (mut groups, mut taken, mut tries) = (Vec::new(), BTreeSet::new(), 0);
    let first = Some(fork.entries).filter(|&entries| code.overlap(entries) > 0);
    for seed in first.into_iter().chain(seeds.into_iter().map(|one| one.1)) {
        let group = if tries < MAX_SEEDS { grow(code, fork, seed, taken.clone()) } else { break };
        tries += usize::from(!group.is_empty());
        let overlap: i32 = group.iter().map(|&pair| code.overlap(pair)).sum();
        let may_pay = |group: &[_]| Plan::new(code, fork, group).saving > -2 * KEPT_FLAG;
        if let Some(group) = [&group[..], &group[..group.len().min(1)]]
            .into_iter()
            .find(|group| overlap >= LEAST_OVERLAP && may_pay(group))
        {
            taken.extend(group.concat());
            groups.push(group.to_vec());
        }
    }
    groups
}

fn grow(code: &Code, fork: Fork, seed: [Label; 2], mut taken: BTreeSet<Label>) -> Group {
    let (mut group, mut queue) = (Vec::new(), std::collections::VecDeque::from([seed]));
    let ends_alike = |pair: [Label; 2]| code.alike(pair.map(|label| code.blocks[label].end));
    while let Some(pair) = queue.pop_front() {
        let is_open = |side: usize| code.dominates(fork.entries[side], pair[side]) && !taken.contains(&pair[side]);
        let is_similar = || 3 * code.overlap(pair) >= code.bytes(pair[0]).min(code.bytes(pair[1]));
        if !(is_open(0) && is_open(1) && code.can_pair(pair) && (pair == seed || is_similar())) {
            continue;
        }
        taken.extend(pair);
        group.push(pair);
        queue.extend(if ends_alike(pair) { successors(code, pair) } else { Vec::new() });
        if let [Some(a), Some(b)] = pair.map(|label| code.blocks[label].dominator) {
            queue.extend((ends_alike([a, b]) && successors(code, [a, b]).contains(&pair)).then_some([a, b]));
        }
    }
    group
}
