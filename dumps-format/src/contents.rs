//! Reads a dump's bytes from its compressed blocks, whether those lie in a store or in a codelet.

use crate::Problem;
use crate::dump::{BlockId, Dump, PageRef};
use crate::source::Source;
use cere_process::{Addr, PAGE, Span};
use std::collections::BTreeMap;

/// No block holds more than this.
pub const BLOCK_BYTES: usize = 256 * PAGE as usize;

/// Replaces the content of `into` with the block's bytes, and checks them.
pub fn expand(block: BlockId, compressed: &[u8], into: &mut Vec<u8>) -> Result<(), Problem> {
    into.clear();
    into.reserve(BLOCK_BYTES);
    let expanded = zstd::bulk::Decompressor::new()?.decompress_to_buffer(compressed, into);
    if expanded.is_ok() && BlockId::of(into) == block { Ok(()) } else { Err(Problem::Checksum) }
}

pub struct Contents<'a, F> {
    pub dump: &'a Dump,
    /// This gives a block as it is stored, if it is there.
    pub compressed: F,
}

/// A page of a dump, and where its bytes are.
#[derive(Clone, Copy)]
struct StoredPage {
    page: Span,
    source: PageRef,
}

fn missing() -> Problem {
    Problem::Malformed("a dump refers to a page that is not there".into())
}

impl<F: Fn(BlockId) -> Option<B>, B: AsRef<[u8]>> Contents<'_, F> {
    pub fn source(&self) -> Result<Option<(Source, Vec<Addr>)>, Problem> {
        Source::find(self.dump.snapshot.entry.thunk, |span| self.read(span))
    }

    pub fn sealed_variables(&self) -> Result<Vec<u8>, Problem> {
        let mut sealed = Vec::new();
        let mut expanded = Vec::new();
        for &block in &self.dump.names.blocks {
            self.expand(block, &mut expanded)?;
            sealed.extend_from_slice(&expanded);
        }
        Ok(sealed)
    }

    pub fn read(&self, span: Span) -> Result<Vec<u8>, Problem> {
        // The pages arrive in the order of their blocks.
        let mut parts = BTreeMap::new();
        self.unpack(span, |page, bytes| {
            let part = page.overlap(span).unwrap_or_default();
            let offset = (part.start - page.start) as usize;
            parts.insert(part.start, bytes[offset..][..part.len() as usize].to_vec());
        })?;
        let bytes: Vec<_> = parts.into_values().flatten().collect();
        Ok(if bytes.len() as u64 == span.len() { bytes } else { Vec::new() })
    }

    pub fn unpack(&self, wanted: Span, place: impl FnMut(Span, &[u8])) -> Result<(), Problem> {
        let dump = self.dump;
        let all = dump.snapshot.stored_pages().zip(&dump.pages).map(|(page, &source)| StoredPage { page, source });
        self.expand_pages(all.filter(|stored| stored.page.overlap(wanted).is_some()).collect(), place)
    }

    pub fn unpack_result(&self, place: impl FnMut(Span, &[u8])) -> Result<(), Problem> {
        let dump = self.dump;
        let Some(team) = &dump.team else { return Ok(()) };
        let sources = dump.pages.iter().skip(dump.snapshot.stored_pages().count());
        let result = team.result.iter().flat_map(Span::pages);
        self.expand_pages(result.zip(sources).map(|(page, &source)| StoredPage { page, source }).collect(), place)
    }

    fn expand(&self, block: BlockId, into: &mut Vec<u8>) -> Result<(), Problem> {
        expand(block, (self.compressed)(block).ok_or_else(missing)?.as_ref(), into)
    }

    /// Expands each block once, and holds only one in memory at a time.
    fn expand_pages(&self, mut pages: Vec<StoredPage>, mut place: impl FnMut(Span, &[u8])) -> Result<(), Problem> {
        pages.sort_by_key(|stored| stored.source.block);
        let mut expanded = Vec::new();
        for in_one_block in pages.chunk_by(|one, next| one.source.block == next.source.block) {
            let block = *self.dump.blocks.get(in_one_block[0].source.block as usize).ok_or_else(missing)?;
            self.expand(block, &mut expanded)?;
            for stored in in_one_block {
                let bytes = expanded.chunks_exact(PAGE as usize).nth(stored.source.slot.into()).ok_or_else(missing)?;
                place(stored.page, bytes);
            }
        }
        Ok(())
    }
}
