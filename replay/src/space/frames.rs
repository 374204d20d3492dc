//! Makes a dump's scattered pages as slow to reach as they were among the application's other pages.
//!
//! A dump leaves out the pages that lay between the region's. The processor notices that, through the physical frames
//! that the pages get and through its prefetcher, and a plain replay would be quicker than the application.

use cere_dumps_format::dump::Snapshot;
use cere_process::{Access, ForeignMemory, PAGE, Span, SpanSet, heap, sys};

/// A working set counts as scattered from this many runs of pages on. Fewer fit in the TLB, wherever their frames lie.
const SCATTERED_RUNS: usize = 64;
/// Frames that are this far apart share no cache line in a hypervisor's page table.
const SPACING: u64 = 9 * PAGE;
const MAX_SPACER_PAGES: u64 = 16_384;
const MAX_NEIGHBOURS: usize = 16_384;

fn is_scattered(working_set: &SpanSet) -> bool {
    working_set.span_count() >= SCATTERED_RUNS
}

/// Gives the stored pages their physical memory.
///
/// Scattered pages would get neighbouring frames, and be up to a fifth quicker to reach than in the application. So
/// spacer pages take the frames in between, and are released at the end.
pub fn populate(memory: ForeignMemory, stored: &SpanSet, working_set: &SpanSet) -> sys::Result<()> {
    let spacers = heap::pages(MAX_SPACER_PAGES * PAGE)?;
    let _ = memory.advise(spacers, libc::MADV_NOHUGEPAGE);
    let mut unused = spacers;
    let mut runs = stored.iter().peekable();
    while let Some(run) = runs.next() {
        // One call for a run is far quicker than a fault for each page. Kernels before 5.14 reject it, and fault later.
        let _ = memory.advise(run, libc::MADV_POPULATE_WRITE);
        if is_scattered(working_set)
            && let Some(next) = runs.peek()
        {
            let wanted = (next.start - run.end).min(SPACING.saturating_sub(run.len()));
            let spacer = Span::at(unused.start, wanted.min(unused.len()));
            let _ = memory.advise(spacer, libc::MADV_POPULATE_WRITE);
            unused.start = spacer.end;
        }
    }
    memory.unmap(spacers)
}

/// Returns the page after each run of a scattered working set, where that page is plain data and is not taken.
///
/// Intel's processors fetch ahead into the next page if it is in memory, and a replay without it is up to a quarter
/// quicker. A dump does not say whether that page was in memory, so we assume that it was if the run's last page had
/// been written.
pub fn neighbours(snapshot: &Snapshot, is_taken: impl Fn(Span) -> bool) -> Vec<Span> {
    if !is_scattered(&snapshot.working_set) {
        return Vec::new();
    }
    let data = snapshot.mappings.iter().filter(|mapping| mapping.access == Access::READ_WRITE);
    let runs = data.flat_map(|data| snapshot.working_set.within(data.span).filter(|run| run.end < data.span.end));
    let written = runs.filter(|run| !snapshot.never_written.contains(run.end - PAGE));
    let next_pages = written.map(|run| Span::at(run.end, PAGE));
    next_pages.filter(|&page| !is_taken(page)).take(MAX_NEIGHBOURS).collect()
}
