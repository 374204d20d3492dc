//! Knows which data structure each block of memory belongs to, and counts their accesses, for `-bf-data-structs`.

use cere_count::abi::Label;
use cere_count::structures::{Life, Structure, Usage};
use cere_dumps_format::envelope::Record;
use std::collections::BTreeMap;
use std::ops::Range;

/// A position among the structures.
pub type StructureId = usize;

struct Entry {
    structure: Structure,
    usage: Usage,
    life: Life,
    live_bytes: u64,
}

impl Entry {
    fn add_allocation(&mut self, bytes: u64, now: u64) {
        if self.life.allocations == 0 {
            self.life.first_allocation = now;
        }
        self.life.allocations += 1;
        self.life.bytes_allocated += bytes;
        self.live_bytes += bytes;
        self.life.most_bytes = self.life.most_bytes.max(self.live_bytes);
    }
}

#[derive(Clone, Copy)]
struct Block {
    end: usize,
    structure: StructureId,
}

fn block_at(blocks: &BTreeMap<usize, Block>, address: usize) -> Option<(usize, Block)> {
    let (&start, &block) = blocks.range(..=address).next_back()?;
    (address < block.end).then_some((start, block))
}

/// Returns the start of the last block that overlaps these addresses.
fn last_in(blocks: &BTreeMap<usize, Block>, addresses: Range<usize>) -> Option<usize> {
    let (&start, block) = blocks.range(..addresses.end).next_back()?;
    (block.end > addresses.start).then_some(start)
}

pub struct Structures {
    entries: Vec<Entry>,
    /// Several labels may describe one structure, as those in the copies of an inline function do.
    ids: BTreeMap<Structure, StructureId>,
    ids_of_labels: BTreeMap<usize, StructureId>,
    /// The blocks by their starts. They do not overlap.
    blocks: BTreeMap<usize, Block>,
    /// The static variables, in the same way. They outlive the blocks that an allocator cuts out of them.
    variables: BTreeMap<usize, Block>,
    clock: u64,
}

impl Structures {
    pub const fn new() -> Self {
        Self {
            entries: Vec::new(),
            ids: BTreeMap::new(),
            ids_of_labels: BTreeMap::new(),
            blocks: BTreeMap::new(),
            variables: BTreeMap::new(),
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

    pub fn structure_at(&self, address: usize) -> Option<StructureId> {
        block_at(&self.blocks, address).or_else(|| block_at(&self.variables, address)).map(|(_, block)| block.structure)
    }

    /// Several files may list a variable that the linker has merged. Variables exist from time zero.
    pub fn add_variable(&mut self, start: usize, bytes: usize, structure: StructureId) {
        if self.structure_at(start) != Some(structure) {
            let end = start.saturating_add(bytes);
            self.release_all_in(start..end);
            // Those in its way belong to a library that has been unloaded.
            while let Some(other) = last_in(&self.variables, start..end) {
                self.variables.remove(&other);
            }
            self.variables.insert(start, Block { end, structure });
            self.entries[structure].add_allocation(bytes as u64, 0);
        }
    }

    pub fn allocate(&mut self, start: usize, bytes: usize, structure: StructureId) {
        if bytes > 0 {
            let now = self.tick();
            let end = start.saturating_add(bytes);
            self.release_all_in(start..end);
            self.blocks.insert(start, Block { end, structure });
            self.entries[structure].add_allocation(bytes as u64, now);
        }
    }

    /// The blocks that lie in the way of a new one have been released unseen.
    fn release_all_in(&mut self, addresses: Range<usize>) {
        while let Some(other) = last_in(&self.blocks, addresses.clone()) {
            self.release(other);
        }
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

    /// Moves the block around `address` to a structure of its own. If it is its structure's only one so far, its past goes with it.
    pub fn tag(&mut self, address: usize, tag: String) {
        let Some(old) = self.structure_at(address) else { return };
        let new = self.find_or_add(Structure { tag: Some(tag), ..self.entries[old].structure.clone() });
        let now = self.tick();
        let Ok([from, to]) = self.entries.get_disjoint_mut([old, new]) else { return };
        let blocks = if block_at(&self.blocks, address).is_some() { &mut self.blocks } else { &mut self.variables };
        let Some((start, block)) = block_at(blocks, address) else { return };
        blocks.insert(start, Block { structure: new, ..block });

        let bytes = (block.end - start) as u64;
        let is_only = from.life.allocations == 1;
        to.add_allocation(bytes, if is_only { from.life.first_allocation } else { now });
        from.live_bytes -= bytes;
        from.life.allocations -= 1;
        from.life.bytes_allocated -= bytes;
        from.life.most_bytes = from.life.most_bytes.min(from.life.bytes_allocated).max(from.live_bytes);
        if is_only {
            to.usage.add(std::mem::take(&mut from.usage));
            let past = std::mem::take(&mut from.life);
            to.life.last_access = to.life.last_access.max(past.last_access);
            if to.life.first_access == 0 {
                to.life.first_access = past.first_access;
            }
        }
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

    #[test]
    fn a_variable_outlives_the_blocks_in_it_and_takes_its_past_to_its_tag() {
        let mut structures = Structures::new();
        let [pool, part] = [0, 1].map(|number| structures.find_or_add(Structure { number, ..Structure::default() }));
        structures.add_variable(100, 50, pool);
        structures.allocate(100, 10, part);
        assert_eq!([100, 110].map(|address| structures.structure_at(address)), [Some(part), Some(pool)]);
        structures.release(100);
        assert_eq!(structures.structure_at(100), Some(pool));

        structures.access(pool).bytes_loaded = 8;
        structures.tag(120, "grid".into());
        let rows = Vec::from_iter(structures.take_usage());
        let [(structure, usage)] = &rows[..] else { panic!("{rows:?}") };
        assert_eq!(
            (structure.tag.as_deref(), usage.bytes_loaded, usage.life.unwrap().bytes_allocated),
            (Some("grid"), 8, 50)
        );
    }
}
