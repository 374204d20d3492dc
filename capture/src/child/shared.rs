//! Gives a waiting child its own copies of shared memory, which the application is about to change.

use cere_process::maps::Area;
use cere_process::sys::{self, Result};
use cere_process::{ForeignMemory, PAGE, Span, SpanSet, heap};

/// The copies take no more memory than this. The smallest mappings go first.
const MAX_BYTES: u64 = 256 << 20;

/// Returns the writable mappings that are still shared. The caller must be a new clone.
pub fn copy_all(areas: &[Area]) -> SpanSet {
    // SAFETY: this process has one thread, and each mapping keeps its bytes.
    let memory = unsafe { ForeignMemory::claim(&[]) };
    let is_shared_data = |area: &&Area| area.shared && area.access.writable() && !area.device;
    let mut spans: Vec<_> = areas.iter().filter(is_shared_data).map(|area| area.span).collect();
    spans.retain(|span| !heap::OWN.contains(span.start));
    spans.sort_by_key(|span| span.len());

    let mut still_shared = SpanSet::default();
    let mut bytes = 0;
    for span in spans {
        bytes += span.len();
        if bytes > MAX_BYTES || make_private(span, memory).is_err() {
            still_shared.insert(span);
        }
    }
    still_shared
}

fn make_private(span: Span, memory: ForeignMemory) -> Result<()> {
    let copy = heap::pages(span.len())?;
    let mut bytes = [0; PAGE as usize];
    for (from, to) in span.pages().zip(copy.pages()) {
        // A page past the end of its file cannot be read, by the region either.
        if sys::peek(from.start, &mut bytes).is_ok() {
            memory.write(to.start, &bytes);
        }
    }
    memory.relocate(copy, span)
}
