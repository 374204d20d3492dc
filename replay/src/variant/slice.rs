//! Verifies and times recompiled units on a slice.
//!
//! The steps run on a stack of their own here. All that is outside them is the captured code in any case, so the application's
//! stack can be compared at the slice's end like any other memory, with the results that the program keeps there.

use super::reference::{self, Comparison as Outcome, POISONS, Reference};
use super::units::PlacedUnits;
use super::{freed_memory, unwinding};
use crate::libraries::Libraries;
use crate::replay::Replay;
use crate::space::EXTRA_STACK;
use crate::steps::Steps;
use anyhow::{Context, Result, bail};
use cere_dumps_format::Cycles;
use cere_dumps_format::replay::Warmup;
use cere_process::{Span, heap};
use cere_replay_protocol::{Comparison, Fault, Finding, Series};

/// This much of the steps' stack is poisoned, beyond what the application's stack had.
const POISONED_BYTES: u64 = 64 << 10;

pub struct SliceBench<'a> {
    pub replay: &'a mut Replay,
    libraries: Libraries,
    poisoned_stack: Span,
    reference: Reference,
}

/// The two sides of a comparison, at one alignment.
struct Sides {
    baseline: PlacedUnits,
    variant: PlacedUnits,
}

fn steps_of(replay: &Replay) -> Result<&Steps> {
    replay.steps.as_ref().context("the dump is no slice")
}

impl<'a> SliceBench<'a> {
    pub fn new(replay: &'a mut Replay) -> Result<Self> {
        let snapshot = &replay.dump.snapshot;
        let memory = replay.space.memory();
        replay.reset_whole()?;
        let libraries = Libraries::of(snapshot);
        unwinding::install(memory, &libraries)?;
        freed_memory::install(memory, &libraries, replay.space.writable())?;

        let used_stack = replay.space.deepen_stack(POISONED_BYTES)?.len().max(POISONED_BYTES);
        let stack =
            heap::pages(used_stack + EXTRA_STACK).map_err(anyhow::Error::msg).context("no memory for a stack")?;
        steps_of(replay)?.move_to_stack(stack);
        let poisoned_stack = Span::new(stack.end - used_stack, stack.end);
        let mut bench = Self { replay, libraries, poisoned_stack, reference: Reference::default() };
        bench.take_reference()?;
        Ok(bench)
    }

    fn take_reference(&mut self) -> Result<()> {
        let captured = PlacedUnits::default();
        let freed_blocks = self.run_for_comparison(&captured, POISONS[0])?;
        let live_start = steps_of(self.replay)?.live_stack();
        let mappings = &self.replay.dump.snapshot.mappings;
        if let Some(stack) =
            mappings.iter().find(|mapping| mapping.name == b"[stack]" && mapping.span.contains(live_start))
        {
            // A thread's own variables lie at the top of its stack, and some of those must stay masked.
            let thread_pointer = self.replay.dump.snapshot.entry.thread_pointer;
            if !stack.span.contains(thread_pointer) {
                self.replay.space.masked.remove(Span::new(live_start, stack.span.end));
            }
        }
        self.reference = Reference::take(&self.replay.space, freed_blocks)?;
        self.run_for_comparison(&captured, POISONS[1])?;
        if let Some(steps) = &mut self.replay.steps {
            steps.choose_lead_in();
        }
        self.reference.learn_padding(&self.replay.space)
    }

    /// Runs the slice on one thread and a poisoned stack, and returns a digest of the blocks that it freed.
    fn run_for_comparison(&mut self, units: &PlacedUnits, poison: u8) -> Result<u64> {
        self.replay.reset_whole()?;
        self.replay.space.memory().fill(self.poisoned_stack, poison);
        self.replay.with_one_thread(|replay| {
            units.in_use(steps_of(replay)?, || freed_memory::wipe_during(|| replay.call(replay.thunk())))
        })
    }

    pub fn compare(&mut self, comparison: &Comparison) -> Result<Finding> {
        let sampling = &comparison.sampling;
        let mut all_series = Vec::new();
        for &offset in &sampling.offsets {
            // Finding a library's function may run captured code.
            self.replay.reset_whole()?;
            let sides = match self.place(comparison, offset) {
                Ok(sides) => sides,
                Err(error) => return Ok(Finding::Unplaceable(format!("{error:#}"))),
            };
            if all_series.is_empty()
                && comparison.is_exact
                && let Some(fault) = self.fault_of(&sides.variant)?
            {
                return Ok(Finding::Rejected(fault));
            }
            all_series.push(self.time(&sides, sampling.least_pairs, all_series.len())?);
        }
        Ok(Finding::Passed(all_series))
    }

    fn place(&self, comparison: &Comparison, offset: u64) -> Result<Sides> {
        let place = |units| PlacedUnits::new(units, offset, &self.libraries, self.replay.space.memory());
        let sides = Sides { baseline: place(&comparison.baseline)?, variant: place(&comparison.variant)? };
        if comparison.baseline.is_empty() {
            return Ok(sides);
        }
        if let Some(name) = sides.variant.missing().difference(&sides.baseline.missing()).next() {
            let name = name.split(".cere.").next().unwrap_or_default();
            bail!("it needs `{name}`, which the captured program does not have");
        }
        if sides.variant.replaced_thunks() != sides.baseline.replaced_thunks() {
            bail!("it lacks a function or a loop that the slices count their steps by");
        }
        Ok(sides)
    }

    fn fault_of(&mut self, units: &PlacedUnits) -> Result<Option<Fault>> {
        let freed_blocks = self.run_for_comparison(units, POISONS[0])?;
        match self.reference.compare(&self.replay.space, freed_blocks)? {
            Outcome::Same => Ok(None),
            Outcome::Different(fault) => Ok(Some(fault)),
            Outcome::SameIfPadding(addresses) => {
                self.run_for_comparison(units, POISONS[1])?;
                Ok(reference::confirm_padding(&self.replay.space, &addresses).err())
            }
        }
    }

    /// The two sides take turns at going first, also from one `series` to the next.
    fn time(&mut self, sides: &Sides, pairs: u64, series: usize) -> Result<Series> {
        let mut all = Series::new();
        for pair in 0..pairs as usize {
            let first = (pair + series) % 2;
            let mut times = [Cycles(0); 2];
            for which in [first, 1 - first] {
                // A variant that is not compared may have written anywhere.
                self.replay.reset_whole()?;
                self.replay.prepare(Warmup::default())?;
                let replay = &*self.replay;
                let steps = steps_of(replay)?;
                [&sides.baseline, &sides.variant][which].in_use(steps, || replay.call(replay.thunk()))?;
                times[which] = steps.own_time();
            }
            all.push(times.into());
        }
        Ok(all)
    }
}
