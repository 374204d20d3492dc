//! The memory that the application's own code leaves, and the words in which a variant leaves something else.
//!
//! Every writable page of the dump is compared byte for byte, with two exceptions:
//!
//! - The dump's masks cover the dead stack.
//! - Code may copy a struct's padding from the dead stack into its result. So we fill the dead stack with a *poison*
//!   byte, and call the code again with another. A byte that equals the poison both times is padding.

use crate::difference::{Byte, Word};
use crate::space::Space;
use anyhow::Result;
use cere_process::{Addr, PAGE, Span, SpanSet};
use cere_replay_protocol::Fault;
use std::collections::BTreeMap;

pub const POISONS: [u8; 2] = [0xa5, 0x3c];

#[derive(Default)]
pub struct Reference {
    /// The pages to compare, if they are not those that the recorded system calls lead to.
    fixed_pages: Option<SpanSet>,
    /// The pages that differ from what they were at entry.
    changed: BTreeMap<Addr, Vec<u8>>,
    padding: SpanSet,
}

impl Reference {
    /// Takes the reference. The application's code must just have run on the first poison.
    pub fn take(space: &Space, fixed_pages: Option<SpanSet>) -> Result<Self> {
        let memory = space.memory();
        let mut reference = Self { fixed_pages, ..Self::default() };
        for page in reference.pages(space)?.iter().flat_map(Span::pages) {
            if !memory.holds(page.start, space.at_entry(page)) {
                reference.changed.insert(page.start, memory.to_vec(page));
            }
        }
        Ok(reference)
    }

    fn pages(&self, space: &Space) -> Result<SpanSet> {
        let mut pages = self.fixed_pages.clone().map_or_else(|| space.result_pages(), Ok)?;
        pages.extend(self.changed.keys().map(|&start| Span::at(start, PAGE)));
        Ok(pages)
    }

    /// Finds the padding. The application's code must just have run on the second poison.
    pub fn learn_padding(&mut self, space: &Space) -> Result<()> {
        let bytes = self.differing_words(space)?.into_iter().flat_map(Word::differing_bytes);
        let poisoned = bytes.filter(|byte| [byte.expected, byte.found] == POISONS);
        self.padding = poisoned.map(|byte| Span::at(byte.address, 1)).collect();
        Ok(())
    }

    fn expected_page<'a>(&'a self, space: &'a Space, page: Span) -> &'a [u8] {
        match self.changed.get(&page.start) {
            Some(changed) => changed,
            None => space.at_entry(page),
        }
    }

    /// Returns the word that the application's code leaves at an aligned address.
    pub fn word(&self, space: &Space, address: Addr) -> u64 {
        let page = self.expected_page(space, Span::page_of(address));
        page[(address.0 % PAGE) as usize..].first_chunk().copied().map_or(0, u64::from_le_bytes)
    }

    /// Compares the memory with the reference, outside the masks and the padding.
    pub fn differing_words(&self, space: &Space) -> Result<Vec<Word>> {
        let memory = space.memory();
        let mut words = Vec::new();
        let mut found_page = [0; PAGE as usize];
        for page in self.pages(space)?.iter().flat_map(Span::pages) {
            let expected_page = self.expected_page(space, page);
            if memory.holds(page.start, expected_page) {
                continue;
            }
            memory.read_into(page.start, &mut found_page);
            space.masked.blot(page, expected_page, &mut found_page);
            self.padding.blot(page, expected_page, &mut found_page);
            words.extend(Word::differing(page.start, expected_page, &found_page));
        }
        Ok(words)
    }
}

/// Takes out the words in which a variant has only put the first poison into bytes that the application leaves alone, and
/// returns them. See [`confirm_padding`].
pub fn take_possible_padding(space: &Space, words: &mut Vec<Word>) -> Vec<Word> {
    let at_entry = |address: Addr| space.at_entry(Span::page_of(address))[(address.0 % PAGE) as usize];
    let may_be_padding = |byte: Byte| {
        byte.found == POISONS[0] && byte.expected == at_entry(byte.address) && space.snapshot().holds(byte.address)
    };
    words.extract_if(.., |word| word.without(may_be_padding).is_none()).collect()
}

/// Checks that the bytes in which `words` differ follow the poison. The variant must just have run on the second one.
pub fn confirm_padding(space: &Space, words: &[Word]) -> Option<Fault> {
    let memory = space.memory();
    let is_poison = |address: Addr| memory.bytes(address) == [POISONS[1]];
    let wrong: Vec<_> = words.iter().filter_map(|word| word.without(|byte| is_poison(byte.address))).collect();
    space.judge().describe(&wrong).map(Fault::Wrong)
}
