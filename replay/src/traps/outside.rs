//! Answers a replayed region's input, output and readings of clocks from its dump's record.

use cere_dumps_format::dump::Dump;
use cere_process::exchanges::{Exchange, Playback, ProgramMemory, Unanswered};
use cere_process::questions::Asked;
use cere_process::{Addr, ForeignMemory, PAGE, Span, sys};
use cere_replay_protocol::Fault;

pub struct OutsideWorld {
    memory: Memory,
    playback: Playback<'static>,
}

impl OutsideWorld {
    pub fn new(dump: &'static Dump, memory: ForeignMemory) -> Self {
        Self { memory: Memory(memory), playback: Playback::new(&dump.exchanges) }
    }

    pub fn rewind(&mut self) {
        self.playback.rewind();
    }

    /// Fails if the call that has just ended left out some of the application's input or output.
    pub fn check_complete(&self) -> Result<(), Fault> {
        match self.playback.outstanding() {
            Some(missing) => Err(Fault::Wrong(format!("left out a call of `{}`", sys::name(missing.number as u64)))),
            None => Ok(()),
        }
    }

    pub fn exchange(&mut self, number: u64, arguments: [u64; 6]) -> Result<&'static Exchange, Fault> {
        self.playback.answer(number, arguments, &mut self.memory).map_err(|unanswered| {
            let name = sys::name(number);
            Fault::Wrong(match unanswered {
                Unanswered::OtherCall => format!("made the system call `{name}`, which the application did not"),
                Unanswered::OtherContent => format!("gave other bytes to `{name}` than the application"),
            })
        })
    }

    /// Returns `None` if this is not the next reading that the application took.
    pub fn recorded_reading(&mut self, number: u64, arguments: [u64; 6]) -> Option<i64> {
        self.playback.answer(number, arguments, &mut self.memory).ok().map(|exchange| exchange.result)
    }

    pub fn live_reading(&self, asked: &Asked) -> i64 {
        let mut room = [0; PAGE as usize];
        let (result, bytes) = asked.ask_kernel(&mut room);
        if !bytes.is_empty() {
            self.memory.0.write(asked.destination(), bytes);
        }
        result
    }
}

/// A buffer outside the dump faults, as it would if the region touched it itself.
struct Memory(ForeignMemory);

impl ProgramMemory for Memory {
    fn append(&mut self, span: Span, to: &mut Vec<u8>) -> Option<()> {
        self.0.append_to(span, to);
        Some(())
    }

    fn write(&mut self, at: Addr, bytes: &[u8]) -> Option<()> {
        self.0.write(at, bytes);
        Some(())
    }
}
