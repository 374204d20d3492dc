//! One thread's counters, and the sums that they go into.

use super::cache::Meter;
use super::shared::Shared;
use crate::arch::{Excess, Progress, Registers, State, layout};
use crate::symbols::Place;
use crate::tally::{Class, Cost, Tally};
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::Ordering::Relaxed;

pub struct Counters {
    pub area: Shared,
    /// Whether the thread is in a section.
    is_on: bool,
    /// For each counter, its value at the end of every section so far, less that at the start of every section.
    kept: Vec<i64>,
    /// How often a block, by its counter, was left after this many instructions.
    cut_short: HashMap<(u32, u16), u64>,
}

/// The sums over all threads.
#[derive(Default)]
pub struct Breakdown {
    pub classes: BTreeMap<Class, Tally>,
    /// By the start of each block.
    pub places: HashMap<Place, Tally>,
}

impl Counters {
    pub fn new(area: Shared, is_on: bool) -> Self {
        Self { area, is_on, kept: Vec::new(), cut_short: HashMap::new() }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Starts or ends a section. `count` counters are in use.
    pub fn switch(&mut self, on: bool, count: usize) {
        if std::mem::replace(&mut self.is_on, on) != on {
            self.kept.resize(count, 0);
            let sign = if on { -1 } else { 1 };
            let counters = self.area.words(layout::counter(0), count);
            self.kept.iter_mut().zip(counters).for_each(|(kept, now)| *kept += sign * now.load(Relaxed) as i64);
        }
    }

    pub fn recover(&self, registers: &mut Registers, state: &State) {
        registers.recover(state, |offset| self.area.word(offset).load(Relaxed));
    }

    /// The thread, whose own registers these are, will not go on from `state`: counts just what it has done.
    pub fn interrupt(&mut self, registers: &Registers, state: &State) {
        let take_back = |counter, amount| self.area.word(layout::counter(counter)).fetch_sub(amount, Relaxed);
        if let Some(excess) = state.excess {
            match excess {
                Excess::Amount(counter) => take_back(counter, self.area.word(layout::AMOUNT).load(Relaxed)),
                Excess::Repetitions(counter) => take_back(counter, registers.repetitions_left()),
            };
        }
        if let Some(Progress { counter, done, counted }) = state.progress {
            take_back(counter, counted.into());
            *self.cut_short.entry((counter, done)).or_default() += u64::from(self.is_on);
        }
    }

    /// Adds everything up, and returns the area, ready for another thread.
    pub fn finish(mut self, meters: &[Meter], thread: &mut Tally, breakdown: &mut Breakdown) -> Shared {
        self.switch(false, meters.len());
        let mut charge = |meter: &Meter, costs: &[Cost], times: u64| {
            if times == 0 || costs.is_empty() {
                return;
            }
            let mut block = Tally::default();
            for cost in costs {
                block.charge(cost, times);
                breakdown.classes.entry(cost.class).or_default().charge(cost, times);
            }
            *thread += block;
            *breakdown.places.entry(meter.place.clone()).or_default() += block;
        };
        // A counter falls when another thread started the section in the midst of a block that was then taken back.
        meters.iter().zip(self.kept).for_each(|(meter, times)| charge(meter, &meter.costs, times.max(0) as u64));
        for ((counter, done), times) in self.cut_short {
            let meter = &meters[counter as usize];
            charge(meter, &meter.costs[..done.into()], times);
        }
        self.area.words(layout::counter(0), meters.len()).iter().for_each(|counter| counter.store(0, Relaxed));
        self.area
    }
}
