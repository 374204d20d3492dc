//! Adds a variant's loads and stores up by the variables that they fall in. The variant tells us of each through a hook.
//!
//! The names are those that the memory has as the call starts. Blocks whose names differ only in their indices count together.

use cere_dumps_format::dump::Snapshot;
use cere_process::{Addr, Lock};
use cere_replay_protocol::{Holder, TRAFFIC_CLASSES, Traffic};
use cere_variables::Map;
use std::collections::BTreeMap;

/// The counts of what has no name come before those of the map's blocks.
const STACK: usize = 0;
const UNKNOWN: usize = 1;
const FIRST_BLOCK: usize = 2;

struct Tallies {
    snapshot: &'static Snapshot,
    map: Map<'static>,
    counts: BTreeMap<usize, Traffic>,
}

static TALLIES: Lock<Option<Tallies>> = Lock::new(None);

/// The hooks do nothing until this is called.
pub fn start(snapshot: &'static Snapshot, map: Map<'static>) {
    TALLIES.with(|tallies| *tallies = Some(Tallies { snapshot, map, counts: BTreeMap::new() }));
}

pub extern "C" fn load(_: Addr, address: Addr, bytes: u64, class: usize) {
    add(address, bytes, class, 0);
}

pub extern "C" fn store(_: Addr, address: Addr, bytes: u64, class: usize) {
    add(address, bytes, class, 1);
}

fn add(address: Addr, bytes: u64, class: usize, direction: usize) {
    TALLIES.with(|tallies| {
        let Some(tallies) = tallies.as_mut().filter(|_| bytes > 0) else { return };
        let traffic = tallies.counts.entry(tallies.position_of(address)).or_default();
        traffic.accesses[direction] += 1;
        traffic.bytes[direction] += bytes;
        traffic.by_class[class.min(TRAFFIC_CLASSES - 1)] += 1;
    });
}

impl Tallies {
    fn position_of(&self, address: Addr) -> usize {
        let found = self.map.block_at(address.0);
        if let Some(block) = found.filter(|&block| self.map.extent_of(block).1.is_some()) {
            return FIRST_BLOCK + block;
        }
        let Some(mapping) = self.snapshot.mapping_at(address) else { return UNKNOWN };
        // An array of unknown length does not go on into another mapping.
        match found.filter(|&block| mapping.span.contains(Addr(self.map.extent_of(block).0))) {
            Some(block) => FIRST_BLOCK + block,
            None if mapping.name == b"[stack]" => STACK,
            None => UNKNOWN,
        }
    }

    fn holder_at(&self, position: usize) -> Holder {
        let Some(block) = position.checked_sub(FIRST_BLOCK) else {
            return if position == STACK { Holder::Stack } else { Holder::Unknown };
        };
        let name = without_indices(&self.map.name_of_block(block));
        if self.map.extent_of(block).1.is_some() { Holder::Variable(name) } else { Holder::BehindPointer(name) }
    }
}

/// Turns `rows[7].cells(2,3)` into `rows[].cells(,)`.
fn without_indices(name: &str) -> String {
    let mut is_in_index = false;
    let is_kept = |&letter: &char| {
        is_in_index = matches!(letter, '[' | '(') || (is_in_index && !matches!(letter, ']' | ')'));
        !(is_in_index && (letter.is_ascii_digit() || letter == '-'))
    };
    name.chars().filter(is_kept).collect()
}

/// Returns the sums, and switches the hooks off.
pub fn finish() -> Vec<(Holder, Traffic)> {
    let Some(tallies) = TALLIES.with(Option::take) else { return Vec::new() };
    let mut sums = BTreeMap::<Holder, Traffic>::new();
    for (&position, traffic) in &tallies.counts {
        sums.entry(tallies.holder_at(position)).or_default().add(traffic);
    }
    sums.into_iter().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_indices_leave_a_name() {
        assert_eq!(super::without_indices("m2->rows[17].x3(-1,20).a1"), "m2->rows[].x3(,).a1");
    }
}
