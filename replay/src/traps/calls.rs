//! Repeats the system calls by which the captured region rearranged its memory, with the same effects and results.

use cere_dumps_format::dump::Dump;
use cere_process::calls::{Call, HeapChange, KernelState, Recorded};
use cere_process::{Access, Addr, ForeignMemory, Span, sys};
use cere_replay_protocol::Fault;

/// One thread's calls, in order.
#[derive(Clone, Default)]
struct Queue {
    calls: Vec<Recorded>,
    made: usize,
}

pub struct RecordedCalls {
    /// The position of a queue is its thread's number.
    queues: Vec<Queue>,
    /// What the kernel would know about the application by now.
    kernel: KernelState,
}

impl RecordedCalls {
    pub fn new(dump: &Dump) -> Self {
        let mut queues = Vec::new();
        for (position, &call) in dump.snapshot.calls.iter().enumerate() {
            let caller = dump.team.as_ref().and_then(|team| team.callers.get(position));
            let thread = caller.map_or(0, |&thread| thread as usize);
            if queues.len() <= thread {
                queues.resize(thread + 1, Queue::default());
            }
            queues[thread].calls.push(call);
        }
        Self { queues, kernel: dump.snapshot.kernel }
    }

    pub fn rewind(&mut self, kernel_at_entry: KernelState) {
        self.kernel = kernel_at_entry;
        for queue in &mut self.queues {
            queue.made = 0;
        }
    }

    pub fn are_all_made(&self) -> bool {
        self.queues.iter().all(|queue| queue.made == queue.calls.len())
    }

    /// Carries out a trapped call, which must be the next one that `thread` made in the capture, and returns its
    /// result.
    pub fn repeat_next(
        &mut self,
        thread: usize,
        number: u64,
        arguments: [u64; 6],
        memory: ForeignMemory,
    ) -> Result<i64, Fault> {
        let next = self.queues.get(thread).and_then(|queue| queue.calls.get(queue.made));
        let recorded = match next {
            Some(&recorded) if Some(recorded.call) == Call::decode(number, arguments) => recorded,
            _ => return Err(unexpected(number, arguments)),
        };
        // A call that failed in the application had no effect.
        if recorded.result >= 0 {
            self.repeat_effect(recorded, memory).map_err(|errno| {
                Fault::Failed(format!("cannot repeat the region's `{}`: {errno}", sys::name(number)))
            })?;
        }
        self.queues[thread].made += 1;
        Ok(recorded.result)
    }

    /// Every address that this changes was reserved for the application before the first call.
    fn repeat_effect(&mut self, recorded: Recorded, memory: ForeignMemory) -> sys::Result<()> {
        let result = Addr(recorded.result as u64);
        match recorded.call {
            Call::Break(_) => {
                let change = self.kernel.heap_change(result);
                self.kernel.heap_end = result;
                match change {
                    HeapChange::Grew(span) => memory.replace(span, Access::READ_WRITE),
                    HeapChange::Shrank(span) => memory.unmap(span),
                    HeapChange::Same => Ok(()),
                }
            }
            Call::Map { bytes, access } => memory.replace(Span::at(result, bytes), access),
            Call::Unmap(span) => memory.unmap(span),
            Call::Protect(span, access) => memory.protect(span, access),
            Call::Discard(span) => memory.replace(span, Access::READ_WRITE),
            Call::Remap { from, bytes } => {
                let to = Span::at(result, bytes);
                // A mapping can grow in place only into free addresses, and we have reserved those.
                if to.start == from.start && to.end > from.end {
                    memory.unmap(Span::new(from.end, to.end))?;
                }
                memory.relocate(from, to)
            }
            Call::SignalMask { how, new, old } => {
                self.kernel.mask_signals(memory, how, new, old);
                Ok(())
            }
            Call::Nothing => Ok(()),
        }
    }
}

/// Returns the fault for a system call that the application did not make.
pub fn unexpected(number: u64, arguments: [u64; 6]) -> Fault {
    let how = format!("made the system call `{}`, which the application did not", sys::name(number));
    match Call::decode(number, arguments) {
        // `abort` starts by changing the signal mask, or by asking whom to send its signal to.
        Some(Call::SignalMask { .. }) => Fault::Crashed(how),
        None if [libc::SYS_gettid, libc::SYS_getpid].contains(&(number as i64)) => Fault::Crashed(how),
        Some(_) => Fault::Strayed(how),
        None => Fault::Wrong(how),
    }
}
