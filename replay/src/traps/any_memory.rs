//! Serves the allocator of a replay that does not allocate as the application did, so that the record is of no use.
//!
//! Nothing of the application's is really unmapped, since the next reset needs those pages. They are only emptied, which costs
//! the same page faults.

use cere_dumps_format::dump::Snapshot;
use cere_process::calls::{self, Call, HeapChange, KernelState};
use cere_process::{Access, Addr, ForeignMemory, Span, SpanSet};

pub struct AnyMemory {
    snapshot: &'static Snapshot,
    memory: ForeignMemory,
    kernel: KernelState,
    /// The addresses that are the application's, or that its heap has grown into.
    reserved: SpanSet,
    /// What the present call has mapped, and what it has added to a heap.
    mapped: SpanSet,
    grown: SpanSet,
    /// Whether a page that the dump lacks reads as zeros. The allocator hands out pages that the application left alone, so
    /// this is right once the code itself is known to stay within the dump.
    pub makes_up_pages: bool,
    made_up: SpanSet,
}

impl AnyMemory {
    pub fn new(snapshot: &'static Snapshot, memory: ForeignMemory) -> Self {
        let mut reserved = calls::disturbed_by(snapshot.kernel, &snapshot.calls);
        reserved.extend(snapshot.mappings.iter().map(|mapping| mapping.span));
        let [mapped, grown, made_up] = Default::default();
        Self { snapshot, memory, kernel: snapshot.kernel, reserved, mapped, grown, makes_up_pages: false, made_up }
    }

    /// Undoes what a reset knows nothing of. The reset comes first.
    pub fn rewind(&mut self) {
        self.kernel = self.snapshot.kernel;
        for span in std::mem::take(&mut self.mapped).iter() {
            let _ = self.memory.unmap(span);
        }
        for span in std::mem::take(&mut self.grown).iter().flat_map(|span| self.snapshot.saved.gaps(span)) {
            let _ = self.memory.advise(span, libc::MADV_DONTNEED);
        }
        for span in self.made_up.iter().filter(|&span| self.memory.protect(span, Access::READ_WRITE).is_ok()) {
            self.memory.fill(span, 0);
        }
    }

    /// Returns whether the access that has faulted at `address` can be made again.
    pub fn make_up_page(&mut self, address: Addr) -> bool {
        let mut writable = self.snapshot.mappings.iter().filter(|mapping| mapping.access == Access::READ_WRITE);
        let page = Span::page_of(address);
        let is_missing =
            !self.snapshot.saved.contains(address) && writable.any(|mapping| mapping.span.contains(address));
        if !self.makes_up_pages || !is_missing || self.made_up.contains(address) {
            return false;
        }
        self.made_up.insert(page);
        self.memory.protect(page, Access::READ_WRITE).is_ok()
    }

    /// Returns the result of a call that rearranges memory, and `None` for any other.
    pub fn serve(&mut self, number: u64, arguments: [u64; 6]) -> Option<i64> {
        let memory = self.memory;
        let perform = || calls::raw(memory.perform(number, arguments));
        let is_own = |span| self.mapped.gaps(span).is_empty();
        let is_fixed = arguments[3] as i32 & libc::MAP_FIXED != 0;
        Some(match Call::decode(number, arguments)? {
            Call::Break(end) => self.move_break(end).0 as i64,
            Call::Map { bytes, .. } if !is_fixed => self.note_mapped(perform(), bytes, None),
            Call::Remap { from, bytes } if is_own(from) => self.note_mapped(perform(), bytes, Some(from)),
            // glibc then copies the block.
            Call::Remap { .. } => -i64::from(libc::ENOMEM),
            Call::Unmap(span) if is_own(span) => {
                self.mapped.remove(span);
                perform()
            }
            Call::Unmap(span) | Call::Discard(span) => calls::raw(memory.advise(span, libc::MADV_DONTNEED).map(|()| 0)),
            Call::Protect(span, _) if is_own(span) => perform(),
            Call::Protect(span, Access::READ_WRITE) => {
                self.grown.insert(span);
                perform()
            }
            Call::SignalMask { how, new, old } => {
                self.kernel.mask_signals(memory, how, new, old);
                0
            }
            Call::Nothing => 0,
            Call::Map { .. } | Call::Protect(..) => return None,
        })
    }

    fn note_mapped(&mut self, result: i64, bytes: u64, gone: Option<Span>) -> i64 {
        if result >= 0 {
            gone.into_iter().for_each(|span| self.mapped.remove(span));
            self.mapped.insert(Span::at(Addr(result as u64), bytes));
        }
        result
    }

    /// Returns the new break, or the old one if something is in the way.
    fn move_break(&mut self, end: Addr) -> Addr {
        match self.kernel.heap_change(end) {
            HeapChange::Grew(span) => {
                for gap in self.reserved.gaps(span) {
                    if self.memory.occupy(gap, Access::NONE).is_err() {
                        return self.kernel.heap_end;
                    }
                    self.reserved.insert(gap);
                }
                self.grown.insert(span);
                let _ = self.memory.protect(span, Access::READ_WRITE);
            }
            HeapChange::Shrank(span) => drop(self.memory.advise(span, libc::MADV_DONTNEED)),
            HeapChange::Same => {}
        }
        if end != Addr(0) {
            self.kernel.heap_end = end;
        }
        self.kernel.heap_end
    }
}
