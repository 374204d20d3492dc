//! Control-flow melding, the technique `cfm`: pairs regions of the same shape, whole loops included.
//!
//! Each side is cut along its post-dominators into a sequence of regions that have one entry and one exit. Two regions
//! can be melded if their graphs are the same, block for block. A lone block can also be melded with the block of a
//! region that is most like it. The two sequences are then aligned, in order, for the most bytes in common.

use crate::code::{Code, Label};
use crate::fork::Fork;
use crate::plan::Group;
use std::collections::{BTreeMap, BTreeSet};

/// Two regions are melded only if what they have in common makes up this many tenths of their bytes.
const LEAST_SIMILARITY: i32 = 4;
/// An alignment that has fewer bytes in common is not proposed.
const LEAST_OVERLAP: i32 = 8;

struct Region {
    entry: Label,
    blocks: BTreeSet<Label>,
}

/// Some melded regions, each of which is a group of block pairs.
#[derive(Clone, Default)]
struct Alignment {
    overlap: i32,
    groups: Vec<Group>,
}

/// Proposes a group of block pairs for each two regions that are to be melded.
pub fn groups(code: &Code, fork: Fork) -> Vec<Group> {
    let Some(door) = fork.only_door(code) else { return Vec::new() };
    let join = code.blocks[door].post_dominator;
    let [left_regions, right_regions] = fork.entries.map(|entry| regions(code, entry, join));

    // `row[j]` is the best alignment of the first `j` regions of the right side with the left side's regions so far.
    let mut row = vec![Alignment::default(); right_regions.len() + 1];
    for left in &left_regions {
        let previous_row = row.clone();
        for (j, right) in right_regions.iter().enumerate() {
            if row[j].overlap > row[j + 1].overlap {
                row[j + 1] = row[j].clone();
            }
            if let Some((overlap, group)) = meld(code, [left, right])
                && previous_row[j].overlap + overlap > row[j + 1].overlap
            {
                row[j + 1] = previous_row[j].clone();
                row[j + 1].overlap += overlap;
                row[j + 1].groups.push(group);
            }
        }
    }
    match row.pop() {
        Some(best) if best.overlap >= LEAST_OVERLAP => best.groups,
        _ => Vec::new(),
    }
}

/// Cuts a side into regions, up to `join` or as far as it can be cut. The function's end counts as an exit.
fn regions(code: &Code, side_entry: Label, join: Option<Label>) -> Vec<Region> {
    let mut regions = Vec::new();
    let mut earlier_blocks = BTreeSet::new();
    let mut entry = side_entry;
    let mut exit = code.blocks[side_entry].post_dominator;
    while let Some(blocks) = blocks_between(code, entry, exit) {
        // If a block further on leads back into these, as in a loop, the region must reach to a later exit.
        let comes_no_later =
            |from: &Label| blocks.contains(from) || earlier_blocks.contains(from) || !code.dominates(side_entry, *from);
        let is_closed = blocks.iter().all(|&label| code.predecessors[label].iter().all(comes_no_later));
        if is_closed {
            earlier_blocks.extend(blocks.iter().copied());
            regions.push(Region { entry, blocks });
        }
        let Some(next) = exit else { break };
        if exit == join || !code.dominates(side_entry, next) {
            break;
        }
        if is_closed {
            entry = next;
        }
        exit = code.blocks[next].post_dominator;
    }
    regions
}

/// Returns the blocks that `entry` reaches before `exit`, or `None` if there is another way into one of them.
fn blocks_between(code: &Code, entry: Label, exit: Option<Label>) -> Option<BTreeSet<Label>> {
    let mut blocks = BTreeSet::from([entry]);
    let mut stack = vec![entry];
    while let Some(label) = stack.pop() {
        if !code.dominates(entry, label) {
            return None;
        }
        for &next in &code.blocks[label].successors {
            if Some(next) != exit && blocks.insert(next) {
                stack.push(next);
            }
        }
    }
    Some(blocks)
}

/// Returns the bytes that two regions have in common, and their block pairs, if the regions are similar enough.
fn meld(code: &Code, regions: [&Region; 2]) -> Option<(i32, Group)> {
    let group = match regions.map(|region| region.blocks.len()) {
        [left, right] if left == right => pairs_of_same_shape(code, regions)?,
        [1, _] | [_, 1] => vec![most_similar_pair(code, regions)?],
        _ => return None,
    };
    let overlap = code.total_overlap(&group);
    let bytes: i32 = group.iter().flatten().map(|&label| code.bytes(label)).sum();
    // The common bytes are in both regions, so they count twice.
    if 10 * 2 * overlap < LEAST_SIMILARITY * bytes {
        return None;
    }
    // A pair with nothing in it is still worth something, since it leads both sides on together.
    Some((overlap + 1, group))
}

fn most_similar_pair(code: &Code, [left, right]: [&Region; 2]) -> Option<[Label; 2]> {
    let pairs = left.blocks.iter().flat_map(|&one| right.blocks.iter().map(move |&other| [one, other]));
    pairs.filter(|&pair| code.can_pair(pair)).max_by_key(|&pair| code.overlap(pair))
}

/// Walks two regions side by side, and pairs their blocks. Returns `None` if their graphs differ.
fn pairs_of_same_shape(code: &Code, regions: [&Region; 2]) -> Option<Group> {
    let mut twins = BTreeMap::new();
    let mut stack = vec![regions.map(|region| region.entry)];
    while let Some([left, right]) = stack.pop() {
        let is_inside = regions[0].blocks.contains(&left);
        if is_inside != regions[1].blocks.contains(&right) {
            return None;
        }
        if !is_inside {
            continue;
        }
        let earlier_twins = [twins.insert(left, right), twins.insert(right, left)];
        if earlier_twins == [Some(right), Some(left)] {
            continue;
        }
        if earlier_twins != [None, None] || code.blocks[left].successors.len() != code.blocks[right].successors.len() {
            return None;
        }
        stack.extend(code.paired_successors([left, right]));
    }
    let pairs = regions[0].blocks.iter().filter_map(|label| Some([*label, *twins.get(label)?]));
    Some(pairs.filter(|&pair| code.can_pair(pair)).collect())
}
