//! Has one worker for each slice verify and time a baseline and a variant.

use super::binding::bind;
use super::coverage::SliceCoverage;
use super::prediction::{Forecast, SliceSpeedup};
use super::sliced_run::SlicedRun;
use crate::compile::CompiledUnit;
use crate::local::{ALIGNMENTS, MAX_RESIDENT_BYTES};
use crate::{rounded, usable_cores};
use anyhow::Result;
use cere_dumps_format::RegionId;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::region::digest;
use cere_pipeline::payloads;
use cere_pipeline::records::SliceMember;
use cere_pipeline::system::machine::CPU;
use cere_replay_protocol::{Comparison, Fault, Finding, Order, Sampling, Series, Worker};
use cere_search::from_slices::{self, SliceTimes};
use std::collections::BTreeMap;
use std::time::Duration;

/// A slice takes one pair of runs at each alignment. If the interval then reaches further than this to either side, it
/// takes [`MORE_PAIRS`], so that a median can pass over a disturbed pair.
const GOOD_SPREAD: f64 = 0.02;
const MORE_PAIRS: u64 = 2;
/// The worker ends a run that hangs by itself, so this only guards against a worker that has stopped.
const PATIENCE: Duration = Duration::from_secs(600);
/// The baseline is the captured source under the captured flags. If its time is this far from the captured code's, it has not
/// taken that code's place properly.
const MAX_BASELINE_RATIO: f64 = 1.3;

pub struct Timer<'a> {
    run: &'a SlicedRun,
    workers: Vec<Option<Worker>>,
    /// What the check of each baseline has found, by the hash of its objects.
    checks: BTreeMap<u64, Check>,
}

/// What a baseline has shown when it was held against the captured code, in its results and in its time.
#[derive(Clone)]
struct Check {
    /// For each slice, why it cannot time that baseline, if it cannot.
    objections: Vec<Option<String>>,
    /// The baseline's time over the captured code's, if that is too far from 1.
    wrong_ratio: Option<f64>,
}

impl Check {
    fn is_usable(&self, position: usize) -> bool {
        self.objections[position].is_none()
    }

    fn why_unavailable(&self, coverage: SliceCoverage) -> Option<String> {
        const BASELINE: &str = "the program that was compiled again with no change";
        if let Some(ratio) = self.wrong_ratio {
            return Some(format!("{BASELINE} takes {ratio:.2} times as long as the captured one"));
        }
        let too_little = coverage.objection(&|position| self.is_usable(position))?;
        let how = self.objections.iter().flatten().next();
        Some(how.map_or(too_little, |how| format!("on a slice, {BASELINE} {how}")))
    }
}

/// Why a slice has given no times.
struct Mishap {
    /// This completes a sentence that starts with "it".
    how: String,
    /// Whether the replayed code is to blame, rather than the loader or the machine.
    is_of_code: bool,
}

impl From<Fault> for Mishap {
    fn from(fault: Fault) -> Self {
        let is_of_code = fault.is_wrong();
        let how = match fault {
            Fault::Wrong(how) | Fault::NearMiss(how) | Fault::Strayed(how) | Fault::Crashed(how) => how,
            Fault::Failed(reason) => format!("could not be replayed: {reason}"),
            Fault::Late => "did not end".into(),
        };
        Self { how, is_of_code }
    }
}

fn times_of(member: &SliceMember, series: Vec<Series>) -> SliceTimes {
    SliceTimes { region: member.region.0, share: member.share, share_error: member.share_error, series }
}

fn code_of(units: &[CompiledUnit]) -> u64 {
    digest(&units.iter().flat_map(|unit| digest(&unit.object).to_le_bytes()).collect::<Vec<_>>())
}

impl<'a> Timer<'a> {
    pub fn new(run: &'a SlicedRun) -> Self {
        Self { run, workers: run.slices.members.iter().map(|_| None).collect(), checks: BTreeMap::new() }
    }

    pub fn time(&mut self, coverage: SliceCoverage, sides: [&[CompiledUnit]; 2], is_exact: bool) -> Result<Forecast> {
        let [baseline, variant] = sides.map(code_of);
        if baseline == variant {
            return Ok(Forecast::unchanged());
        }
        // A cluster's nodes share the folder with the machine that captured the slices.
        let machine = format!("{} {} {:?}", *CPU, usable_cores(), self.run.sbatch_options);
        let key = format!("slices {} {baseline} {variant} {is_exact} {machine}", self.run.slices.identity);
        let path = self.run.kept.join(format!("{:016x}", digest(key.as_bytes())));
        if let Some(known) = Forecast::load(&path).ok().filter(|_| self.run.reuses_forecasts) {
            return Ok(known);
        }
        let forecast = self.measure(coverage, sides, is_exact)?;
        if let Forecast::Timed { .. } = forecast {
            forecast.save(&path)?;
        }
        Ok(forecast)
    }

