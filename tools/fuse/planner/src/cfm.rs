//! CFM-CS: melds regions of the same shape, whole loops included.
//!
//! Each side is cut into a sequence of regions with one entry and one exit, along its post-dominators. Two regions can
//! be melded if their graphs are the same, block for block. A lone block can also be melded with the block of a region
//! that is most like it. The two sequences are aligned for the most bytes in common.

use crate::code::{Code, Label};
use crate::fork::Fork;
use crate::plan::successors;
use crate::planner::Group;
use std::collections::{BTreeMap, BTreeSet};

/// Twice the common bytes must be this many tenths of both regions' bytes.
const LEAST_SIMILARITY: i32 = 4;
const LEAST_OVERLAP: i32 = 8;

struct Region {
    entry: Label,
    blocks: BTreeSet<Label>,
}

pub fn groups(code: &Code, fork: Fork) -> Vec<Group> {
    let Some(join) = fork.only_door(code).map(|door| code.blocks[door].post_dominator) else { return Vec::new() };
    let [left, right] = fork.entries.map(|entry| regions(code, entry, join));
    // For the first `j` regions of the right side and those of the left so far: the most bytes, and how.
    let mut row = vec![(0, Vec::<Group>::new()); right.len() + 1];
    for a in &left {
        let above = row.clone();
        for (j, b) in right.iter().enumerate() {
            if row[j].0 > row[j + 1].0 {
                row[j + 1] = row[j].clone();
            }
            if let Some((overlap, group)) = meld(code, [a, b]).filter(|one| above[j].0 + one.0 > row[j + 1].0) {
                row[j + 1] = (above[j].0 + overlap, [&above[j].1[..], &[group]].concat());
            }
        }
    }
    row.pop().filter(|best| best.0 >= LEAST_OVERLAP).unwrap_or_default().1
}

/// As far as the side can be cut so. The function's end counts as an exit.
fn regions(code: &Code, side: Label, join: Option<Label>) -> Vec<Region> {
    let (mut all, mut earlier) = (Vec::new(), BTreeSet::new());
    let (mut entry, mut exit) = (side, code.blocks[side].post_dominator);
    loop {
        let (mut blocks, mut stack) = (BTreeSet::from([entry]), vec![entry]);
        while let Some(label) = stack.pop() {
            if !code.dominates(entry, label) {
                return all;
            }
            stack.extend(
                code.blocks[label].successors.iter().filter(|&&next| Some(next) != exit && blocks.insert(next)),
            );
        }
        // A way back in from further on, as in a loop, moves the exit on.
        let is_known = |from: &Label| blocks.contains(from) || earlier.contains(from) || !code.dominates(side, *from);
        let is_closed = blocks.iter().all(|&label| code.predecessors[label].iter().all(is_known));
        let next = exit.filter(|&next| exit != join && code.dominates(side, next));
        if is_closed {
            earlier.extend(blocks.iter().copied());
            all.push(Region { entry, blocks });
        }
        let Some(next) = next else { return all };
        (entry, exit) = (if is_closed { next } else { entry }, code.blocks[next].post_dominator);
    }
}

/// The common bytes of two regions that are similar enough, and their block pairs.
fn meld(code: &Code, regions: [&Region; 2]) -> Option<(i32, Group)> {
    let group = match regions.map(|region| region.blocks.len()) {
        [1, count] | [count, 1] if count > 1 => {
            let [left, right] = regions.map(|region| &region.blocks);
            let pairs = left.iter().flat_map(|&a| right.iter().map(move |&b| [a, b]));
            vec![pairs.filter(|&pair| code.can_pair(pair)).max_by_key(|&pair| code.overlap(pair))?]
        }
        [a, b] if a == b => same_shape(code, regions)?,
        _ => return None,
    };
    let overlap: i32 = group.iter().map(|&pair| code.overlap(pair)).sum();
    let bytes: i32 = group.iter().flatten().map(|&label| code.bytes(label)).sum();
    // A pair with nothing in it still leads both sides on together.
    (20 * overlap >= LEAST_SIMILARITY * bytes).then_some((overlap + 1, group))
}

fn same_shape(code: &Code, regions: [&Region; 2]) -> Option<Group> {
    let (mut image, mut stack) = (BTreeMap::new(), vec![regions.map(|region| region.entry)]);
    while let Some(pair @ [a, b]) = stack.pop() {
        match [0, 1].map(|side| regions[side].blocks.contains(&pair[side])) {
            [false, false] => continue,
            [true, true] => {}
            _ => return None,
        }
        match [image.insert(a, b), image.insert(b, a)] {
            [None, None] if code.blocks[a].successors.len() == code.blocks[b].successors.len() => {
                stack.extend(successors(code, pair));
            }
            known if known == [Some(b), Some(a)] => {}
            _ => return None,
        }
    }
    let pairs = regions[0].blocks.iter().filter_map(|label| Some([*label, *image.get(label)?]));
    Some(pairs.filter(|&pair| code.can_pair(pair)).collect())
}
