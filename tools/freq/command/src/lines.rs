//! Derives the counts of source lines from those of blocks.
//!
//! A line's count is the highest among the blocks that hold one of its instructions, so a `for` line counts its tests.
//! Inlining makes several copies of a device function's lines, and the counts of the copies are added.

use crate::report::{Block, File, weighted_sum};
use cere_freq::{Error, runs_no_more_than};
use cere_freq_kernel::{Kernel, Place};
use std::collections::{BTreeMap, BTreeSet};

/// Returns an entry for each of the kernel's files, in their order.
pub fn count_lines(kernel: &Kernel, counted: &[Block]) -> Result<Vec<File>, Error> {
    let mut blocks_by_line_and_copy = BTreeMap::<Place, BTreeMap<usize, Vec<&Block>>>::new();
    for (block, counted) in kernel.blocks.iter().zip(counted) {
        for line in &block.lines {
            blocks_by_line_and_copy.entry(line.place).or_default().entry(line.copy).or_default().push(counted);
        }
    }

    let mut files = Vec::new();
    for path in &kernel.files {
        files.push(File { path: path.clone(), file: Some(path.display().to_string()), ..File::default() });
    }
    for (place, copies) in blocks_by_line_and_copy {
        let copies: Vec<_> = copies.values().map(|blocks| candidates_for_highest(kernel, blocks)).collect();
        let file = &mut files[place.file];
        let count = weighted_sum(copies.iter().map(|blocks| (highest_count(blocks), 1)))?;
        file.lines.insert(place.line, count);
        if let Some(formulas) = copies.iter().map(|blocks| highest_formula(blocks)).collect::<Option<Vec<_>>>() {
            file.line_formulas.insert(place.line, formulas.join(" + "));
        }
    }
    Ok(files)
}

/// Leaves out each unknown block that cannot run more often than a known one. The arms of `a[i] > 0 ? x : y` have no
/// count, but their line still has that of the test.
fn candidates_for_highest<'a>(kernel: &Kernel, blocks: &[&'a Block]) -> Vec<&'a Block> {
    let is_bounded =
        |block: &Block| blocks.iter().any(|other| other.is_known() && runs_no_more_than(kernel, block.id, other.id));
    blocks.iter().copied().filter(|block| block.is_known() || !is_bounded(block)).collect()
}

fn highest_count(blocks: &[&Block]) -> Option<u128> {
    let mut highest = 0;
    for block in blocks {
        highest = highest.max(block.count?);
    }
    Some(highest)
}

fn highest_formula(blocks: &[&Block]) -> Option<String> {
    let distinct = blocks.iter().map(|block| block.formula.clone()).collect::<Option<BTreeSet<_>>>()?;
    distinct.into_iter().reduce(|one, other| format!("max({one}, {other})"))
}
