//! Finds the bytes that glibc's allocator holds free.
//!
//! They are no result. A scratch block that a thread has freed keeps the last iteration that the thread happened to get, and that
//! differs from run to run.
//!
//! We walk each heap from chunk to chunk, and change nothing. A heap that does not have exactly the expected layout counts as all
//! in use. The allocator's own words are never among the bytes that we return.

use crate::page_reader::PageReader;
use cere_process::{Addr, PAGE, Span, SpanSet};
use std::collections::BTreeSet;

/// A thread's heap is aligned to this size, which is the largest that it can have.
const THREAD_HEAP_BYTES: u64 = 64 << 20;
/// No address or size in a process reaches this.
const ADDRESS_LIMIT: u64 = 1 << 47;

/// The offset in a chunk of its size, whose lowest three bits are flags. The word before belongs to the previous chunk.
const SIZE: u64 = 8;
const PREVIOUS_IS_USED: u64 = 1;
/// The offset in a chunk of the block that `malloc` returns.
const PAYLOAD: u64 = 16;
/// A free chunk starts its payload with two links, and a large one with four. These are the offsets at which they end.
const AFTER_LINKS: u64 = 32;
const AFTER_LARGE_LINKS: u64 = 48;

const CHUNK_ALIGNMENT: u64 = 16;
const MIN_CHUNK: u64 = 32;
const MIN_LARGE_CHUNK: u64 = 1024;

/// A thread's cache, the tcache, is a chunk with a 16-bit count for each bin, and then the first block of each. glibc 2.42 added
/// twelve bins for large blocks, which stay empty by default. It also made the counts run backwards, so we do not read them.
const SMALL_CACHE_BINS: u64 = 64;
const CACHE_BINS: [u64; 2] = [SMALL_CACHE_BINS, SMALL_CACHE_BINS + 12];
const COUNT_BYTES: u64 = 2;
const POINTER_BYTES: u64 = 8;

fn cache_chunk_bytes(bins: u64) -> u64 {
    (bins * (COUNT_BYTES + POINTER_BYTES) + SIZE).next_multiple_of(CHUNK_ALIGNMENT)
}

/// Returns the free bytes within `watched`. No other thread may be allocating.
pub fn bytes(main_heap: Option<Span>, watched: &SpanSet) -> SpanSet {
    let mut reader = HeapReader { memory: PageReader::new(), watched };
    let mut found = SpanSet::default();
    if let Some(heap) = main_heap
        && watched.within(heap).next().is_some()
    {
        found = reader.walk(heap).unwrap_or_default();
    }
    // Any suitably aligned address below a watched page may be the start of a thread's heap.
    let numbers = |span: Span| span.start.0 / THREAD_HEAP_BYTES..span.end.0.div_ceil(THREAD_HEAP_BYTES);
    for number in watched.iter().flat_map(numbers).collect::<BTreeSet<_>>() {
        if let Some(free) = reader.thread_heap(Addr(number * THREAD_HEAP_BYTES)) {
            found.extend(free.iter());
        }
    }
    found
}

#[derive(Clone, Copy)]
struct Chunk {
    span: Span,
    is_previous_used: bool,
}

/// Each method returns `None` if the memory is not what it expects.
struct HeapReader<'a> {
    memory: PageReader,
    watched: &'a SpanSet,
}

impl HeapReader<'_> {
    fn chunk(&mut self, start: Addr) -> Option<Chunk> {
        let header = self.memory.word(start + SIZE)?;
        let size = header & !7;
        if !(MIN_CHUNK..ADDRESS_LIMIT).contains(&size) || !size.is_multiple_of(CHUNK_ALIGNMENT) {
            return None;
        }
        Some(Chunk { span: Span::at(start, size), is_previous_used: header & PREVIOUS_IS_USED != 0 })
    }

    /// Returns the free bytes of a heap that chunks fill exactly.
    fn walk(&mut self, heap: Span) -> Option<SpanSet> {
        let watched = self.watched;
        let mut found = SpanSet::default();
        let mut chunk = self.chunk(heap.start)?.span;
        while chunk.end < heap.end {
            let next = self.chunk(chunk.end)?;
            if next.is_previous_used {
                for free in self.blocks_in_cache(chunk).unwrap_or_default() {
                    found.extend(watched.within(free));
                }
            } else {
                // A free chunk repeats its size in the first word of the next.
                if self.memory.word(next.span.start)? != chunk.len() {
                    return None;
                }
                let links = if chunk.len() < MIN_LARGE_CHUNK { AFTER_LINKS } else { AFTER_LARGE_LINKS };
                found.extend(watched.within(Span::new(chunk.start + links, chunk.end)));
            }
            chunk = next.span;
        }
        // The last chunk is what has never been handed out, or has come back.
        found.extend(watched.within(Span::new(chunk.start + PAYLOAD, chunk.end)));
        (chunk.end == heap.end).then_some(found)
    }

    /// If `chunk` is a thread's cache, this returns the free bytes of the blocks in it. Their neighbours list them as in use.
    fn blocks_in_cache(&mut self, chunk: Span) -> Option<Vec<Span>> {
        let bins = CACHE_BINS.into_iter().find(|&bins| chunk.len() == cache_chunk_bytes(bins))?;
        let first_blocks = chunk.start + PAYLOAD + COUNT_BYTES * bins;
        let mut found = Vec::new();
        for bin in 0..SMALL_CACHE_BINS {
            let first_block = self.memory.word(first_blocks + POINTER_BYTES * bin)?;
            self.follow_bin(first_block, MIN_CHUNK + CHUNK_ALIGNMENT * bin, &mut found)?;
        }
        Some(found)
    }

    fn follow_bin(&mut self, mut block: u64, chunk_bytes: u64, found: &mut Vec<Span>) -> Option<()> {
        // A longer list than a count can hold is no bin, and may be a cycle.
        for _ in 0..u16::MAX {
            if block == 0 {
                break;
            }
            let start = block.checked_sub(PAYLOAD).filter(|&start| start < ADDRESS_LIMIT)?;
            let chunk = self.chunk(Addr(start))?.span;
            if chunk.len() != chunk_bytes {
                return None;
            }
            // The block still owns the first word of the next chunk.
            found.push(Span::new(chunk.start + AFTER_LINKS, chunk.end + SIZE));
            // glibc mangles each link with the number of the page that holds it.
            block = self.memory.word(Addr(block))? ^ (block >> 12);
        }
        (block == 0).then_some(())
    }

    /// A thread's heap starts with four words: its arena, the heap before it, its size and its writable size.
    fn thread_heap(&mut self, start: Addr) -> Option<SpanSet> {
        let arena = self.memory.word(start)?;
        let size = self.memory.word(start + 16)?;
        let writable = self.memory.word(start + 24)?;
        let is_heap = (MIN_CHUNK..PAGE).contains(&(arena % THREAD_HEAP_BYTES))
            && (PAGE..=writable).contains(&size)
            && writable <= THREAD_HEAP_BYTES
            && (size | writable).is_multiple_of(PAGE);
        if !is_heap {
            return None;
        }
        // The arena may follow, and its size depends on glibc's version. So we try each place for the first chunk.
        let mut offsets = (MIN_CHUNK..PAGE).step_by(CHUNK_ALIGNMENT as usize);
        offsets.find_map(|first| self.walk(Span::new(start + first, start + size)))
    }
}
