//! Puts the caches and the branch predictor in the state that a timed call starts from.
//!
//! A slice needs no such state, since the program's own code leads in to its timed steps. A lead-in of 2 ms before a region's
//! representative can be as true as the best of these states, but it does not take their place, for these reasons:
//!
//! - A representative may be among the first invocations, so that too little lies before it.
//! - The code between two invocations may make a system call that cannot be recorded, or run for a whole time step.
//! - A replay with a lead-in empties the shared cache of the application that waits for its pair, which is then too slow.
//! - A call of microseconds costs milliseconds, and its codelet holds all the memory that the lead-in touches.

use crate::arch::scrub_predictor;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::replay::Warmup;
use cere_process::arch::{clock, core_cache_bytes, finish_evictions, shared_cache_bytes};
use cere_process::{Addr, ForeignMemory, Span, SpanSet, heap, sys};

/// How often small data is pushed out of the core's cache. A Skylake Xeon drops the lines that a core pushes out, and
/// keeps them in the shared cache only once they have come back twice. Large data is pushed once, since it would take
/// too long.
const PUSHES: u32 = 4;
/// Reading this many times the shared cache's size leaves nothing there of what was read before.
const REFILLS: u64 = 4;

pub struct Warmer {
    dump: &'static Dump,
    memory: ForeignMemory,
    /// The working set, or one thread's part of it.
    pages: SpanSet,
    /// The last of those pages. Reading all of them would leave the caches in the same state.
    last_pages: SpanSet,
    /// Reading this much pushes everything else out of the core's own cache. It is twice that cache's size, since a
    /// cache does not replace lines strictly by age.
    pushing_bytes: u64,
    /// Pages of our own, whose only job is to push others out.
    filler: Span,
}

/// Returns the highest so many `bytes` of `pages`.
fn last_of(pages: &SpanSet, bytes: u64) -> SpanSet {
    let mut excess = pages.bytes().saturating_sub(bytes);
    let shorten = |span: Span| {
        let dropped = excess.min(span.len());
        excess -= dropped;
        Span::new(span.start + dropped, span.end)
    };
    pages.iter().map(shorten).filter(|span| !span.is_empty()).collect()
}

impl Warmer {
    pub fn new(dump: &'static Dump, memory: ForeignMemory, pages: SpanSet) -> Self {
        let last_pages = last_of(&pages, shared_cache_bytes().map_or(u64::MAX, |bytes| REFILLS * bytes));
        Self { dump, memory, pages, last_pages, pushing_bytes: 2 * core_cache_bytes(), filler: Span::at(Addr(0), 0) }
    }

    /// Brings about `state` on the calling thread's core. It fails only for lack of memory.
    pub fn warm(&mut self, state: Warmup) -> sys::Result<()> {
        match state {
            Warmup::Workload | Warmup::Scrubbed => self.read_pages(),
            Warmup::Distant | Warmup::DistantScrubbed => self.push_to_shared_cache()?,
            Warmup::HalfDistant => self.push_and_move(2, ForeignMemory::touch)?,
            Warmup::MostlyDistant => self.push_and_move(4, ForeignMemory::touch)?,
            Warmup::HalfEvicted => self.push_and_move(2, ForeignMemory::evict)?,
            Warmup::Evicted => self.evict_pages(),
            Warmup::Cold => self.evict_pages_and_code(),
            Warmup::Pagetrace => self.follow_page_trace()?,
        }
        finish_evictions();
        if state.scrubs() {
            scrub_predictor(clock());
        }
        Ok(())
    }

    /// A cache keeps what is used again, so after one pass it would still hold much of the backup that the reset has
    /// read.
    fn read_pages(&self) {
        for _ in 0..2 {
            for span in self.last_pages.iter() {
                self.memory.touch(span);
            }
        }
    }

    fn push_to_shared_cache(&mut self) -> sys::Result<()> {
        let filler = self.filler(self.pushing_bytes)?;
        let is_small = self.pages.bytes() <= 2 * self.pushing_bytes;
        let pushes = if is_small { PUSHES } else { 1 };
        for _ in 0..pushes {
            self.read_pages();
            self.memory.touch(filler);
        }
        Ok(())
    }

    /// Pushes the data to the shared cache, and then moves one page in every `pages` elsewhere. Parts of pages would not do,
    /// since the prefetcher runs on past their ends.
    fn push_and_move(&mut self, pages: usize, move_page: fn(ForeignMemory, Span)) -> sys::Result<()> {
        self.push_to_shared_cache()?;
        for page in self.pages.iter().flat_map(Span::pages).step_by(pages) {
            move_page(self.memory, page);
        }
        Ok(())
    }

    fn evict_pages(&self) {
        for span in self.pages.iter() {
            self.memory.evict(span);
        }
    }

    fn evict_pages_and_code(&self) {
        self.evict_pages();
        for image in self.dump.snapshot.images() {
            self.memory.evict(image.span);
        }
    }

    /// Reads the pages that the application used before the invocation, in order. A page of ours stands in for each one
    /// that the dump does not hold.
    fn follow_page_trace(&mut self) -> sys::Result<()> {
        let Dump { snapshot, history, .. } = self.dump;
        let traced_bytes = history.pages.iter().map(|span| span.len()).sum();
        let mut stand_ins = self.filler(traced_bytes)?.pages();
        self.evict_pages_and_code();
        finish_evictions();
        for page in history.pages.iter().flat_map(|span| span.pages()) {
            if snapshot.working_set.contains(page.start) {
                self.memory.touch(page);
            } else if let Some(stand_in) = stand_ins.next() {
                self.memory.touch(stand_in);
            }
        }
        Ok(())
    }

    /// Returns that many bytes of filler, and maps them if there are not enough yet.
    fn filler(&mut self, bytes: u64) -> sys::Result<Span> {
        if self.filler.len() < bytes {
            self.filler = heap::pages(bytes)?;
            // Pages that are only ever read would all be the kernel's one page of zeros.
            for page in self.filler.pages() {
                self.memory.write(page.start, &[1]);
            }
        }
        Ok(Span::at(self.filler.start, bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_of_a_large_working_set_is_read() {
        let set = |spans: &[(u64, u64)]| spans.iter().map(|&(start, end)| Span::new(Addr(start), Addr(end))).collect();
        let pages = set(&[(10, 20), (30, 40), (50, 60)]);
        assert_eq!(last_of(&pages, 15), set(&[(35, 40), (50, 60)]));
        assert_eq!(last_of(&pages, u64::MAX), pages);
    }
}
