//! Lets a child read the application's large mappings where they are, so that cloning need not copy their page tables.
//!
//! A clone costs time for every page that the application has, touched or not. Afterwards each of those pages also faults once
//! more when the application writes it. But while all of the application waits for the child, its own memory stays as it was at
//! the region's entry. So the large mappings are left out of the clone, and the tracker fetches their pages from the application.

use super::originals::Source;
use cere_process::maps::Area;
use cere_process::{Access, Addr, Span, SpanSet, arch, heap, raw};

/// Less memory than this costs a clone little.
const LEAST_BYTES: u64 = 1 << 20;

pub struct Lent {
    pub spans: SpanSet,
    pub source: Source,
}

/// Returns the large parts of plain mappings that a clone can do without, if it uses only the `needed` spans.
pub fn large_parts(areas: &[Area], needed: &[Span]) -> Vec<Span> {
    let is_plain = |area: &Area| {
        let is_special = area.shared || area.device || area.sealed || area.not_inherited || area.name == b"[stack]";
        area.inode == 0 && area.access == Access::READ_WRITE && !is_special
    };
    // The kernel merges neighbouring mappings, so a program's first large block often shares one with a thread's variables
    // and the dynamic linker's. Those lie close to what is needed.
    let with_neighbours = |span: &Span| {
        let start = Addr(span.start.0.saturating_sub(LEAST_BYTES));
        Span::new(start.page_down(), (span.end + LEAST_BYTES).page_up())
    };
    let ours = [heap::OWN, arch::own_object()];
    let kept: SpanSet = needed.iter().chain(&ours).map(with_neighbours).collect();
    let parts = areas.iter().filter(|area| is_plain(area)).flat_map(|area| kept.gaps(area.span));
    parts.filter(|part| part.len() >= LEAST_BYTES).collect()
}

impl Lent {
    /// Keeps the large mappings from the next clone, but for the `needed` spans, which the child uses before it tracks.
    /// The application must have no thread that runs on meanwhile.
    pub fn withhold(areas: &[Area], needed: &[Span]) -> Option<Self> {
        // A program that has switched off its core dumps may not open its own memory.
        let source = Source::of_this_process().ok()?;
        // SAFETY: the advice changes only what a clone gets, and `give_back` lifts it before the application goes on.
        let is_withheld = |&span: &Span| unsafe { raw::advise(span, libc::MADV_DONTFORK) }.is_ok();
        Some(Self { spans: large_parts(areas, needed).into_iter().filter(is_withheld).collect(), source })
    }

    /// The application calls this after cloning.
    pub fn give_back(self) {
        for span in self.spans.iter() {
            // SAFETY: this lifts our own advice. The application had given none.
            let _ = unsafe { raw::advise(span, libc::MADV_DOFORK) };
        }
    }
}
