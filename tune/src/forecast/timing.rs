//! Has one worker for each slice verify and time a baseline and a variant.

use super::binding::bind;
use super::prediction::Forecast;
use crate::compile::CompiledUnit;
use crate::local::{ALIGNMENTS, MAX_RESIDENT_BYTES};
use anyhow::Result;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::region::digest;
use cere_pipeline::records::Slices;
use cere_pipeline::store::{Folder, Store};
use cere_pipeline::{Context, Reuse, payloads};
use cere_replay_protocol::{Comparison, Fault, Finding, Order, Sampling, Series, Worker};
use cere_search::speedup::Speedup;
use cere_search::whole_run::{self, SliceTimes};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// Slices can speak for some time only if they see at least this much of it.
pub const LEAST_SEEN: f64 = 0.5;
/// A slice takes this many pairs of runs at each alignment.
const PAIRS: u64 = 2;
/// The worker ends a run that hangs by itself, so this only guards against a worker that has stopped.
const PATIENCE: Duration = Duration::from_secs(600);
/// The baseline is the captured source under the captured flags. If its time is this far from the captured code's, it has not
/// taken that code's place properly.
const MAX_BASELINE_RATIO: f64 = 1.3;

pub struct Timer {
    codelet: PathBuf,
    /// Forecasts are kept beside the journals of trials.
    kept: PathBuf,
    reuse: Reuse,
    workers: Vec<Option<Worker>>,
    /// What the check of each baseline has found, by the hash of its objects.
    checks: BTreeMap<u64, Check>,
}

/// For each slice, why it cannot time a baseline, if it cannot.
type Check = Result<Vec<Option<String>>, String>;

fn code_of(units: &[CompiledUnit]) -> u64 {
    digest(&units.iter().flat_map(|unit| digest(&unit.object).to_le_bytes()).collect::<Vec<_>>())
}

impl Timer {
    pub fn new(store: &Store, slices: &Slices, reuse: Reuse) -> Self {
        let workers = slices.members.iter().map(|_| None).collect();
        Self { codelet: store.slices(), kept: store.folder(Folder::Trials), reuse, workers, checks: BTreeMap::new() }
    }

    pub fn time(
        &mut self,
        context: &Context,
        slices: &Slices,
        [baseline, variant]: [&[CompiledUnit]; 2],
        is_exact: bool,
    ) -> Result<Forecast> {
        if code_of(baseline) == code_of(variant) {
            return Ok(Forecast::Timed { speedup: Speedup::default(), unseen: 0.0 });
        }
        let key = format!("slices {} {} {} {}", slices.identity, code_of(baseline), code_of(variant), is_exact);
        let path = self.kept.join(format!("{:016x}", digest(key.as_bytes())));
        if let Some(known) = Forecast::load(&path).ok().filter(|_| self.reuse.is_allowed()) {
            return Ok(known);
        }
        let forecast = self.measure(context, slices, [baseline, variant], is_exact)?;
        if let Forecast::Timed { .. } = forecast {
            forecast.save(&path)?;
        }
        Ok(forecast)
    }

    fn measure(
        &mut self,
        context: &Context,
        slices: &Slices,
        [baseline, variant]: [&[CompiledUnit]; 2],
        is_exact: bool,
    ) -> Result<Forecast> {
        let objections = match self.check(slices, baseline)? {
            Ok(objections) => objections,
            Err(reason) => return Ok(Forecast::Unavailable(reason)),
        };
        let sampling = Sampling { offsets: ALIGNMENTS.into(), least_pairs: PAIRS, time: Duration::ZERO };
        let mut times = Vec::new();
        for (position, member) in
            slices.members.iter().enumerate().filter(|&(position, _)| objections[position].is_none())
        {
            match self.compare(slices, position, [baseline, variant], is_exact, &sampling)? {
                Ok(series) => times.push(SliceTimes { region: member.region.0, share: member.share, series }),
                Err(how) => {
                    return Ok(Forecast::Rejected(format!(
                        "on a slice that starts in {} it {how}",
                        context.label(member.region)
                    )));
                }
            }
        }
        let unseen = 1.0 - times.iter().map(|slice| slice.share).sum::<f64>();
        Ok(Forecast::Timed { speedup: whole_run::speedup(&times), unseen: unseen.max(0.0) })
    }

    /// Holds the baseline against the captured code, in its results and in its time.
    fn check(&mut self, slices: &Slices, baseline: &[CompiledUnit]) -> Result<Check> {
        if let Some(known) = self.checks.get(&code_of(baseline)) {
            return Ok(known.clone());
        }
        let sampling = Sampling { offsets: ALIGNMENTS[..2].into(), least_pairs: 1, time: Duration::ZERO };
        let mut objections = Vec::new();
        let mut times = Vec::new();
        for (position, member) in slices.members.iter().enumerate() {
            let outcome = self.compare(slices, position, [&[], baseline], true, &sampling)?;
            objections.push(outcome.as_ref().err().cloned());
            times.extend(outcome.ok().map(|series| SliceTimes {
                region: member.region.0,
                share: member.share,
                series,
            }));
        }

        let all: f64 = slices.members.iter().map(|member| member.share).sum();
        let usable: f64 = times.iter().map(|slice| slice.share).sum();
        let check = match objections.iter().flatten().next() {
            Some(how) if usable <= LEAST_SEEN * all => {
                Err(format!("on a slice, the program that was compiled again with no change {how}"))
            }
            _ => match whole_run::speedup(&times) {
                speedup if speedup.centre.abs() - speedup.spread > MAX_BASELINE_RATIO.ln() => Err(format!(
                    "the program that was compiled again with no change takes {:.2} times as long as the captured one",
                    1.0 / speedup.value()
                )),
                _ => Ok(objections),
            },
        };
        self.checks.insert(code_of(baseline), check.clone());
        Ok(check)
    }

    /// The inner error completes a sentence that starts with "it".
    fn compare(
        &mut self,
        slices: &Slices,
        position: usize,
        sides: [&[CompiledUnit]; 2],
        is_exact: bool,
        sampling: &Sampling,
    ) -> Result<Result<Vec<Series>, String>> {
        let started = match self.workers[position].take() {
            Some(worker) => Ok(worker),
            None => Worker::start_for_variants(&payloads::loader()?, &self.codelet, position, None),
        };
        let mut worker = match started {
            Ok(worker) => worker,
            Err(fault) => return Ok(Err(describe(fault))),
        };
        let [baseline, variant] = sides.map(|units| bind(units, slices, &slices.members[position]));
        let order = Order::Compare(Comparison { baseline, variant, is_exact, sampling: sampling.clone() });
        let answer = worker.order(&order, PATIENCE);

        let resident: u64 = slices.members[..=position].iter().map(|member| member.bytes).sum();
        if answer.is_ok() && resident <= MAX_RESIDENT_BYTES {
            self.workers[position] = Some(worker);
        }
        Ok(match answer {
            Ok(Finding::Passed(series)) => Ok(series),
            Ok(Finding::Unplaceable(reason)) => Err(format!("cannot be linked: {reason}")),
            Ok(Finding::Counted { .. }) => Err("answered out of turn".into()),
            Ok(Finding::Rejected(fault)) | Err(fault) => Err(describe(fault)),
        })
    }
}

fn describe(fault: Fault) -> String {
    match fault {
        Fault::Wrong(how) | Fault::NearMiss(how) | Fault::Strayed(how) | Fault::Crashed(how) => how,
        Fault::Failed(reason) => format!("could not be replayed: {reason}"),
        Fault::Late => "did not end".into(),
    }
}
