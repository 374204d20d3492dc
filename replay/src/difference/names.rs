//! Finds the program's names for the memory of this process.

use crate::{libraries, own_file};
use anyhow::Result;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::variables::{ARGUMENT_WORDS, ProcessVariables};
use cere_process::{Addr, PAGE, Span, SpanSet, chunks, sys};
use cere_variables::{Map, Memory, Variable, Variables};
use std::collections::BTreeMap;
use std::sync::OnceLock;

/// A block that the loader's own allocator has given out.
#[derive(Clone, Copy)]
pub struct Block {
    pub span: Span,
    pub is_freed: bool,
}

/// Returns the block of the loader's own allocator that an address points into.
pub type NewBlocks<'a> = &'a dyn Fn(Addr) -> Option<Block>;

/// The default has no name for anything.
#[derive(Default)]
pub struct NameFinder {
    sealed_variables: Vec<u8>,
    parameters: &'static [Variable],
    /// The words of the frames as the call starts. All but the first region's are zero.
    arguments_at_entry: Vec<u64>,
    /// These are decoded only when they are needed.
    variables: OnceLock<&'static Variables>,
}

impl NameFinder {
    /// The memory must be as it was at entry. The sandbox must not be up yet, since expanding a block needs the C library.
    pub fn of(codelet: &Codelet, dump: &'static Dump) -> Result<Self> {
        let frame = Span::at(dump.snapshot.entry.arguments, 8 * ARGUMENT_WORDS as u64);
        let mut arguments_at_entry = vec![0; dump.names.entry_frame * ARGUMENT_WORDS];
        let saved_words = frame.pieces(8).take_while(|word| dump.snapshot.saved.contains(word.start));
        arguments_at_entry.extend(saved_words.map_while(|word| libraries::word_at(word.start)).map(|word| word.0));
        Ok(Self {
            sealed_variables: codelet.sealed_variables(dump).map_err(own_file::unreadable)?,
            parameters: &dump.names.parameters,
            arguments_at_entry,
            variables: OnceLock::new(),
        })
    }

    /// Follows the pointers as they are now. Without `arguments`, those count that the call has started with.
    pub fn map(&self, arguments: Option<&[u64]>, new_blocks: NewBlocks, forbidden: &SpanSet) -> Map<'static> {
        let variables = self.variables.get_or_init(|| {
            let variables = Box::leak(Box::<Variables>::default());
            if let Ok(ProcessVariables(of_process)) = ProcessVariables::unseal(&self.sealed_variables) {
                *variables = of_process;
                variables.all.extend_from_slice(self.parameters);
            }
            variables
        });
        let mut reader = Reader { pages: Vec::new(), positions: BTreeMap::new(), new_blocks, forbidden };
        Map::new(variables, arguments.unwrap_or(&self.arguments_at_entry), &mut reader)
    }
}

/// Reads this process's memory without a fault, wherever a stale pointer may lead.
struct Reader<'a> {
    /// These copies lie in one large block, since the loader never gets a small one back.
    pages: Vec<[u8; PAGE as usize]>,
    /// Where in `pages` each page is that has been asked for, unless it cannot be read.
    positions: BTreeMap<Addr, Option<usize>>,
    forbidden: &'a SpanSet,
    new_blocks: NewBlocks<'a>,
}

impl Memory for Reader<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let start = Addr(address).page_down();
        let position = *self.positions.entry(start).or_insert_with(|| {
            let mut page = [0; PAGE as usize];
            if self.forbidden.contains(start) || sys::peek(start, &mut page).is_err() {
                return None;
            }
            self.pages.push(page);
            Some(self.pages.len() - 1)
        });
        let (words, _) = self.pages[position?].as_chunks();
        address.is_multiple_of(8).then(|| u64::from_le_bytes(words[(address % PAGE / 8) as usize]))
    }

    fn block_bytes(&mut self, address: u64) -> Option<u64> {
        if let Some(block) = (self.new_blocks)(Addr(address)) {
            return (block.span.start.0 == address && !block.is_freed).then(|| block.span.len());
        }
        chunks::block_bytes(Addr(address), |header| self.word(header))
    }
}
