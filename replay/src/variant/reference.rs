//! The memory that the application's own code leaves, and the words in which a variant leaves something else.
//!
//! Every writable page of the dump is compared byte for byte, with two exceptions:
//!
//! - The dump's masks cover the dead stack.
//! - Code may copy a struct's padding from the dead stack into its result. So we fill the dead stack with a *poison*
//!   byte, and call the code again with another. A byte that equals the poison both times is padding.

use crate::space::Space;
use anyhow::Result;
use cere_process::{Addr, PAGE, Span, SpanSet};
use cere_replay_protocol::Fault;
use std::collections::BTreeMap;

pub const POISONS: [u8; 2] = [0xa5, 0x3c];

/// Eight bytes as they should be, and as a call has left them.
#[derive(Clone, Copy)]
pub struct Word {
    pub address: Addr,
    pub expected: u64,
    pub found: u64,
}

#[derive(Clone, Copy)]
pub struct Byte {
    pub address: Addr,
    pub expected: u8,
    pub found: u8,
}

impl Word {
    pub fn differing_bytes(self) -> impl Iterator<Item = Byte> {
        let pairs = self.expected.to_le_bytes().into_iter().zip(self.found.to_le_bytes());
        let bytes = pairs.zip(0..).map(move |((expected, found), offset)| Byte {
            address: self.address + offset,
            expected,
            found,
        });
        bytes.filter(|byte| byte.expected != byte.found)
    }

    /// Returns `None` if all of the bytes that differ are excused. Otherwise the word stays whole, so that its values are true.
    pub fn without(self, is_excused: impl FnMut(Byte) -> bool) -> Option<Self> {
        (!self.differing_bytes().all(is_excused)).then_some(self)
    }
}

#[derive(Default)]
pub struct Reference {
    /// The pages to compare, if they are not those that the recorded system calls lead to.
    fixed_pages: Option<SpanSet>,
    /// The pages that differ from what they were at entry.
    changed: BTreeMap<Addr, Vec<u8>>,
    padding: SpanSet,
}

fn words_of(page: &[u8]) -> impl Iterator<Item = u64> {
    page.as_chunks().0.iter().copied().map(u64::from_le_bytes)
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
        words_of(&page[(address.0 % PAGE) as usize..]).next().unwrap_or_default()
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
            for ((expected, found), place) in words_of(expected_page).zip(words_of(&found_page)).zip(page.pieces(8)) {
                if expected != found {
                    words.push(Word { address: place.start, expected, found });
                }
            }
        }
        Ok(words)
    }
}

/// Takes out the words in which a variant has only put the first poison into bytes that the application leaves alone, and
/// returns those bytes. See [`confirm_padding`].
pub fn take_possible_padding(space: &Space, words: &mut Vec<Word>) -> Vec<Addr> {
    let at_entry = |address: Addr| space.at_entry(Span::page_of(address))[(address.0 % PAGE) as usize];
    let may_be_padding = |byte: Byte| {
        byte.found == POISONS[0] && byte.expected == at_entry(byte.address) && space.snapshot().holds(byte.address)
    };
    let taken = words.extract_if(.., |word| word.without(may_be_padding).is_none());
    taken.flat_map(Word::differing_bytes).map(|byte| byte.address).collect()
}

/// Checks that the bytes at `addresses` follow the poison. The variant must just have run on the second one.
pub fn confirm_padding(space: &Space, addresses: &[Addr]) -> Option<Fault> {
    let &address = addresses.iter().find(|&&address| space.memory().bytes(address) != [POISONS[1]])?;
    Some(Fault::Wrong(format!("left other bytes than the application at {}", space.snapshot().describe(address))))
}
