//! Puts the caches and the branch predictor in the state that a timed call starts from.

use crate::arch::scrub_predictor;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::replay::Warmup;
use cere_process::arch::{clock, core_cache_bytes, finish_evictions};
use cere_process::{Addr, ForeignMemory, PAGE, Span, SpanSet, heap, sys};

/// A Skylake Xeon drops the lines that a core pushes out, and keeps them in the shared cache only once they have come back
/// twice. Large data would take too long for this.
const PUSHES: u32 = 4;

pub struct Warmer {
    dump: &'static Dump,
    memory: ForeignMemory,
    /// The working set, or one thread's part of it.
    pages: SpanSet,
    /// Twice the core's own cache, since replacement is not strictly by age.
    pushing_bytes: u64,
    /// Pages of our own, whose only job is to push others out.
    filler: Span,
}

impl Warmer {
    pub fn new(dump: &'static Dump, memory: ForeignMemory) -> Self {
        Self::of_part(dump, memory, dump.snapshot.working_set.clone())
    }

    pub fn of_part(dump: &'static Dump, memory: ForeignMemory, pages: SpanSet) -> Self {
        Self { dump, memory, pages, pushing_bytes: 2 * core_cache_bytes(), filler: Span::at(Addr(0), 0) }
    }

    fn filler(&mut self, bytes: u64) -> sys::Result<Span> {
        if self.filler.len() < bytes {
            self.filler = heap::pages(bytes)?;
            // Pages that are only read would all be one page.
            self.filler.pages().for_each(|page| self.memory.write(page.start, &[1]));
        }
        Ok(Span::at(self.filler.start, bytes))
    }

    pub fn warm(&mut self, state: Warmup) -> sys::Result<()> {
        let (Dump { snapshot, history, .. }, memory) = (self.dump, self.memory);
        // A cache keeps what is used again, so one pass leaves much of the reset's backup in it.
        let read = |pages: &SpanSet| (0..2).flat_map(|_| pages.iter()).for_each(|span| memory.touch(span));
        match state {
            Warmup::Workload | Warmup::Scrubbed => read(&self.pages),
            Warmup::HalfDistant
            | Warmup::MostlyDistant
            | Warmup::Distant
            | Warmup::HalfEvicted
            | Warmup::DistantScrubbed => {
                let filler = self.filler(self.pushing_bytes)?;
                let is_small = self.pages.bytes() <= 2 * self.pushing_bytes;
                for _ in 0..if is_small { PUSHES } else { 1 } {
                    read(&self.pages);
                    memory.touch(filler);
                }
                // Each page's first or second half, in turn, so that every set of the cache loses as much.
                let is_chosen = |half: &Span| (half.start.0 / PAGE + half.start.0 / (PAGE / 2)).is_multiple_of(2);
                let halves = self.pages.iter().flat_map(|span| span.pieces(PAGE / 2)).filter(is_chosen);
                match state {
                    Warmup::HalfDistant => halves.for_each(|half| memory.touch(half)),
                    // Whole pages: the prefetcher runs on past a quarter of one, and brings in half as much again.
                    Warmup::MostlyDistant => {
                        self.pages.iter().flat_map(|span| span.pages()).step_by(4).for_each(|page| memory.touch(page))
                    }
                    Warmup::HalfEvicted => halves.for_each(|half| memory.evict(half)),
                    _ => {}
                }
            }
            Warmup::Evicted => self.pages.iter().for_each(|span| memory.evict(span)),
            Warmup::Cold => {
                self.pages.iter().chain(snapshot.images().map(|image| image.span)).for_each(|span| memory.evict(span))
            }
            Warmup::Pagetrace => {
                let mut stand_ins = self.filler(history.pages.iter().map(|span| span.len()).sum())?.pages();
                self.warm(Warmup::Cold)?;
                let or_stand_in =
                    |page: Span| if snapshot.working_set.contains(page.start) { Some(page) } else { stand_ins.next() };
                history
                    .pages
                    .iter()
                    .flat_map(|span| span.pages())
                    .filter_map(or_stand_in)
                    .for_each(|page| memory.touch(page));
            }
        }
        finish_evictions();
        if let Warmup::Scrubbed | Warmup::DistantScrubbed = state {
            scrub_predictor(clock());
        }
        Ok(())
    }
}
