//! Carries out the memory calls that a tracked region makes, and records them for the loader.

use super::failure::failed_to;
use super::layout::Layout;
use super::tracker::Tracker;
use cere_dumps_format::dump::Failure;
use cere_process::calls::{self, Call, HeapChange, KernelState, Recorded};
use cere_process::{Access, Addr, ForeignMemory, Span, SpanSet, heap, sys};

const MAX_CALLS: usize = 1 << 20;

pub struct Emulator {
    memory: ForeignMemory,
    kernel: KernelState,
    readable_at_entry: SpanSet,
    pub calls: Vec<Recorded>,
    /// What the region has mapped, and can still read.
    pub fresh: SpanSet,
}

impl Emulator {
    pub fn new(memory: ForeignMemory, kernel: KernelState, layout: &Layout) -> Self {
        let readable = layout.mappings.iter().filter(|mapping| mapping.access.readable());
        let readable_at_entry = readable.map(|mapping| mapping.span).collect();
        Self { memory, kernel, readable_at_entry, calls: Vec::new(), fresh: SpanSet::default() }
    }

    /// Returns the call's result. It fails if the call is one that a replay cannot repeat.
    pub fn perform(&mut self, number: u64, arguments: [u64; 6], tracker: &mut Tracker) -> Result<i64, Failure> {
        let call = Call::decode(number, arguments).ok_or(Failure::SystemCall(number))?;
        if self.calls.len() == MAX_CALLS {
            return Err(Failure::Other(format!("one invocation makes more than {MAX_CALLS} system calls")));
        }
        self.prepare_for(call, tracker)?;
        let result = calls::raw(self.carry_out(call, number, arguments, tracker));
        self.calls.push(Recorded { call, result });
        Ok(result)
    }

    /// Brings in the hidden pages that the call needs.
    fn prepare_for(&self, call: Call, tracker: &mut Tracker) -> Result<(), Failure> {
        match call {
            Call::Remap { from, .. } if self.holds_old_memory(from, tracker) => self.make_plain(from, tracker),
            Call::Protect(span, _) if self.holds_old_memory(span, tracker) => {
                Err(Failure::Other("it changes the protection of memory that was in use before it".into()))
            }
            Call::SignalMask { new, old, .. } => {
                tracker.load(Span::at(new, size_of::<u64>() as u64))?;
                tracker.load(Span::at(old, size_of::<u64>() as u64))
            }
            _ => Ok(()),
        }
    }

    /// An error is the call's own, and goes back to the region.
    fn carry_out(&mut self, call: Call, number: u64, arguments: [u64; 6], tracker: &mut Tracker) -> sys::Result<u64> {
        let memory = self.memory;
        let as_asked = || memory.perform(number, arguments);
        match call {
            Call::Break(to) => Ok(self.move_break(to, tracker).0),
            Call::Map { bytes, access } => {
                let start = as_asked()?;
                self.note_replaced(Span::at(Addr(start), bytes), access, tracker);
                Ok(start)
            }
            Call::Unmap(span) => {
                as_asked()?;
                self.note_replaced(span, Access::NONE, tracker);
                Ok(0)
            }
            Call::Discard(span) => {
                // After the real call, the next fault on tracked memory would bring the old bytes back, in place of zeros.
                memory.replace(span, Access::READ_WRITE)?;
                self.note_replaced(span, Access::READ_WRITE, tracker);
                Ok(0)
            }
            Call::Remap { from, bytes } => {
                let start = as_asked()?;
                self.note_replaced(from, Access::NONE, tracker);
                self.note_replaced(Span::at(Addr(start), bytes), Access::READ_WRITE, tracker);
                Ok(start)
            }
            Call::Protect(span, access) => {
                as_asked()?;
                self.note_replaced(span, access, tracker);
                Ok(0)
            }
            Call::SignalMask { how, new, old } => {
                self.kernel.mask_signals(memory, how, new, old);
                Ok(0)
            }
            Call::Nothing => Ok(0),
        }
    }

    /// Notes that `span` holds nothing from before the region any more.
    fn note_replaced(&mut self, span: Span, access: Access, tracker: &mut Tracker) {
        tracker.release(span);
        if access.readable() {
            self.fresh.insert(span);
        } else {
            self.fresh.remove(span);
        }
    }

    /// Whether some of `span` still has the content that it had at the region's entry.
    fn holds_old_memory(&self, span: Span, tracker: &Tracker) -> bool {
        tracker.released().gaps(span).into_iter().any(|kept| self.readable_at_entry.within(kept).next().is_some())
    }

    /// Does as `brk` does, which returns the old break if it fails.
    fn move_break(&mut self, to: Addr, tracker: &mut Tracker) -> Addr {
        if to.0 != 0 && self.resize_heap(to, tracker).is_ok() {
            self.kernel.heap_end = to;
        }
        self.kernel.heap_end
    }

    fn resize_heap(&mut self, to: Addr, tracker: &mut Tracker) -> sys::Result<()> {
        match self.kernel.heap_change(to) {
            HeapChange::Grew(span) => {
                self.memory.occupy(span, Access::READ_WRITE)?;
                self.note_replaced(span, Access::READ_WRITE, tracker);
            }
            HeapChange::Shrank(span) => {
                self.memory.unmap(span)?;
                self.note_replaced(span, Access::NONE, tracker);
            }
            HeapChange::Same => {}
        }
        Ok(())
    }

    /// Turns tracked pages into one ordinary mapping with the same bytes, which the kernel can move. Untouched pages would
    /// otherwise arrive as zeros.
    fn make_plain(&self, span: Span, tracker: &mut Tracker) -> Result<(), Failure> {
        tracker.load(span)?;
        let copy = heap::pages(span.len()).map_err(failed_to("copy a mapping"))?;
        self.memory.copy(span, copy.start);
        self.memory.relocate(copy, span).map_err(failed_to("copy a mapping"))
    }
}
