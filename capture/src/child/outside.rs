//! Answers a tracked region's input, output and readings of clocks from the record of the application's own call.

use super::job::Outside;
use super::tracker::Tracker;
use cere_dumps_format::dump::Failure;
use cere_process::exchanges::{self, Exchange, Playback, ProgramMemory, Unanswered};
use cere_process::{Addr, ForeignMemory, Span, sys};

pub struct OutsideWorld {
    memory: ForeignMemory,
    asks_for_record: bool,
    record: &'static [Exchange],
    playback: Playback<'static>,
}

impl OutsideWorld {
    pub fn new(memory: ForeignMemory, outside: Outside) -> Self {
        let record = if let Outside::Recorded(record) = outside { record } else { &[] };
        let asks_for_record = matches!(outside, Outside::AskForRecord);
        Self { memory, asks_for_record, record, playback: Playback::new(record) }
    }

    /// Returns the call's result, or `None` if the record has nothing to say about the call.
    pub fn answer(
        &mut self,
        number: u64,
        arguments: [u64; 6],
        thread: u32,
        tracker: &mut Tracker,
    ) -> Result<Option<i64>, Failure> {
        // Only the thread that calls the region is recorded, so a team's workers read their clocks live.
        let is_clock = exchanges::is_clock(number as i64);
        if !exchanges::is_known(number, arguments) || (is_clock && thread != 0) {
            return Ok(None);
        }
        if self.asks_for_record {
            return Err(Failure::NeedsRecord);
        }
        let mut memory = TrackedMemory { memory: self.memory, tracker, failure: None };
        let answer = self.playback.answer(number, arguments, &mut memory);
        if let Some(failure) = memory.failure {
            return Err(failure);
        }
        match answer {
            Ok(exchange) => Ok(Some(exchange.result)),
            Err(Unanswered::OtherContent) if !is_clock => Err(not_repeatable(number)),
            Err(_) => Ok(None),
        }
    }

    /// Returns the record for the dump. It fails if the region has left out some of the application's input or output.
    pub fn finish(&self) -> Result<Vec<Exchange>, Failure> {
        match self.playback.outstanding() {
            Some(exchange) => Err(not_repeatable(exchange.number as u64)),
            None => Ok(self.record.to_vec()),
        }
    }
}

fn not_repeatable(number: u64) -> Failure {
    Failure::NotRepeatable(format!("a call of `{}`", sys::name(number)))
}

/// The application's memory, whose pages are brought in before they are used.
struct TrackedMemory<'a> {
    memory: ForeignMemory,
    tracker: &'a mut Tracker,
    failure: Option<Failure>,
}

impl TrackedMemory<'_> {
    fn load(&mut self, span: Span) -> Option<()> {
        self.tracker.load(span).map_err(|failure| self.failure = Some(failure)).ok()
    }
}

impl ProgramMemory for TrackedMemory<'_> {
    fn append(&mut self, span: Span, to: &mut Vec<u8>) -> Option<()> {
        self.load(span)?;
        self.memory.append_to(span, to);
        Some(())
    }

    fn write(&mut self, at: Addr, bytes: &[u8]) -> Option<()> {
        self.load(Span::at(at, bytes.len() as u64))?;
        self.memory.write(at, bytes);
        Some(())
    }
}
