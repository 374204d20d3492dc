//! Tries variants in a worker whose own replay has been verified.
//!
//! The application's code runs once more, and leaves a [`mod@reference`]. Each variant is then [placed](place) beside
//! it, and must leave the same memory. It is timed in turns with the baseline, which is the same IR compiled as the
//! application was.
//!
//! A team's result depends on the order of its threads, and the tolerance for that could hide a variant that rounds
//! differently. So a parallel region is compared on one thread, like a serial one, and must then also pass with its
//! team.
//!
//! On a [`slice`], a variant is a set of whole [`units`].

mod counters;
pub mod debugging;
mod floats;
mod freed_memory;
mod new_heap;
mod pairing;
mod place;
mod reference;
mod slice;
mod symbol_table;
mod traffic;
mod units;
mod unwinding;

pub use slice::SliceBench;

use crate::difference::Judge;
use crate::own_file;
use crate::replay::{REHEARSAL, Replay};
use anyhow::{Context, Result, bail};
use cere_dumps_format::Cycles;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::source::ENTRY;
use cere_process::arch::clock;
use cere_process::rounding::Tolerance;
use cere_process::{Addr, Span};
use cere_replay_protocol::{CounterRuntime, Fault, Finding, Sampling, Series, Setup};
use floats::Floats;
use place::Placed;
use reference::{POISONS, Reference};
use symbol_table::SymbolTable;

/// The dead stack is poisoned this far beyond what the application's call used.
const POISONED_BYTES: u64 = 64 << 10;
/// A series stops at this many pairs, even if it has time left.
const MAX_PAIRS: usize = 2000;

/// A region's object, for as long as it is linked into this process.
struct PlacedRegion {
    /// The function that takes the place of the region's thunk.
    entry: Addr,
    _placed: Placed,
}

/// Verifies and times one variant after another.
pub struct Bench<'a> {
    pub replay: &'a mut Replay,
    symbols: SymbolTable,
    dead_stack: Span,
    reference: Reference,
    /// The digest of the blocks that the application's call frees.
    freed_blocks: u64,
    /// The relative error that is allowed in the numbers that the region stores.
    tolerance: f64,
    floats: Floats,
    /// The baseline's object file.
    baseline: Vec<u8>,
    /// The object file of the variant that was verified last.
    variant: Vec<u8>,
    warmup: Warmup,
}

impl<'a> Bench<'a> {
    pub fn new(replay: &'a mut Replay, codelet: &Codelet, setup: Setup) -> Result<Self> {
        let Setup { baseline, tolerance, warmup } = setup;
        let dump = replay.dump;
        let memory = replay.space.memory();
        let (source, addresses) = codelet.source(dump).map_err(own_file::unreadable)?.context("this dump has no IR")?;
        if let Some(team) = &mut replay.team {
            team.user_tolerance = tolerance.as_ref().map_or(0.0, |(error, _)| *error);
        }
        let dead_stack = replay.space.deepen_stack(POISONED_BYTES)?;
        replay.reset_whole()?;
        // SAFETY: The memory has just been reset.
        let symbols = unsafe { SymbolTable::new(&dump.snapshot, source.symbols, addresses) }?;
        unwinding::install(memory, symbols.libraries())?;
        freed_memory::install(memory, symbols.libraries(), replay.space.writable())?;

        let mut bench = Self {
            replay,
            symbols,
            dead_stack,
            reference: Reference::default(),
            freed_blocks: 0,
            tolerance: 0.0,
            floats: Floats::default(),
            baseline,
            variant: Vec::new(),
            warmup,
        };
        bench.take_reference()?;
        if let Some((error, reporting_object)) = tolerance {
            bench.tolerate(error, &reporting_object)?;
        }
        Ok(bench)
    }

    fn take_reference(&mut self) -> Result<()> {
        let thunk = self.replay.thunk();
        self.freed_blocks = self.call_for_comparison(thunk, POISONS[0])?;
        self.reference = Reference::take(&self.replay.space, None)?;
        self.call_for_comparison(thunk, POISONS[1])?;
        self.reference.learn_padding(&self.replay.space)
    }

    /// Allows a relative error in those words that `reporting_object` stores as floating-point numbers.
    fn tolerate(&mut self, error: f64, reporting_object: &[u8]) -> Result<()> {
        let placed = self.place(reporting_object, 0)?;
        floats::start(self.replay.space.memory());
        self.call_for_comparison(placed.entry, POISONS[0])?;
        self.tolerance = error;
        self.floats = floats::finish();
        Ok(())
    }

