//! The workers of all slices. They verify side by side, and time one after the other.

use super::placement::{ALIKE, Offsets};
use super::prediction::SliceSpeedup;
use super::sliced_run::SlicedRun;
use super::verification::{Behaviour, Verification};
use super::worker::{SliceWorker, how, out_of_turn};
use crate::compile::CompiledUnit;
use crate::{rounded, usable_cores};
use anyhow::Result;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::region::digest;
use cere_dumps_format::{Cycles, RegionId};
use cere_replay_protocol::{Comparison, Fault, Finding, Order, Series};
use cere_search::from_slices::{self, SliceTimes};
use cere_search::speedup::Speedup;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The baseline is the captured source under the captured flags. If it surely takes this many times as long as the captured code, it has
/// not taken that code's place properly.
const MAX_BASELINE_RATIO: f64 = 1.3;
const BASELINE: &str = "the program that was compiled again as the baseline";

pub fn code_of(units: &[CompiledUnit]) -> u64 {
    digest(&units.iter().flat_map(|unit| unit.code().to_le_bytes()).collect::<Vec<_>>())
}

/// `speedup` is the baseline's over the captured code. A faster baseline is no fault, since only the captured code pays for the
/// outlining of its regions.
fn wrong_ratio(speedup: Speedup) -> Option<f64> {
    let is_surely_too_slow = -speedup.centre - speedup.spread > MAX_BASELINE_RATIO.ln();
    is_surely_too_slow.then(|| 1.0 / speedup.value())
}

/// What a baseline has shown when it was held against the captured code, in its results and in its time.
#[derive(Serialize, Deserialize)]
pub struct BaselineCheck {
    /// For each slice, why it cannot serve with that baseline, if it cannot.
    objections: Vec<Option<String>>,
    /// The baseline's time over the captured code's, if that is too much.
    wrong_ratio: Option<f64>,
}
cere_dumps_format::record!(BaselineCheck, b"CEREBCHK", "check of a baseline");

impl BaselineCheck {
    pub fn usable(&self) -> Vec<usize> {
        (0..self.objections.len()).filter(|&position| self.objections[position].is_none()).collect()
    }

    pub fn why_untimeable(&self) -> Option<String> {
        Some(format!("{BASELINE} takes {:.2} times as long as the captured one", self.wrong_ratio?))
    }

    pub fn first_objection(&self) -> Option<String> {
        Some(format!("on a slice, {BASELINE} {}", self.objections.iter().flatten().next()?))
    }
}

/// A slice on which units have failed.
pub struct Failure {
    pub position: usize,
    pub fault: Fault,
}

/// The slices that are to be timed, by their positions.
pub type Passed = BTreeMap<usize, Behaviour>;

pub struct SliceBench<'a> {
    pub run: &'a SlicedRun,
    workers: Vec<SliceWorker<'a>>,
}

impl<'a> SliceBench<'a> {
    pub fn new(run: &'a SlicedRun) -> Self {
        Self { run, workers: SliceWorker::all(run) }
    }

    fn side_by_side<R: Send>(&mut self, positions: &[usize], work: impl Fn(&mut SliceWorker) -> R + Sync) -> Vec<R> {
        let fit_in_memory = self.workers.iter().all(SliceWorker::may_stay);
        let width = if fit_in_memory { usable_cores() / self.run.most_threads() } else { 1 };
        cere_side_by_side::map(
            self.workers.iter_mut().filter(|worker| positions.contains(&worker.position)),
            width,
            work,
        )
    }

    /// Starts the workers, which would otherwise wait for their first orders.
    pub fn start(&mut self, positions: &[usize]) {
        self.side_by_side(positions, |worker| worker.may_stay() && worker.start().is_ok());
    }

    pub fn describe(&self, Failure { position, fault }: &Failure) -> String {
        let slices = &self.run.slices;
        format!("on a slice that starts in {} it {}", slices.label(slices.members[*position].region), how(fault))
    }

