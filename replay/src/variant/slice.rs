//! Verifies and times recompiled units on a slice.
//!
//! The steps run on a stack of their own here. All that is outside them is the captured code in any case, so the application's
//! stack can be compared at the slice's end like any other memory, with the results that the program keeps there.

use super::new_heap::{self, Blocks};
use super::reference::{self, POISONS, Reference};
use super::units::PlacedUnits;
use super::{freed_memory, pairing, unwinding};
use crate::difference::{Judge, NameFinder};
use crate::libraries::Libraries;
use crate::replay::Replay;
use crate::space::EXTRA_STACK;
use crate::steps::Steps;
use crate::traps::{self, MemoryCalls, breakpoints};
use anyhow::{Context, Result, bail};
use cere_dumps_format::Cycles;
use cere_dumps_format::replay::Warmup;
use cere_process::rounding::Tolerance;
use cere_process::{Access, Addr, PAGE, Span, heap};
use cere_replay_protocol::{Check, Comparison, Conditions, Fault, Finding, Series, UnitObject};
use std::collections::BTreeMap;

/// This much of the steps' stack is poisoned, beyond what the application's stack had.
const POISONED_BYTES: u64 = 64 << 10;
/// Code that does next to nothing is not run more often than this for one time.
const MOST_RUNS: f64 = 32.0;

pub struct SliceBench<'a> {
    pub replay: &'a mut Replay,
    libraries: Libraries,
    poisoned_stack: Span,
    /// What each region's last step was given, in the last run for a comparison.
    arguments: Vec<u64>,
    /// What the captured code leaves under each of the conditions that have been prepared.
    expected: BTreeMap<Conditions, (Reference, Option<Blocks>)>,
}

fn steps_of(replay: &Replay) -> Result<&Steps> {
    replay.steps.as_ref().context("the dump is no slice")
}