    fn measure(&mut self, coverage: SliceCoverage, sides: [&[CompiledUnit]; 2], is_exact: bool) -> Result<Forecast> {
        let SlicedRun { slices, step_names, .. } = self.run;
        let check = self.check(sides[0])?;
        if let Some(reason) = check.why_unavailable(coverage) {
            return Ok(Forecast::Unavailable(reason));
        }
        let sampling = Sampling { offsets: ALIGNMENTS.into(), least_pairs: 1, time: Duration::ZERO };
        let mut times = Vec::new();
        let mut has_same_results = true;
        let usable: Vec<_> = (0..slices.members.len()).filter(|&position| check.is_usable(position)).collect();
        for &position in &usable {
            let member = &slices.members[position];
            let mut outcome = self.compare(position, sides, has_same_results, &sampling)?;
            if !is_exact && has_same_results && outcome.as_ref().is_err_and(|mishap| mishap.is_of_code) {
                has_same_results = false;
                outcome = self.compare(position, sides, false, &sampling)?;
            }
            match outcome {
                Ok(series) => times.push(times_of(member, series)),
                Err(Mishap { how, is_of_code }) => {
                    let reason = format!("on a slice that starts in {} it {how}", step_names[&member.region].label);
                    // Numbers within a tolerance may rightly lead to other output, which the record cannot follow.
                    let is_wrong = is_of_code && is_exact;
                    return Ok(if is_wrong { Forecast::Rejected(reason) } else { Forecast::Unavailable(reason) });
                }
            }
        }
        if from_slices::speedup(&times).spread > GOOD_SPREAD {
            let sampling = Sampling { least_pairs: MORE_PAIRS, ..sampling };
            for (slice, &position) in times.iter_mut().zip(&usable) {
                let more = match self.compare(position, sides, false, &sampling)? {
                    Ok(more) => more,
                    Err(Mishap { how, .. }) => {
                        return Ok(Forecast::Rejected(format!("on a later run of a slice it {how}")));
                    }
                };
                for (series, more) in slice.series.iter_mut().zip(more) {
                    series.extend(more);
                }
            }
        }
        let unseen = 1.0 - times.iter().map(|slice| slice.share).sum::<f64>();
        let describe = |slice: &SliceTimes| SliceSpeedup {
            region: step_names[&RegionId(slice.region)].name.clone(),
            coverage: rounded(100.0 * slice.share),
            speedup: rounded(slice.speedup()),
        };
        let slices = times.iter().map(describe).collect();
        Ok(Forecast::Timed { speedup: from_slices::speedup(&times), unseen: unseen.max(0.0), has_same_results, slices })
    }

    fn check(&mut self, baseline: &[CompiledUnit]) -> Result<Check> {
        if let Some(known) = self.checks.get(&code_of(baseline)) {
            return Ok(known.clone());
        }
        let sampling = Sampling { offsets: ALIGNMENTS.into(), least_pairs: 1, time: Duration::ZERO };
        let mut check = Check { objections: Vec::new(), wrong_ratio: None };
        let mut times = Vec::new();
        for (position, member) in self.run.slices.members.iter().enumerate() {
            match self.compare(position, [&[], baseline], true, &sampling)? {
                Ok(series) => {
                    times.push(times_of(member, series));
                    check.objections.push(None);
                }
                Err(mishap) => check.objections.push(Some(mishap.how)),
            }
        }
        if !times.is_empty() {
            let speedup = from_slices::speedup(&times);
            let is_too_far = speedup.centre.abs() > MAX_BASELINE_RATIO.ln();
            check.wrong_ratio = is_too_far.then(|| 1.0 / speedup.value());
        }
        self.checks.insert(code_of(baseline), check.clone());
        Ok(check)
    }

    fn compare(
        &mut self,
        position: usize,
        sides: [&[CompiledUnit]; 2],
        is_exact: bool,
        sampling: &Sampling,
    ) -> Result<Result<Vec<Series>, Mishap>> {
        let slices = &self.run.slices;
        let of_loader = |how: String| Err(Mishap { how, is_of_code: false });
        let [baseline, variant] = sides.map(|units| bind(units, slices, &slices.members[position]));
        if variant.is_empty() {
            return Ok(of_loader("cannot be found in the captured one, which may be stripped of its symbols".into()));
        }
        let started = match self.workers[position].take() {
            Some(worker) => Ok(worker),
            None => Worker::start_for_variants(&payloads::loader()?, &self.run.codelet, position, None),
        };
        let mut worker = match started {
            Ok(worker) => worker,
            Err(fault) => return Ok(of_loader(Mishap::from(fault).how)),
        };
        let order = Order::Compare(Comparison { baseline, variant, is_exact, sampling: sampling.clone() });
        let answer = worker.order(&order, PATIENCE);

        let resident: u64 = slices.members[..=position].iter().map(|member| member.bytes).sum();
        if answer.is_ok() && resident <= MAX_RESIDENT_BYTES {
            self.workers[position] = Some(worker);
        }
        Ok(match answer {
            Ok(Finding::Passed(series)) => Ok(series),
            Ok(Finding::Unplaceable(reason)) => of_loader(format!("cannot be linked: {reason}")),
            Ok(Finding::Counted { .. }) => of_loader("answered out of turn".into()),
            Ok(Finding::Rejected(fault)) | Err(fault) => Err(fault.into()),
        })
    }
}
