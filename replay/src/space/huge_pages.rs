//! Gives a replay huge pages where the application had them.
//!
//! Without them, a region that reaches all over its memory can take twice as long. So a replay that cannot get them
//! gives no time, unless the user accepts small pages.

use anyhow::{Result, anyhow, ensure};
use cere_dumps_format::dump::Snapshot;
use cere_process::{Access, Addr, ForeignMemory, PAGE, Span, SpanSet, sys};
use std::sync::LazyLock;

const HUGE_PAGE: u64 = 2 << 20;
const MADV_COLLAPSE: i32 = 25;
/// This share of the huge pages may be missing. The application need not have had every one either, since a dump says
/// only that a mapping had some.
const MAX_MISSING_SHARE: f64 = 0.1;

const SMALL_PAGES: &str = "CERE_SMALL_PAGES";
static ACCEPTS_SMALL_PAGES: LazyLock<bool> =
    LazyLock::new(|| std::env::var(SMALL_PAGES).is_ok_and(|value| value == "1"));

/// A worker must call this before it clears its environment.
pub fn read_setting() {
    LazyLock::force(&ACCEPTS_SMALL_PAGES);
}

/// A range that should be one huge page.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub span: Span,
    pub access: Access,
}

fn overlaps(set: &SpanSet, span: Span) -> bool {
    set.within(span).next().is_some()
}

/// Returns the huge pages that the call uses, and that stay in memory from one call to the next.
pub fn candidates(snapshot: &Snapshot, remapped: &SpanSet) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    for mapping in snapshot.mappings.iter().filter(|mapping| mapping.huge_pages && mapping.access.writable()) {
        let aligned = Span::new(Addr(mapping.span.start.0.next_multiple_of(HUGE_PAGE)), mapping.span.end);
        for span in aligned.pieces(HUGE_PAGE).filter(|piece| piece.len() == HUGE_PAGE) {
            let is_emptied_by_reset =
                overlaps(&snapshot.absent, span) || overlaps(&snapshot.never_written, span) || overlaps(remapped, span);
            if overlaps(&snapshot.working_set, span) && !is_emptied_by_reset {
                candidates.push(Candidate { span, access: mapping.access });
            }
        }
    }
    candidates
}

/// Turns the candidates, which must be accessible, into huge pages. Other threads may be using the memory in `busy`.
pub fn provide(memory: ForeignMemory, candidates: &[Candidate], busy: &SpanSet) -> Result<()> {
    let mut missing = 0;
    for &candidate in candidates {
        let advised = memory.advise(candidate.span, libc::MADV_HUGEPAGE);
        let collapsed = memory.advise(candidate.span, MADV_COLLAPSE);
        if (advised.is_ok() && collapsed.is_ok()) || overlaps(busy, candidate.span) {
            continue;
        }
        let is_huge = fault_in_again(memory, candidate).map_err(|errno| anyhow!("cannot map a huge page: {errno}"))?;
        if !is_huge {
            missing += 1;
        }
    }
    ensure!(
        *ACCEPTS_SMALL_PAGES || missing as f64 <= MAX_MISSING_SHARE * candidates.len() as f64,
        "the application had huge pages, and this machine refuses {missing} of the {} that the region uses, so its time would \
         not be the application's. See /sys/kernel/mm/transparent_hugepage/enabled, or set {SMALL_PAGES}=1 to time it on small pages",
        candidates.len()
    );
    Ok(())
}

/// Empties the range and fills it again, because before Linux 6.1 only the first touch of an empty range brings a huge
/// page. Returns whether it brought one.
fn fault_in_again(memory: ForeignMemory, Candidate { span, access }: Candidate) -> sys::Result<bool> {
    let bytes = memory.to_vec(span);
    memory.replace(span, access)?;
    // Kernels without huge pages reject this advice.
    let _ = memory.advise(span, libc::MADV_HUGEPAGE);
    // If touching the first byte brings the last page into memory too, the range has become a huge page.
    memory.write(span.start, &[0]);
    let mut is_huge = false;
    sys::residency(Span::page_of(span.end - PAGE), |_, is_resident| is_huge = is_resident)?;
    memory.write(span.start, &bytes);
    Ok(is_huge)
}
