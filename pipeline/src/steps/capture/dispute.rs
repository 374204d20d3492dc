//! Finds the program's name for the place where two calls from the same memory have left different bytes.

use cere_dumps_format::dump::{Dispute, Dump};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::store::Store as Blocks;
use cere_dumps_format::variables::{ARGUMENT_WORDS, ProcessVariables};
use cere_process::{Addr, PAGE, Span, chunks};
use cere_variables::{Map, Memory};
use std::collections::BTreeMap;

/// Names the variables that the call has changed among the disputed bytes, or else gives their address.
pub fn place(blocks: &Blocks, dump: &Dump, dispute: &Dispute) -> String {
    names(blocks, dump, dispute).unwrap_or_else(|| dump.snapshot.describe(dispute.start))
}

fn names(blocks: &Blocks, dump: &Dump, dispute: &Dispute) -> Option<String> {
    let contents = blocks.contents(dump);
    let ProcessVariables(mut variables) = ProcessVariables::unseal(&contents.sealed_variables().ok()?).ok()?;
    variables.all.extend_from_slice(&dump.names.parameters);

    let mut memory = MemoryAtEntry { blocks, dump, pages: BTreeMap::new() };
    let frame = Span::at(dump.snapshot.entry.arguments, 8 * ARGUMENT_WORDS as u64);
    let arguments: Vec<_> = frame.pieces(8).map_while(|word| memory.word(word.start.0)).collect();
    let map = Map::new(&variables, &arguments, &mut memory);

    let at_entry = contents.read(Span::at(dispute.start, dispute.bytes.len() as u64)).ok()?;
    let is_changed = |&offset: &usize| dispute.bytes.len() == 1 || at_entry.get(offset) != dispute.bytes.get(offset);
    map.names_of_any((0..dispute.bytes.len()).filter(is_changed).map(|offset| dispute.start.0 + offset as u64))
}

struct MemoryAtEntry<'a> {
    blocks: &'a Blocks,
    dump: &'a Dump,
    /// A page that the dump lacks has no bytes.
    pages: BTreeMap<Addr, Vec<u8>>,
}

impl Memory for MemoryAtEntry<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let page = Span::page_of(Addr(address));
        let read = || {
            let is_saved = self.dump.snapshot.saved.contains(page.start);
            if is_saved { self.blocks.contents(self.dump).read(page).unwrap_or_default() } else { Vec::new() }
        };
        let bytes = self.pages.entry(page.start).or_insert_with(read);
        bytes.get((address % PAGE) as usize..)?.first_chunk().copied().map(u64::from_le_bytes)
    }

    fn block_bytes(&mut self, address: u64) -> Option<u64> {
        chunks::block_bytes(Addr(address), |header| self.word(header))
    }
}
