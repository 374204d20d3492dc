//! Learns which thread uses which pages, from one call in which every page faults once.
//!
//! A thread's data must start in its own caches, as it does in the application. The dump cannot say whose data a page
//! holds, since that depends on the number of threads.

use super::pool;
use cere_process::arch::Context;
use cere_process::{Access, Addr, ForeignMemory, Lock, PAGE, Span, SpanSet};

/// Pages are opened in pieces so large that there are at most this many. Each open piece beside a closed one costs a
/// mapping, and the kernel allows 65,530.
const MAX_PIECES: u64 = 8192;

/// Some pages, and the thread that touched them first.
pub struct FirstUse {
    pub pages: Span,
    pub pool_number: usize,
}

struct Tracker {
    memory: ForeignMemory,
    watched: SpanSet,
    /// The watched pages that no thread has touched yet.
    closed: SpanSet,
    piece_bytes: u64,
    first_uses: Vec<FirstUse>,
}

static TRACKER: Lock<Option<Tracker>> = Lock::new(None);

/// Runs `call`, and notes which thread touches each of `pages` first. The pages are readable and writable before and
/// after.
pub fn learn<T>(memory: ForeignMemory, pages: &SpanSet, call: impl FnOnce() -> T) -> (T, Vec<FirstUse>) {
    let piece_bytes = (pages.bytes() / MAX_PIECES).next_multiple_of(PAGE).max(PAGE);
    let tracker =
        Tracker { memory, watched: pages.clone(), closed: pages.clone(), piece_bytes, first_uses: Vec::new() };
    TRACKER.with(|state| *state = Some(tracker));
    protect(memory, pages, Access::NONE);
    let result = call();
    protect(memory, pages, Access::READ_WRITE);
    let first_uses = TRACKER.with(Option::take).map(|tracker| tracker.first_uses);
    (result, first_uses.unwrap_or_default())
}

/// A failure is no error, since a page that stays open is simply left to thread 0.
fn protect(memory: ForeignMemory, pages: &SpanSet, access: Access) {
    for span in pages.iter() {
        let _ = memory.protect(span, access);
    }
}

/// Opens the piece around `address` for the thread that has faulted there. Returns false if the fault is not of our
/// making.
pub fn handle_fault(address: Addr, context: &Context) -> bool {
    TRACKER.with(|tracker| match tracker {
        Some(tracker) if tracker.watched.contains(address) => {
            tracker.open_piece(address, pool::number_of(context));
            true
        }
        _ => false,
    })
}

impl Tracker {
    /// Another thread may have opened the piece since the fault, and there is then nothing left to do.
    fn open_piece(&mut self, address: Addr, pool_number: usize) {
        let piece = Span::at(Addr(address.0 / self.piece_bytes * self.piece_bytes), self.piece_bytes);
        for pages in self.closed.within(piece) {
            if self.memory.protect(pages, Access::READ_WRITE).is_err() {
                // The mappings are used up. Opening everything merges them again, and ends the learning.
                protect(self.memory, &self.watched, Access::READ_WRITE);
            }
            self.first_uses.push(FirstUse { pages, pool_number });
        }
        self.closed.remove(piece);
    }
}