/// The signatures come from debug information, which does not say all that an optimiser has done. So they are tried on the captured code.
fn call_patched_steps_by_signatures(replay: &Replay, stack: Span) -> Result<()> {
    let Some(slice) = replay.dump.slice.as_ref().filter(|slice| !slice.callees.is_empty()) else { return Ok(()) };
    replay.reset_whole()?;
    replay.call(replay.thunk())?;
    let as_in_application = Reference::take(&replay.space, None)?;
    steps_of(replay)?.call_by_signatures(&slice.callees);
    replay.reset_whole()?;
    replay.call(replay.thunk())?;
    // The steps now run on their own `stack`, and may leave addresses in it behind, as an exception does.
    let words = as_in_application.differing_words(&replay.space)?;
    let has_only_other_stack = words.iter().all(|word| stack.contains(Addr(word.found)));
    if let Some(how) = replay.wrong_result().filter(|_| words.is_empty() || !has_only_other_stack) {
        bail!("its functions are not called as their types say, since it then {how}");
    }
    Ok(())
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
        // The thunk of a patched probe writes a word above its own frame.
        let stack = Span::new(stack.start, stack.end - PAGE);
        steps_of(replay)?.move_to_stack(stack);
        call_patched_steps_by_signatures(replay, stack)?;
        let poisoned_stack = Span::new(stack.end - used_stack, stack.end);
        let mut bench = Self { replay, libraries, poisoned_stack, arguments: Vec::new(), expected: BTreeMap::new() };
        if bench.replay.threads() > 1 {
            // It is not known yet whether the slice can run on one thread.
            bench.replay.reset_whole()?;
            bench.replay.call(bench.replay.thunk())?;
        } else {
            bench.prepare(Conditions::AsCaptured)?;
        }
        if let Some(steps) = &mut bench.replay.steps {
            steps.learn_usual_times();
        }
        Ok(bench)
    }

    pub fn prepare(&mut self, conditions: Conditions) -> Result<()> {
        if self.expected.contains_key(&conditions) {
            return Ok(());
        }
        let captured = PlacedUnits::default();
        let blocks = self.run_for_comparison(&captured, conditions, POISONS[0])?;
        self.unmask_live_stack()?;
        let pages = blocks.as_ref().map(|_| self.replay.space.writable_at_entry());
        let mut reference = Reference::take(&self.replay.space, pages)?;
        self.run_for_comparison(&captured, conditions, POISONS[1])?;
        reference.learn_padding(&self.replay.space)?;
        self.expected.insert(conditions, (reference, blocks));
        Ok(())
    }

    fn unmask_live_stack(&mut self) -> Result<()> {
        let live_start = steps_of(self.replay)?.live_stack();
        let snapshot = &self.replay.dump.snapshot;
        let stack = snapshot.mapping_at(live_start).filter(|mapping| mapping.name == b"[stack]");
        // A thread's own variables lie at the top of its stack, and some of those must stay masked.
        if let Some(stack) = stack.filter(|stack| !stack.span.contains(snapshot.entry.thread_pointer)) {
            self.replay.space.masked.remove(Span::new(live_start, stack.span.end));
        }
        Ok(())
    }

    /// Runs the slice on a poisoned stack. Returns its blocks if it has had a new heap.
    fn run_for_comparison(
        &mut self,
        units: &PlacedUnits,
        conditions: Conditions,
        poison: u8,
    ) -> Result<Option<Blocks>> {
        let Self { replay, libraries, arguments, .. } = self;
        replay.reset_whole()?;
        let memory = replay.space.memory();
        memory.fill(self.poisoned_stack, poison);
        let mut run = |replay: &Replay| {
            let steps = steps_of(replay)?;
            let call = || {
                let (called, given) = steps.keeping_arguments(|| units.in_use(steps, || replay.call(replay.thunk())));
                *arguments = given;
                called
            };
            if conditions == Conditions::AsCaptured {
                traps::allow(MemoryCalls::AsRecorded);
                return freed_memory::wipe_during(call).map(|_| None);
            }
            traps::allow(MemoryCalls::Any);
            new_heap::during(memory, libraries, replay.space.writable_at_entry(), call).map(Some)
        };
        if conditions == Conditions::NewHeapAndTeam { run(replay) } else { replay.with_one_thread(run) }
    }

    /// Finding a library's function may run captured code, so this resets the memory.
    pub fn place(&self, units: &[UnitObject], offset: u64) -> Result<PlacedUnits> {
        self.replay.reset_whole()?;
        PlacedUnits::new(units, offset, &self.libraries, self.replay.space.memory())
    }

    pub fn check(&mut self, check: &Check) -> Result<Finding> {
        self.prepare(check.conditions)?;
        let units = match self.place(&check.units, 0) {
            Ok(units) => units,
            Err(error) => return Ok(Finding::Unplaceable(format!("{error:#}"))),
        };
        if let Some(name) = units.missing().into_iter().find(|&name| !check.may_be_missing.contains(name)) {
            let name = name.split(".cere.").next().unwrap_or_default();
            return Ok(Finding::Unplaceable(format!("it needs `{name}`, which the captured program does not have")));
        }

        let address = |&(unit, section, offset): &(usize, u32, u32)| {
            Some(units.placed.get(unit)?.section(section as usize)? + offset.into())
        };
        let mut places: Vec<_> =
            check.watched.iter().map(address).collect::<Option<_>>().context("a watched place is no code")?;
        for placed in &units.placed {
            placed.protect_code(Access::ALL)?;
            // These are the only ways into the unit.
            places.extend(placed.functions.values());
        }
        let memory = self.replay.space.memory();
        let (blocks, mut reached) =
            breakpoints::watch(memory, &places, || self.run_for_comparison(&units, check.conditions, POISONS[0]));
        let has_entered_units = !reached.is_empty();
        reached.retain(|&position| position < check.watched.len());
        let passed = Finding::Checked { has_entered_units, reached };
        Ok(self.fault_of(&units, check, blocks?)?.map_or(passed, Finding::Rejected))
    }

    /// The units must just have run on the first poison.
    fn fault_of(&mut self, units: &PlacedUnits, check: &Check, blocks: Option<Blocks>) -> Result<Option<Fault>> {
        let space = &self.replay.space;
        if let Err(how) = space.check_bridges() {
            return Ok(Some(Fault::Strayed(how)));
        }
        let (reference, expected_blocks) = self.expected.get(&check.conditions).context("the check is not prepared")?;
        let mut words = reference.differing_words(space)?;
        words.retain(|word| word.without(|byte| check.ignored.contains(byte.address)).is_some());
        words.retain(|word| !units.has_own_copy_of_text(Addr(word.expected), Addr(word.found)));
        let mut tolerance = Tolerance { double: check.leniency.tolerance, float: check.leniency.tolerance };
        if let Some(team) = self.replay.dump.team.as_ref().filter(|_| check.conditions == Conditions::NewHeapAndTeam) {
            words.retain(|word| !team.private.contains(word.address) && !team.runtime.contains(word.address));
            tolerance = tolerance.wider(Tolerance::USUAL);
        }
        if let Some(sides) = expected_blocks.as_ref().zip(blocks.as_ref()) {
            words = pairing::real_differences(space, reference, sides.into(), words);
        }
        let possible_padding = reference::take_possible_padding(space, &mut words);

        let no_names = NameFinder::default();
        let exact = if check.needs_names { space.judge() } else { Judge { names: &no_names, ..space.judge() } };
        let judge = Judge {
            arguments: Some(&self.arguments),
            new_blocks: &|address| blocks.as_ref()?.around(address),
            tolerance,
            ignored_names: &check.leniency.ignored_names,
            ..exact
        };
        if let Some(how) = judge.describe(&words) {
            return Ok(Some(Fault::Wrong(how)));
        }
        if possible_padding.is_empty() {
            return Ok(None);
        }
        self.run_for_comparison(units, check.conditions, POISONS[1])?;
        Ok(reference::confirm_padding(&self.replay.space, &possible_padding))
    }

    pub fn compare(&mut self, comparison: &Comparison) -> Result<Finding> {
        let Comparison { baseline, variant, allocates_differently, offsets, pairs } = comparison;
        traps::allow(if *allocates_differently { MemoryCalls::AnyWithNewPages } else { MemoryCalls::AsRecorded });
        let mut all_series = Vec::new();
        for &[before, after] in offsets {
            let sides = match self.place(baseline, before).and_then(|one| Ok([one, self.place(variant, after)?])) {
                Ok(sides) => sides,
                Err(error) => return Ok(Finding::Unplaceable(format!("{error:#}"))),
            };
            // The first run pays for each page that is made up.
            if *allocates_differently && all_series.is_empty() {
                self.time(&sides, 1, 0)?;
            }
            all_series.push(self.time(&sides, *pairs, all_series.len())?);
        }
        Ok(Finding::Passed(all_series))
    }

    /// Runs the slice with these units, and returns the time of its own steps.
    ///
    /// Code that is many times faster is through the slice before the processor has adapted to it. So it runs again, until it has
    /// had as long as the lead-in of the captured code.
    pub fn run(&mut self, units: &PlacedUnits) -> Result<Cycles> {
        let mut so_far = 0.0;
        loop {
            let (own, whole) = self.run_once(units)?;
            so_far += whole.float();
            if so_far >= steps_of(self.replay)?.usual_lead_in().min(MOST_RUNS * whole.float()) {
                return Ok(own);
            }
        }
    }

    /// Also returns the time of the whole run.
    fn run_once(&mut self, units: &PlacedUnits) -> Result<(Cycles, Cycles)> {
        // A variant that is not compared may have written anywhere.
        self.replay.reset_whole()?;
        self.replay.prepare(Warmup::default())?;
        let replay = &*self.replay;
        let steps = steps_of(replay)?;
        let call = units.in_use(steps, || replay.call_and_count_waiting(replay.thunk()))?;
        Ok((steps.own_time_without(call.waiting, call.cycles), call.cycles))
    }

    /// The two sides take turns at going first, also from one `series` to the next.
    fn time(&mut self, sides: &[PlacedUnits; 2], pairs: u64, series: usize) -> Result<Series> {
        let mut all = Series::new();
        for pair in 0..pairs as usize {
            let first = (pair + series) % 2;
            let mut times = [Cycles(0); 2];
            for which in [first, 1 - first] {
                times[which] = self.run(&sides[which])?;
            }
            all.push(times.into());
        }
        Ok(all)
    }
}