    fn place(&self, object: &[u8], offset: u64) -> Result<PlacedRegion> {
        let mut placed = Placed::reserve(object, offset, |_| None, self.replay.space.memory(), self.replay.thunk())?;
        placed.link(object, &self.symbols)?;
        if let Some(name) = placed.missing.first() {
            bail!("it needs `{name}`, which the captured program does not have");
        }
        let entry = *placed.functions.get(ENTRY).with_context(|| format!("the IR has no function `{ENTRY}`"))?;
        Ok(PlacedRegion { entry, _placed: placed })
    }

    /// Makes an untimed call that leaves nothing to chance: it has one thread, the dead stack is filled with `poison`,
    /// and freed memory is wiped. Returns a digest of the blocks that it freed.
    fn call_for_comparison(&mut self, thunk: Addr, poison: u8) -> Result<u64> {
        self.replay.reset_whole()?;
        self.replay.space.memory().fill(self.dead_stack, poison);
        self.replay.with_one_thread(|replay| freed_memory::wipe_during(|| replay.call(thunk)))
    }

    /// Verifies a variant, and keeps it for [`Self::time`]. It leaves the memory as it was at entry.
    pub fn admit(&mut self, object: Vec<u8>) -> Result<Finding> {
        self.variant = object;
        let placed = match self.place(&self.variant, 0) {
            Ok(placed) => placed,
            Err(error) => return Ok(Finding::Unplaceable(format!("{error:#}"))),
        };
        let mut fault = self.fault_on_one_thread(placed.entry)?;
        self.replay.reset_whole()?;
        if fault.is_none() && self.replay.threads() > 1 {
            self.replay.call(placed.entry)?;
            fault = self.replay.wrong_result().map(|how| Fault::Wrong(how + ", with all of its threads"));
            self.replay.reset_whole()?;
        }
        Ok(fault.map_or(Finding::Passed(Vec::new()), Finding::Rejected))
    }

    fn fault_on_one_thread(&mut self, thunk: Addr) -> Result<Option<Fault>> {
        let freed_blocks = self.call_for_comparison(thunk, POISONS[0])?;
        let space = &self.replay.space;
        let mut words = self.reference.differing_words(space)?;
        let possible_padding = reference::take_possible_padding(space, &mut words);
        let judge = Judge {
            stored_floats: Some(&|address| self.floats.around(address)),
            tolerance: Tolerance { double: self.tolerance, float: self.tolerance },
            ..space.judge()
        };
        match judge.describe(&words) {
            Some(_) if freed_blocks != self.freed_blocks => {
                Ok(Some(Fault::Strayed("allocates differently, so its memory cannot be compared".into())))
            }
            Some(how) => Ok(Some(Fault::Wrong(how))),
            None if possible_padding.is_empty() => Ok(None),
            None => {
                self.call_for_comparison(thunk, POISONS[1])?;
                Ok(reference::confirm_padding(&self.replay.space, &possible_padding))
            }
        }
    }

    /// Verifies a variant that has counters, and reads them after one call.
    pub fn count(&mut self, object: Vec<u8>, runtime: &CounterRuntime) -> Result<Finding> {
        self.symbols.define(counters::start(runtime)?);
        if let refusal @ (Finding::Rejected(_) | Finding::Unplaceable(_)) = self.admit(object)? {
            return Ok(refusal);
        }
        // Verifying may have taken several calls, so we count one more with new counters.
        self.symbols.define(counters::start(runtime)?);
        let placed = self.place(&self.variant, 0)?;
        if runtime.traffic_hooks.is_some() {
            traffic::start(self.replay.space.snapshot(), self.replay.space.names_now());
        }
        self.replay.with_one_thread(|replay| replay.call(placed.entry))?;
        counters::collect()
    }

    /// Times the variant that was verified last against the baseline.
    pub fn time(&mut self, sampling: &Sampling) -> Result<Finding> {
        let mut all_series = Vec::new();
        for &offset in &sampling.offsets {
            all_series.push(self.time_series(sampling, offset)?);
        }
        Ok(Finding::Passed(all_series))
    }

    fn time_series(&mut self, sampling: &Sampling, offset: u64) -> Result<Series> {
        let placed = [self.place(&self.baseline, offset)?, self.place(&self.variant, offset)?];
        let deadline = clock() + self.replay.cycles_in(sampling.time);
        // The two go on to rehearse alike in the series itself, so only what fresh code costs must be paid before it.
        for object in &placed {
            self.replay.rehearse(object.entry, REHEARSAL / 8)?;
        }
        // The two take turns at going first, and a bit of the clock decides which of them starts.
        let mut first = (clock() >> 10 & 1) as usize;
        let mut series = Series::new();
        while series.len() < sampling.least_pairs as usize || (clock() < deadline && series.len() < MAX_PAIRS) {
            let mut times = [Cycles(0); 2];
            for which in [first, 1 - first] {
                times[which] = self.replay.timed_call(placed[which].entry, self.warmup)?;
            }
            series.push(times.into());
            first = 1 - first;
        }
        Ok(series)
    }
}
