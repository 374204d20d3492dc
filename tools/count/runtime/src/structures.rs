//! Knows which data structure each block of memory belongs to, and counts their accesses, for `-bf-data-structs`.

use cere_count::abi::Label;
use cere_count::structures::{Life, Structure, Usage};
use cere_dumps_format::envelope::Record;
use std::collections::BTreeMap;

/// A position among the structures.
pub type StructureId = usize;

struct Entry {
    structure: Structure,
    usage: Usage,
    life: Life,
    live_bytes: u64,
}

#[derive(Clone, Copy)]
struct Block {
    end: usize,
    structure: StructureId,
}

pub struct Structures {
    entries: Vec<Entry>,
    /// Several labels may describe one structure, as those in the copies of an inline function do.
    ids: BTreeMap<Structure, StructureId>,
    ids_of_labels: BTreeMap<usize, StructureId>,
    /// The blocks by their starts. They do not overlap.
    blocks: BTreeMap<usize, Block>,
    clock: u64,
}

impl Structures {
    pub const fn new() -> Self {
        Self {
            entries: Vec::new(),
            ids: BTreeMap::new(),
            ids_of_labels: BTreeMap::new(),
            blocks: BTreeMap::new(),
            clock: 0,
        }
    }

    /// # Safety
    /// `label` must be one that the plugin made, in an object that is mapped.
    pub unsafe fn labelled(&mut self, label: *const Label) -> StructureId {
        if let Some(&known) = self.ids_of_labels.get(&label.addr()) {
            return known;
        }
        // SAFETY: the label says how many bytes follow it.
        let sealed = unsafe { std::slice::from_raw_parts(label.add(1).cast(), (*label).bytes) };
        let id = self.find_or_add(Structure::unseal(sealed).unwrap_or_default());
        self.ids_of_labels.insert(label.addr(), id);
        id
    }

    /// Another object may get the addresses of one that is unloaded.
    pub fn forget_labels(&mut self) {
        self.ids_of_labels.clear();
    }

    fn find_or_add(&mut self, structure: Structure) -> StructureId {
        *self.ids.entry(structure).or_insert_with_key(|structure| {
            let entry =
                Entry { structure: structure.clone(), usage: Usage::default(), life: Life::default(), live_bytes: 0 };
            self.entries.push(entry);
            self.entries.len() - 1
        })
    }

    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }

    fn block_at(&self, address: usize) -> Option<(usize, Block)> {
        let (&start, &block) = self.blocks.range(..=address).next_back()?;
        (address < block.end).then_some((start, block))
    }

    pub fn structure_at(&self, address: usize) -> Option<StructureId> {
        self.block_at(address).map(|(_, block)| block.structure)
    }

    /// Several files may list a variable that the linker has merged. Variables exist from time zero.
    pub fn add_variable(&mut self, start: usize, bytes: usize, structure: StructureId) {
        if self.structure_at(start) != Some(structure) {
            self.add_block(start, bytes, structure, 0);
        }
    }

    pub fn allocate(&mut self, start: usize, bytes: usize, structure: StructureId) {
        if bytes > 0 {
            let now = self.tick();
            self.add_block(start, bytes, structure, now);
        }
    }

    /// The blocks that lie in its way have been released unseen.
    fn add_block(&mut self, start: usize, bytes: usize, structure: StructureId, now: u64) {
        let end = start.saturating_add(bytes);
        while let Some((&other, _)) = self.blocks.range(..end).next_back().filter(|(_, block)| block.end > start) {
            self.release(other);
        }
        self.blocks.insert(start, Block { end, structure });
        let Entry { life, live_bytes, .. } = &mut self.entries[structure];
        if life.allocations == 0 {
            life.first_allocation = now;
        }
        life.allocations += 1;
        life.bytes_allocated += bytes as u64;
        *live_bytes += bytes as u64;
        life.most_bytes = life.most_bytes.max(*live_bytes);
    }

    /// Returns the structure of the block that starts there, if there is one.
    pub fn release(&mut self, start: usize) -> Option<StructureId> {
        let block = self.blocks.remove(&start)?;
        let now = self.tick();
        let entry = &mut self.entries[block.structure];
        entry.live_bytes -= (block.end - start) as u64;
        entry.life.last_release = now;
        Some(block.structure)
    }

    /// Moves the block around `address` to a structure of its own, as if it had been allocated there.
    pub fn tag(&mut self, address: usize, tag: String) {
        let Some((start, block)) = self.block_at(address) else { return };
        let bytes = block.end - start;
        self.release(start);
        let Entry { structure, life, live_bytes, .. } = &mut self.entries[block.structure];
        life.allocations -= 1;
        life.bytes_allocated -= bytes as u64;
        life.most_bytes = life.most_bytes.min(life.bytes_allocated).max(*live_bytes);
        let tagged = Structure { tag: Some(tag), ..structure.clone() };
        let tagged = self.find_or_add(tagged);
        self.allocate(start, bytes, tagged);
    }

    /// Notes the time of an access, and returns the counts that it must be added to.
    pub fn access(&mut self, structure: StructureId) -> &mut Usage {
        let now = self.tick();
        let Entry { life, usage, .. } = &mut self.entries[structure];
        if life.first_access == 0 {
            life.first_access = now;
        }
        life.last_access = now;
        usage
    }

    /// Returns each structure's use, and counts its accesses from zero again. What is still there lives to the present.
    pub fn take_usage(&mut self) -> BTreeMap<Structure, Usage> {
        let now = self.clock + 1;
        let take = |entry: &mut Entry| {
            let last_release = if entry.live_bytes > 0 { now } else { entry.life.last_release };
            let usage = Usage { life: Some(Life { last_release, ..entry.life }), ..std::mem::take(&mut entry.usage) };
            entry.life.first_access = 0;
            (entry.structure.clone(), usage)
        };
        self.entries.iter_mut().filter(|entry| entry.usage.bytes() > 0).map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_block_displaces_all_that_it_overlaps_and_no_other() {
        let mut structures = Structures::new();
        let [old, new] = [0, 1].map(|number| structures.find_or_add(Structure { number, ..Structure::default() }));
        for start in [10, 20, 30, 40] {
            structures.allocate(start, 10, old);
        }
        structures.allocate(25, 15, new);
        let found = [19, 20, 25, 39, 40, 50].map(|address| structures.structure_at(address));
        assert_eq!(found, [Some(old), None, Some(new), Some(new), Some(old), None]);
        assert_eq!((structures.entries[old].live_bytes, structures.entries[old].life.most_bytes), (20, 40));
    }
}
