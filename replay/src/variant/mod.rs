//! Tries variants in a worker whose own replay has been verified.
//!
//! The application's code runs once more to leave a reference. Each variant is then placed beside it, must leave the
//! same memory, and is timed in turns with the baseline: the same IR, compiled as the application was.
//!
//! A team's result depends on the order of its threads, which could hide a variant's other rounding. So a parallel region is
//! compared on one thread, like a serial one, and must then also pass with its team.

mod counters;
mod floats;
mod hooks;
mod place;
mod reference;

use crate::arch;
use crate::libraries::{self, Libraries};
use crate::worker::Replay;
use anyhow::{Context, Result};
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Entry;
use cere_dumps_format::replay::{Warmup, rehearsals};
use cere_dumps_format::source::{FIRST_THREAD, ON_COPY, ON_STORE};
use cere_process::arch::clock;
use cere_process::{Addr, Span, heap};
use cere_replay_protocol::{CounterRuntime, Fault, Finding, Sampling, Series, Setup};
use place::Placed;
use reference::{POISONS, Reference};
use std::collections::BTreeMap;

/// The dead stack that is poisoned, beyond what the application's call used.
const POISONED_BYTES: u64 = 64 << 10;
const MAX_PAIRS: usize = 2000;

/// Where the names in an object point.
pub struct Symbols {
    /// Zero for what the application's build had dropped.
    own: BTreeMap<String, Addr>,
    libraries: Libraries,
}

impl Symbols {
    fn find(&self, name: &str) -> Option<Addr> {
        let own = self.own.get(name).copied();
        own.filter(|address| address.0 != 0).or_else(|| self.libraries.find(name)).or(own)
    }
}

pub struct Bench<'a> {
    pub replay: &'a mut Replay,
    symbols: Symbols,
    dead_stack: Span,
    reference: Reference,
    baseline: Vec<u8>,
    variant: Vec<u8>,
    warmup: Warmup,
}

impl<'a> Bench<'a> {
    pub fn new(
        replay: &'a mut Replay,
        codelet: &Codelet,
        Setup { baseline, tolerance, warmup }: Setup,
    ) -> Result<Self> {
        let (dump, memory) = (replay.dump, replay.space.memory());
        let (source, addresses) = codelet.source(dump).map_err(crate::unreadable)?.context("this dump has no IR")?;
        let leeway = tolerance.as_ref().map(|tolerance| tolerance.0);
        replay.crew.iter_mut().for_each(|crew| crew.leeway = leeway.unwrap_or(0.0));
        let dead_stack = replay.space.deepen_stack(POISONED_BYTES)?;
        replay.reset_whole()?;
        let answer = heap::pages(8).map_err(anyhow::Error::msg)?.start;
        let mut own = BTreeMap::from([(ON_STORE.into(), floats::on_store()), (ON_COPY.into(), floats::on_copy())]);
        own.insert(FIRST_THREAD.into(), dump.snapshot.entry.thread_pointer);
        for (symbol, mut address) in source.symbols.into_iter().zip(addresses) {
            if symbol.is_thread_local && address.0 != 0 {
                // SAFETY: the memory is as at entry, and the finder only stores an address through its argument.
                unsafe { arch::call_region(&Entry { thunk: address, arguments: answer, ..dump.snapshot.entry }) }
                    .map_err(anyhow::Error::msg)?;
                address = libraries::word_at(answer).unwrap_or_default();
            }
            own.insert(symbol.name, address);
        }
        let symbols = Symbols { own, libraries: Libraries::of(&dump.snapshot) };
        hooks::install(memory, &symbols.libraries, replay.space.writable())?;

        let (reference, variant) = Default::default();
        let mut bench = Self { replay, symbols, dead_stack, reference, baseline, variant, warmup };
        let frees = bench.check_call(dump.snapshot.entry.thunk, POISONS[0])?;
        bench.reference = Reference::take(&bench.replay.space, frees)?;
        bench.check_call(dump.snapshot.entry.thunk, POISONS[1])?;
        bench.reference.learn_padding(&bench.replay.space)?;
        if let Some((tolerance, reporting)) = tolerance {
            let placed = bench.place(&reporting, 0)?;
            floats::start(memory);
            bench.check_call(placed.entry, POISONS[0])?;
            bench.reference.tolerate(tolerance, floats::finish());
        }
        Ok(bench)
    }

