//! Gives a replay huge pages where the application had them. Without them, a region that reaches all over its memory can
//! take twice as long, so a replay that cannot get them gives no time.

use anyhow::{Result, anyhow, ensure};
use cere_dumps_format::dump::Snapshot;
use cere_process::{Access, Addr, ForeignMemory, PAGE, Span, SpanSet, sys};
use std::sync::LazyLock;

const HUGE_PAGE: u64 = 2 << 20;
const MADV_COLLAPSE: i32 = 25;
/// The application need not have had every one either: a dump says only that a mapping had some.
const MAX_MISSING_SHARE: f64 = 0.1;

const SMALL_PAGES: &str = "CERE_SMALL_PAGES";
static ACCEPTS_SMALL_PAGES: LazyLock<bool> =
    LazyLock::new(|| std::env::var(SMALL_PAGES).is_ok_and(|value| value == "1"));

/// A worker must call this before it clears its environment.
pub fn read_setting() {
    LazyLock::force(&ACCEPTS_SMALL_PAGES);
}

/// The huge pages that the call uses, and that stay in memory from one call to the next.
pub fn candidates(snapshot: &Snapshot, disturbed: &SpanSet) -> Vec<(Span, Access)> {
    let mut found = Vec::new();
    for mapping in snapshot.mappings.iter().filter(|mapping| mapping.huge_pages && mapping.access.writable()) {
        let aligned = Span::new(Addr(mapping.span.start.0.next_multiple_of(HUGE_PAGE)), mapping.span.end);
        for huge in aligned.pieces(HUGE_PAGE).filter(|piece| piece.len() == HUGE_PAGE) {
            let meets = |set: &SpanSet| set.within(huge).next().is_some();
            let is_emptied = meets(&snapshot.absent) || meets(&snapshot.never_written) || meets(disturbed);
            if meets(&snapshot.working_set) && !is_emptied {
                found.push((huge, mapping.access));
            }
        }
    }
    found
}

/// The candidates must be accessible. Other threads may be using what is in `busy`.
pub fn provide(memory: ForeignMemory, candidates: &[(Span, Access)], busy: &SpanSet) -> Result<()> {
    let mut missing = 0;
    for &(huge, access) in candidates {
        let is_collapsed = memory.advise(huge, libc::MADV_HUGEPAGE).and(memory.advise(huge, MADV_COLLAPSE)).is_ok();
        if !is_collapsed && busy.within(huge).next().is_none() {
            let is_huge = fault_in_again(memory, huge, access);
            missing += usize::from(!is_huge.map_err(|errno| anyhow!("cannot map a huge page: {errno}"))?);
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

/// Before Linux 6.1, only the first touch of an empty range brings a huge page. Returns whether it did.
fn fault_in_again(memory: ForeignMemory, huge: Span, access: Access) -> sys::Result<bool> {
    let bytes = memory.to_vec(huge);
    memory.replace(huge, access)?;
    // Kernels without huge pages reject the advice.
    let _ = memory.advise(huge, libc::MADV_HUGEPAGE);
    memory.write(huge.start, &[0]);
    let mut reaches_the_end = false;
    sys::residency(Span::page_of(huge.end - PAGE), |_, resident| reaches_the_end = resident)?;
    memory.write(huge.start, &bytes);
    Ok(reaches_the_end)
}
