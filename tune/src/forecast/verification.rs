//! Finds out whether recompiled units leave on a slice what the captured code does.
//!
//! The first check is the plain one: the same bytes at the same addresses. If that fails, the units may only have allocated
//! differently, so both sides run again on a new heap. That second check has the last word. A slice with threads is checked on
//! one thread first, which leaves nothing to chance, and then with its team, which shows a race. If it cannot run on one
//! thread, only its team checks it.

use super::binding::shared_names;
use super::worker::{SliceWorker, how, out_of_turn};
use crate::compile::CompiledUnit;
use cere_replay_protocol::{Check, Conditions, Fault, Finding, Leniency, Order};
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A team's result counts against the units only if the baseline's is steady for this many runs.
const STEADY_RUNS: usize = 3;

/// A place in a unit's object: the unit's key, the index of a section, and an offset.
pub type CodePlace = (u64, u32, u32);

/// What is asked of the units, and what may differ.
pub struct Verification<'a> {
    pub baseline: &'a [CompiledUnit],
    pub units: &'a [CompiledUnit],
    pub leniency: Leniency,
    /// The variables that the units no longer keep, each with its unit's key.
    pub dropped_variables: Vec<(u64, String)>,
    /// The places that no slice has been seen to run yet.
    pub unreached: Mutex<BTreeSet<CodePlace>>,
    /// Whether a slice's threads have given no result to hold the units against.
    has_unchecked_team: AtomicBool,
    /// Whether a slice could not be checked on one thread.
    has_team_alone: AtomicBool,
}

/// What the units have done on a slice that they passed.
#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    /// None of their code has run, so they cannot change the slice's time.
    NeverEntered,
    AllocatesAsCaptured,
    AllocatesDifferently,
}

impl<'a> Verification<'a> {
    /// Asks for exactly the same result.
    pub fn new(baseline: &'a [CompiledUnit], units: &'a [CompiledUnit]) -> Self {
        Self {
            baseline,
            units,
            leniency: Leniency::default(),
            dropped_variables: Vec::new(),
            unreached: Mutex::default(),
            has_unchecked_team: AtomicBool::new(false),
            has_team_alone: AtomicBool::new(false),
        }
    }

    pub fn has_unchecked_team(&self) -> bool {
        self.has_unchecked_team.load(Relaxed)
    }

    pub fn has_team_alone(&self) -> bool {
        self.has_team_alone.load(Relaxed)
    }

    pub fn on(&self, slice: &mut SliceWorker) -> Result<Behaviour, Fault> {
        if slice.needs_its_team() {
            return self.as_captured(slice).inspect(|_| slice.rest());
        }
        let outcome = self.on_one_thread(slice).and_then(|behaviour| {
            if !slice.has_team() {
                return Ok(behaviour);
            }
            self.on_team(slice)?;
            // A team may take paths that one thread does not.
            Ok(if behaviour == Behaviour::NeverEntered { Behaviour::AllocatesAsCaptured } else { behaviour })
        });
        slice.rest();
        outcome
    }

    /// The baseline is the captured source, so only the plain check will do for it.
    pub fn as_captured(&self, slice: &mut SliceWorker) -> Result<Behaviour, Fault> {
        if slice.needs_its_team() {
            self.has_team_alone.store(true, Relaxed);
            slice.order(&Order::Prepare(Conditions::NewHeapAndTeam), 2).map_err(|fault| Fault::Failed(how(&fault)))?;
            return self
                .check(slice, self.units, Conditions::NewHeapAndTeam, true)
                .map(|_| Behaviour::AllocatesAsCaptured);
        }
        self.check(slice, self.units, Conditions::AsCaptured, self.leniency != Leniency::default())
    }

    fn on_one_thread(&self, slice: &mut SliceWorker) -> Result<Behaviour, Fault> {
        match self.as_captured(slice) {
            Err(fault) if fault.is_wrong() => {}
            outcome => return outcome,
        }
        if slice.order(&Order::Prepare(Conditions::NewHeap), 2).is_err() {
            // The captured code itself depends on its addresses, so the plain check is all that there is.
            return self.check(slice, self.units, Conditions::AsCaptured, true);
        }
        self.check(slice, self.units, Conditions::NewHeap, true)
    }

    fn on_team(&self, slice: &mut SliceWorker) -> Result<(), Fault> {
        let conditions = Conditions::NewHeapAndTeam;
        // A check that cannot be prepared has no outcome.
        let mut check = |units| {
            slice.order(&Order::Prepare(conditions), 2).ok()?;
            Some(self.check(slice, units, conditions, true).map(drop))
        };
        match check(self.units) {
            Some(Ok(())) => Ok(()),
            Some(Err(fault)) if (0..STEADY_RUNS).all(|_| check(self.baseline) == Some(Ok(()))) => Err(match fault {
                Fault::Wrong(how) => Fault::Wrong(how + ". It is right on one thread, so its threads may race"),
                other => other,
            }),
            _ => {
                self.has_unchecked_team.store(true, Relaxed);
                Ok(())
            }
        }
    }

    fn check(
        &self,
        slice: &mut SliceWorker,
        units: &[CompiledUnit],
        conditions: Conditions,
        needs_names: bool,
    ) -> Result<Behaviour, Fault> {
        let process = slice.process();
        let held: Vec<_> = units.iter().map(|unit| unit.facts.key).filter(|&key| process.holds(key)).collect();
        let mut watched = Vec::new();
        if conditions != Conditions::NewHeapAndTeam {
            let position =
                |&(key, section, offset): &CodePlace| Some((held.iter().position(|&one| one == key)?, section, offset));
            watched.extend(self.unreached.lock().expect("no check panics").iter().filter_map(position));
        }
        let check = Check {
            units: process.bind(units),
            conditions,
            may_be_missing: self.baseline.iter().flat_map(shared_names).collect(),
            leniency: self.leniency.clone(),
            ignored: self.dropped_variables.iter().filter_map(|(unit, name)| process.variable(*unit, name)).collect(),
            needs_names,
            watched: watched.clone(),
        };
        let Finding::Checked { has_entered_units, reached } = slice.order(&Order::Check(check), 2)? else {
            return Err(out_of_turn());
        };
        let mut unreached = self.unreached.lock().expect("no check panics");
        for (unit, section, offset) in reached.into_iter().map(|position| watched[position]) {
            unreached.remove(&(held[unit], section, offset));
        }
        Ok(match conditions {
            Conditions::AsCaptured if has_entered_units => Behaviour::AllocatesAsCaptured,
            Conditions::AsCaptured => Behaviour::NeverEntered,
            Conditions::NewHeap | Conditions::NewHeapAndTeam => Behaviour::AllocatesDifferently,
        })
    }
}
