//! Carries out the memory calls that a tracked region makes, and records them for the loader.

use super::failed_to;
use super::layout::Layout;
use super::tracker::Tracker;
use cere_dumps_format::dump::Failure;
use cere_process::arch::Context;
use cere_process::calls::{self, Call, HeapChange, KernelState, Recorded};
use cere_process::{Access, Addr, ForeignMemory, Span, SpanSet, heap};

const MAX_CALLS: usize = 1 << 20;

pub struct Emulator {
    memory: ForeignMemory,
    kernel: KernelState,
    readable_at_entry: SpanSet,
    pub calls: Vec<Recorded>,
    /// What the call has mapped, and can still read.
    pub fresh: SpanSet,
}

impl Emulator {
    pub fn new(memory: ForeignMemory, kernel: KernelState, layout: &Layout) -> Self {
        let readable = layout.mappings.iter().filter(|mapping| mapping.access.readable());
        let readable_at_entry = readable.map(|mapping| mapping.span).collect();
        Self { memory, kernel, readable_at_entry, calls: Vec::new(), fresh: SpanSet::default() }
    }

    pub fn perform(&mut self, context: &mut Context, tracker: &mut Tracker) -> Result<(), Failure> {
        let (number, arguments) = context.trapped_call();
        let call = Call::decode(number, arguments).ok_or(Failure::SystemCall(number))?;
        if self.calls.len() == MAX_CALLS {
            return Err(Failure::Other(format!("one invocation makes more than {MAX_CALLS} system calls")));
        }
        let memory = self.memory;
        let as_asked = || memory.call(number as i64, arguments);
        let result = match call {
            Call::Break(to) => Ok(self.move_break(to, tracker).0),
            Call::Map { bytes, access } => {
                as_asked().inspect(|&at| self.replaced(Span::at(Addr(at), bytes), access, tracker))
            }
            Call::Unmap(span) => as_asked().inspect(|_| self.replaced(span, Access::NONE, tracker)),
            // On tracked memory the real call would bring the old bytes back, in place of zeros.
            Call::Discard(span) => memory
                .replace(span, Access::READ_WRITE)
                .map(|()| 0)
                .inspect(|_| self.replaced(span, Access::READ_WRITE, tracker)),
            Call::Remap { from, bytes } => {
                self.make_plain(from, tracker)?;
                as_asked().inspect(|&at| {
                    self.replaced(from, Access::NONE, tracker);
                    self.replaced(Span::at(Addr(at), bytes), Access::READ_WRITE, tracker);
                })
            }
            Call::Protect(span, _) if self.holds_old_memory(span, tracker) => {
                return Err(Failure::Other("it changes the protection of memory that was in use before it".into()));
            }
            Call::Protect(span, access) => as_asked().inspect(|_| self.replaced(span, access, tracker)),
            Call::SignalMask { how, new, old } => {
                [new, old].into_iter().try_for_each(|word| tracker.load(Span::at(word, 8)))?;
                self.kernel.mask_signals(memory, how, new, old);
                Ok(0)
            }
            Call::Nothing => Ok(0),
        };
        let result = calls::raw(result);
        self.calls.push(Recorded { call, result });
        context.return_from_call(result);
        Ok(())
    }

    fn replaced(&mut self, span: Span, access: Access, tracker: &mut Tracker) {
        tracker.release(span);
        if access.readable() { self.fresh.insert(span) } else { self.fresh.remove(span) }
    }

    fn holds_old_memory(&self, span: Span, tracker: &Tracker) -> bool {
        tracker.released().gaps(span).into_iter().any(|kept| self.readable_at_entry.within(kept).next().is_some())
    }

    fn move_break(&mut self, to: Addr, tracker: &mut Tracker) -> Addr {
        let moved = match self.kernel.heap_change(to) {
            HeapChange::Grew(span) => {
                self.memory.occupy(span, Access::READ_WRITE).map(|()| self.replaced(span, Access::READ_WRITE, tracker))
            }
            HeapChange::Shrank(span) => self.memory.unmap(span).map(|()| self.replaced(span, Access::NONE, tracker)),
            HeapChange::Same => Ok(()),
        };
        if moved.is_ok() && to.0 != 0 {
            self.kernel.heap_end = to;
        }
        self.kernel.heap_end
    }

    /// Turns tracked pages into one ordinary mapping with the same bytes, which the kernel can move. Untouched pages
    /// would otherwise arrive as zeros.
    fn make_plain(&self, span: Span, tracker: &mut Tracker) -> Result<(), Failure> {
        if self.holds_old_memory(span, tracker) {
            tracker.load(span)?;
            let copy = heap::pages(span.len()).map_err(failed_to("copy a mapping"))?;
            self.memory.copy(span, copy.start);
            self.memory.relocate(copy, span).map_err(failed_to("copy a mapping"))?;
        }
        Ok(())
    }
}