    /// A check that has found no fault is kept, since it holds for every later change to the same units.
    pub fn check_baseline(&mut self, baseline: &[CompiledUnit]) -> Result<BaselineCheck> {
        let path = self.run.kept_file(&format!("baseline {}", code_of(baseline)));
        if let Some(known) = BaselineCheck::load(&path).ok().filter(|_| self.run.reuses_forecasts) {
            return Ok(known);
        }
        let verification = Verification::new(baseline, baseline);
        let outcomes = self.side_by_side(&Vec::from_iter(0..self.workers.len()), |worker| {
            if !worker.run.slices.units.iter().any(|unit| worker.process().holds(unit.facts.key)) {
                return Err(
                    "cannot be found in its process, which runs another program or one that is stripped of its symbols"
                        .into(),
                );
            }
            let outcome = verification.as_captured(worker).map_err(|fault| how(&fault));
            worker.rest();
            outcome
        });
        let objections = outcomes.iter().map(|outcome| outcome.clone().err()).collect();
        let mut check = BaselineCheck { objections, wrong_ratio: None };

        let passed = outcomes.into_iter().enumerate().filter_map(|(position, outcome)| Some((position, outcome.ok()?)));
        let passed = self.worth_timing(passed.collect());
        let times: Vec<_> =
            passed.into_iter().flat_map(|slice| self.time([&[], baseline], slice, &ALIKE[..2], 1)).collect();
        if !times.is_empty() {
            check.wrong_ratio = wrong_ratio(from_slices::speedup(&times));
        }
        if check.wrong_ratio.is_none() && check.first_objection().is_none() {
            check.save(&path)?;
        }
        Ok(check)
    }

    /// Stops at the first slice that fails.
    pub fn verify(&mut self, positions: &[usize], verification: &Verification) -> Result<Passed, Failure> {
        let has_failed = AtomicBool::new(false);
        let outcomes = self.side_by_side(positions, |worker| {
            let position = worker.position;
            let outcome = (!has_failed.load(Relaxed)).then(|| verification.on(worker))?;
            has_failed.fetch_or(outcome.is_err(), Relaxed);
            Some(outcome.map(|behaviour| (position, behaviour)).map_err(|fault| Failure { position, fault }))
        });
        outcomes.into_iter().flatten().collect()
    }

    /// Leaves out the slices that stand for no time.
    pub fn worth_timing(&self, mut passed: Passed) -> Passed {
        passed.retain(|&position, _| self.run.slices.members[position].share > 0.0);
        passed
    }

    /// Takes this many pairs on one slice, at each of the `offsets`.
    pub fn time(
        &mut self,
        sides: [&[CompiledUnit]; 2],
        (position, behaviour): (usize, Behaviour),
        offsets: &[Offsets],
        pairs: u64,
    ) -> Result<SliceTimes, Failure> {
        let worker = &mut self.workers[position];
        let series =
            series_of(worker, sides, behaviour, offsets, pairs).map_err(|fault| Failure { position, fault })?;
        let member = worker.member();
        Ok(SliceTimes { region: member.region.0, share: member.share, share_error: member.share_error, series })
    }

    /// Whether the slice's worker keeps running between its orders.
    pub fn keeps_worker(&self, position: usize) -> bool {
        self.workers[position].may_stay()
    }

    pub fn speedups(&self, times: &[SliceTimes]) -> Vec<SliceSpeedup> {
        let describe = |slice: &SliceTimes| SliceSpeedup {
            region: self.run.slices.catalogue[RegionId(slice.region)].name.clone(),
            coverage: rounded(100.0 * slice.share),
            speedup: rounded(slice.speedup()),
        };
        times.iter().map(describe).collect()
    }
}

fn series_of(
    worker: &mut SliceWorker,
    sides: [&[CompiledUnit]; 2],
    behaviour: Behaviour,
    offsets: &[Offsets],
    pairs: u64,
) -> Result<Vec<Series>, Fault> {
    let [baseline, variant] = sides.map(|units| worker.process().bind(units));
    if variant.is_empty() || behaviour == Behaviour::NeverEntered {
        return Ok(vec![vec![(Cycles(1), Cycles(1)); pairs as usize]; offsets.len()]);
    }
    let allocates_differently = behaviour == Behaviour::AllocatesDifferently;
    let runs = 2 * pairs as u32 * offsets.len() as u32;
    let comparison = Comparison { baseline, variant, allocates_differently, offsets: offsets.into(), pairs };
    let answer = worker.order(&Order::Compare(comparison), runs);
    if allocates_differently {
        worker.stop()
    } else {
        worker.rest()
    }
    match answer? {
        Finding::Passed(series) => Ok(series),
        _ => Err(out_of_turn()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_baseline_that_is_surely_slower_than_the_captured_code_is_refused() {
        let is_refused = |speedup: f64, spread| wrong_ratio(Speedup { centre: speedup.ln(), spread }).is_some();
        assert!(is_refused(0.5, 0.1));
        assert!(!is_refused(0.5, 0.5));
        assert!(!is_refused(2.0, 0.1));
    }
}
