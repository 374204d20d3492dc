//! Finds the bytes that glibc's allocator holds free. They are no result: each thread's scratch block keeps the last
//! iteration that the thread happened to get.
//!
//! The heaps are read and not changed. One that does not have exactly the expected layout counts as all in use. The
//! allocator's own words are never among the bytes.

use cere_process::{Addr, PAGE, Span, SpanSet, sys};
use std::collections::BTreeSet;

/// A thread's heap is aligned to its largest size.
const THREAD_HEAP_BYTES: u64 = 64 << 20;
/// From a chunk's start: its payload, the end of its two links, and the end of a large one's four.
const PAYLOAD: u64 = 16;
const AFTER_LINKS: u64 = 32;
const AFTER_LARGE_LINKS: u64 = 48;
const MIN_CHUNK: u64 = 32;
const MIN_LARGE_CHUNK: u64 = 1024;
const PREVIOUS_IS_USED: u64 = 1;
/// A thread's cache is a chunk with a 16-bit count and a first block for each bin. glibc 2.42 added twelve bins for large
/// blocks, which stay empty by default, and made the counts run backwards. So the counts are not read.
const SMALL_CACHE_BINS: u64 = 64;
const CACHE_BINS: [u64; 2] = [SMALL_CACHE_BINS, SMALL_CACHE_BINS + 12];

fn cache_chunk_bytes(bins: u64) -> u64 {
    (bins * 10 + 8).next_multiple_of(16)
}

struct Reader {
    page: Option<Addr>,
    bytes: Vec<u8>,
}

impl Reader {
    fn word(&mut self, at: Addr) -> Option<u64> {
        if self.page != Some(at.page_down()) {
            self.page = sys::peek(at.page_down(), &mut self.bytes).ok().map(|()| at.page_down());
        }
        Some(u64::from_ne_bytes(*self.bytes[(at - self.page?) as usize..].first_chunk()?))
    }

    /// The chunk that starts there, and whether the one before it is in use.
    fn chunk(&mut self, start: Addr) -> Option<(Span, bool)> {
        let header = self.word(start + 8)?;
        let size = header & !7;
        let is_chunk = (MIN_CHUNK..1 << 47).contains(&size) && size.is_multiple_of(16);
        is_chunk.then(|| (Span::at(start, size), header & PREVIOUS_IS_USED != 0))
    }

    /// What is in a thread's cache, if that is what `chunk` is.
    fn cached(&mut self, chunk: Span) -> Option<Vec<Span>> {
        let bins = CACHE_BINS.into_iter().find(|&bins| chunk.len() == cache_chunk_bytes(bins))?;
        let firsts = chunk.start + PAYLOAD + 2 * bins;
        let mut found = Vec::new();
        for bin in 0..SMALL_CACHE_BINS {
            let mut block = self.word(firsts + 8 * bin)?;
            for _ in 0..u16::MAX {
                if block == 0 {
                    break;
                }
                let (free, _) = self.chunk(Addr(block.checked_sub(PAYLOAD).filter(|&start| start < 1 << 47)?))?;
                (free.len() == MIN_CHUNK + 16 * bin).then_some(())?;
                // It still owns the next chunk's first word.
                found.push(Span::new(free.start + AFTER_LINKS, free.end + 8));
                block = self.word(Addr(block))? ^ (block >> 12);
            }
            (block == 0).then_some(())?;
        }
        Some(found)
    }

    /// `None` unless chunks fill `heap` exactly.
    fn walk(&mut self, heap: Span, watched: &SpanSet) -> Option<SpanSet> {
        let (mut chunk, mut found) = (self.chunk(heap.start)?.0, SpanSet::default());
        let mut note = |span: Span| found.extend(watched.within(span));
        while chunk.end < heap.end {
            let (next, is_used) = self.chunk(chunk.end)?;
            if !is_used {
                (self.word(next.start)? == chunk.len()).then_some(())?;
                let links = if chunk.len() < MIN_LARGE_CHUNK { AFTER_LINKS } else { AFTER_LARGE_LINKS };
                note(Span::new(chunk.start + links, chunk.end));
            } else {
                self.cached(chunk).into_iter().flatten().for_each(&mut note);
            }
            chunk = next;
        }
        // The last chunk is what has never been handed out, or has come back.
        note(Span::new(chunk.start + PAYLOAD, chunk.end));
        (chunk.end == heap.end).then_some(found)
    }

    /// Its header has its arena, the heap before it, its size and its writable size. The arena's size depends on the
    /// version, so the first chunk is searched for.
    fn thread_heap(&mut self, start: Addr, watched: &SpanSet) -> Option<SpanSet> {
        let (arena, size, writable) = (self.word(start)?, self.word(start + 16)?, self.word(start + 24)?);
        let is_heap = (MIN_CHUNK..PAGE).contains(&(arena % THREAD_HEAP_BYTES))
            && (PAGE..=writable).contains(&size)
            && writable <= THREAD_HEAP_BYTES
            && (size | writable).is_multiple_of(PAGE);
        let mut firsts = (MIN_CHUNK..PAGE).step_by(16).filter(|_| is_heap);
        firsts.find_map(|first| self.walk(Span::new(start + first, start + size), watched))
    }
}

/// The free bytes within `watched`. No other thread may be allocating.
pub fn bytes(main_heap: Option<Span>, watched: &SpanSet) -> SpanSet {
    let mut reader = Reader { page: None, bytes: vec![0; PAGE as usize] };
    let is_watched = |heap: &Span| watched.within(*heap).next().is_some();
    let mut found = main_heap.filter(is_watched).and_then(|heap| reader.walk(heap, watched)).unwrap_or_default();
    let heaps =
        watched.iter().flat_map(|span| span.start.0 / THREAD_HEAP_BYTES..span.end.0.div_ceil(THREAD_HEAP_BYTES));
    for number in heaps.collect::<BTreeSet<_>>() {
        found.extend(reader.thread_heap(Addr(number * THREAD_HEAP_BYTES), watched).iter().flat_map(SpanSet::iter));
    }
    found
}
