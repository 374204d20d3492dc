//! Compares two calls that have had a [new heap](super::new_heap), whatever addresses their blocks got.
//!
//! Two pointers at the same place are alike if they lead equally far into two blocks. Those blocks are then a *pair*, and are
//! compared in the same way. A block that no pointer leads to is no part of the result. One side may also go on using a captured
//! block that the other has freed and replaced.

use super::new_heap::{Blocks, UNWRITTEN};
use super::reference::Reference;
use crate::difference::{Block, Word};
use crate::space::Space;
use cere_process::{Addr, Span, SpanSet};
use std::collections::{BTreeMap, BTreeSet, VecDeque};

const UNWRITTEN_WORD: u64 = u64::from_ne_bytes([UNWRITTEN; 8]);

/// One of the two calls. The new blocks of both are still in memory.
struct Side<'a> {
    own: &'a Blocks,
    /// The captured blocks that this side has freed.
    freed: SpanSet,
    other: &'a Blocks,
}

impl<'a> Side<'a> {
    fn new(own: &'a Blocks, other: &'a Blocks) -> Self {
        Self { own, freed: own.freed.iter().copied().collect(), other }
    }

    fn block_around(&self, pointer: u64) -> Option<Block> {
        let address = Addr(pointer);
        self.own.around(address).or_else(|| {
            let after = self.other.freed.partition_point(|span| span.start <= address);
            let span = self.other.freed[..after].last().copied().filter(|span| address <= span.end)?;
            Some(Block { span, is_freed: self.freed.contains(span.start) })
        })
    }

    /// A pointer into the captured heap may have been left behind by a block that this side has freed.
    fn is_dangling(&self, pointer: u64) -> bool {
        self.freed.contains(Addr(pointer)) || self.own.around(Addr(pointer)).is_some_and(|block| block.is_freed)
    }
}

struct Pairing<'a> {
    space: &'a Space,
    reference: &'a Reference,
    open: SpanSet,
    expected: Side<'a>,
    found: Side<'a>,
    /// The start of each paired block of the reference, with that of the variant's.
    pairs: BTreeMap<Addr, Addr>,
    paired_found: BTreeSet<Addr>,
    uncompared: VecDeque<[Span; 2]>,
    differences: Vec<Word>,
}

impl Pairing<'_> {
    fn compare(&mut self, word: Word) {
        if word.expected != word.found && !self.are_like_pointers(word) {
            self.differences.push(word);
        }
    }

    fn are_like_pointers(&mut self, Word { expected, found, .. }: Word) -> bool {
        if self.expected.is_dangling(expected) {
            return true;
        }
        let Some((one, other)) = self.expected.block_around(expected).zip(self.found.block_around(found)) else {
            return false;
        };
        let [one_start, other_start] = [one.span.start, other.span.start];
        // A container may have reserved more room, and points to the end of that.
        let is_same_place =
            expected - one_start.0 == found - other_start.0 || [expected, found] == [one.span.end.0, other.span.end.0];
        if other.is_freed || !is_same_place {
            return false;
        }
        if !self.pairs.contains_key(&one_start) && self.paired_found.insert(other_start) {
            self.pairs.insert(one_start, other_start);
            self.uncompared.push_back([one.span, other.span]);
        }
        self.pairs.get(&one_start) == Some(&other_start)
    }

    /// What the application has not written may hold anything, and so may room that only the variant has.
    fn compare_blocks(&mut self, [one, other]: [Span; 2]) {
        let memory = self.space.memory();
        let [is_one_new, is_other_new] =
            [(&self.expected, one), (&self.found, other)].map(|(side, span)| side.own.around(span.start).is_some());
        let length = if is_one_new { one.len() } else { one.len().min(other.len()) };
        for offset in (0..length).step_by(8) {
            let [at, address] = [one.start + offset, other.start + offset];
            if (!is_one_new && !self.open.contains(at)) || (!is_other_new && !self.open.contains(address)) {
                continue;
            }
            let expected = if is_one_new { memory.word(at) } else { self.reference.word(self.space, at) };
            let found = if offset < other.len() { memory.word(address) } else { UNWRITTEN_WORD };
            let word = Word { address, expected, found };
            if expected != found && !self.are_like_pointers(word) {
                let word = word.without(|byte| byte.expected == UNWRITTEN || byte.address - other.start >= length);
                self.differences.extend(word);
            }
        }
    }
}

/// Takes the words of the captured memory that differ, and returns all that really do, in the new blocks too.
pub fn real_differences(
    space: &Space,
    reference: &Reference,
    [expected, found]: [&Blocks; 2],
    words: Vec<Word>,
) -> Vec<Word> {
    let mut pairing = Pairing {
        space,
        reference,
        open: space.writable_at_entry(),
        expected: Side::new(expected, found),
        found: Side::new(found, expected),
        pairs: BTreeMap::new(),
        paired_found: BTreeSet::new(),
        uncompared: VecDeque::new(),
        differences: Vec::new(),
    };
    let (in_freed, others): (Vec<_>, Vec<_>) = words
        .into_iter()
        .filter(|word| !pairing.expected.freed.contains(word.address))
        .partition(|word| pairing.found.freed.contains(word.address));
    others.into_iter().for_each(|word| pairing.compare(word));
    while let Some(pair) = pairing.uncompared.pop_front() {
        pairing.compare_blocks(pair);
    }

    // A block that only the variant has freed must have a successor.
    let replaced: SpanSet =
        found.freed.iter().copied().filter(|span| pairing.pairs.contains_key(&span.start)).collect();
    pairing.differences.extend(in_freed.into_iter().filter(|word| !replaced.contains(word.address)));
    pairing.differences
}