    fn place(&self, object: &[u8], offset: u64) -> Result<Placed> {
        Placed::new(object, offset, &self.symbols, self.replay.space.memory(), self.replay.dump.snapshot.entry.thunk)
    }

    /// An untimed call that leaves nothing to chance: not the dead stack, nor what freed memory holds. Returns a digest
    /// of what it freed.
    fn check_call(&mut self, thunk: Addr, poison: u8) -> Result<u64> {
        self.replay.reset_whole()?;
        self.replay.space.memory().fill(self.dead_stack, poison);
        self.replay.alone(|replay| hooks::wiping_freed_memory(|| replay.call(thunk)))
    }

    fn verify(&mut self, thunk: Addr) -> Result<Option<Fault>> {
        let frees = self.check_call(thunk, POISONS[0])?;
        let mut outcome = self.reference.compare(&self.replay.space, frees)?;
        if let Ok(copied) = &outcome
            && !copied.is_empty()
        {
            self.check_call(thunk, POISONS[1])?;
            outcome = reference::confirm_padding(&self.replay.space, copied).map(|()| Vec::new());
        }
        self.replay.reset_whole()?;
        if outcome.is_ok() && self.replay.crew.as_ref().is_some_and(|crew| crew.threads > 1) {
            self.replay.call(thunk)?;
            outcome =
                self.replay.wrong_result().map_or(outcome, |how| Err(Fault::Wrong(how + ", with all of its threads")));
            self.replay.reset_whole()?;
        }
        Ok(outcome.err())
    }

    pub fn admit(&mut self, object: Vec<u8>) -> Result<Finding> {
        self.variant = object;
        Ok(match self.place(&self.variant, 0) {
            Ok(placed) => self.verify(placed.entry)?.map_or(Finding::Passed(Vec::new()), Finding::Rejected),
            Err(error) => Finding::Unplaceable(format!("{error:#}")),
        })
    }

    pub fn count(&mut self, object: Vec<u8>, runtime: &CounterRuntime) -> Result<Finding> {
        self.symbols.own.extend(counters::start(runtime)?);
        if let rejected @ (Finding::Rejected(_) | Finding::Unplaceable(_)) = self.admit(object)? {
            return Ok(rejected);
        }
        // Verifying may have taken two calls.
        self.symbols.own.extend(counters::start(runtime)?);
        let placed = self.place(&self.variant, 0)?;
        self.replay.alone(|replay| replay.call(placed.entry)).and_then(|_| counters::collect())
    }

    pub fn time(&mut self, sampling: &Sampling) -> Result<Finding> {
        sampling.offsets.iter().map(|&offset| self.series(sampling, offset)).collect::<Result<_>>().map(Finding::Passed)
    }

    fn series(&mut self, sampling: &Sampling, offset: u64) -> Result<Series> {
        let placed = [self.place(&self.baseline, offset)?, self.place(&self.variant, offset)?];
        let (ends, mut series) = (clock() + self.replay.cycles_in(sampling.time), Series::new());
        // The first call of fresh code pays for its page tables, which only a short region notices.
        for one in placed.iter().cycle().take(2 * rehearsals(self.replay.first_call) as usize) {
            self.replay.timed_call(one.entry, self.warmup)?;
        }
        // Each goes first in turn, and chance decides which starts.
        let mut first = (clock() >> 10 & 1) as usize;
        while series.len() < sampling.least_pairs as usize || (clock() < ends && series.len() < MAX_PAIRS) {
            let mut times = [Default::default(); 2];
            for which in [first, 1 - first] {
                times[which] = self.replay.timed_call(placed[which].entry, self.warmup)?;
            }
            series.push(times.into());
            first = 1 - first;
        }
        Ok(series)
    }
}
