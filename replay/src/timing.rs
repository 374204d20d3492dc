//! Times a codelet's invocations, with each number of threads that is asked for.

use crate::{ITSELF, Options};
use anyhow::Result;
use cere_dumps_format::Cycles;
use cere_dumps_format::codelet::Member;
use cere_dumps_format::machine::CoreTime;
use cere_dumps_format::replay::{Application, Parallel, Replayed, Scaling, Warmup};
use cere_dumps_format::worker::{Fault, Threads, Timing, Worker};
use std::path::Path;
use std::time::Duration;

const DEFAULT_REPETITIONS: u64 = 10;
const DEFAULT_BUDGET: Duration = Duration::from_secs(10);
/// The machine's speed drifts, so several numbers of threads take this many turns.
const TURNS: u64 = 5;

/// All invocations with one number of threads.
pub struct Row {
    /// `None` for the application's own.
    threads: Option<u32>,
    pub invocations: Vec<Replayed>,
    pub reason: Option<String>,
    /// The weighted cycles of the invocations that are only blemished. `None` once one is worse.
    blemished: Option<f64>,
    core_time: CoreTime,
}

/// One member with one number of threads.
struct Timed {
    times: Vec<Cycles>,
    core_time: CoreTime,
    /// Whether its result was right.
    outcome: Result<(), Fault>,
}

impl Row {
    pub fn predicted_cycles(&self) -> Option<Cycles> {
        self.unverified_cycles().filter(|_| self.reason.is_none())
    }

    fn unverified_cycles(&self) -> Option<Cycles> {
        let verified = self.invocations.iter().map(|one| one.weight * one.cycles.float()).sum::<f64>();
        Some(Cycles((verified + self.blemished?).round() as u64))
    }
}

pub struct Table {
    /// The application's number of threads first.
    rows: Vec<Row>,
    /// The row of the first number that was asked for.
    shown: usize,
}

fn captured_threads(members: &[(usize, &Member)]) -> Option<u32> {
    members.iter().filter_map(|(_, member)| Some(member.dump.team.as_ref()?.threads)).max()
}

impl Table {
    pub fn measure(members: &[(usize, &Member)], warmup: Warmup, options: &Options) -> Result<Self> {
        let is_captured = |&count: &u32| {
            members.iter().all(|(_, one)| one.dump.team.as_ref().is_none_or(|team| team.threads == count))
        };
        let (mut counts, asked) = (vec![None], options.threads.as_ref().map_or(&[][..], |counts| &counts.0));
        for count in asked.iter().filter(|count| !is_captured(count)).copied().map(Some) {
            counts.extend((!counts.contains(&count)).then_some(count));
        }
        let mut rows: Vec<_> = counts
            .iter()
            .map(|&threads| Row {
                threads,
                invocations: Vec::new(),
                reason: None,
                blemished: Some(0.0),
                core_time: CoreTime::default(),
            })
            .collect();
        for &(position, &Member { invocation, weight, ref dump }) in members {
            let counts: Vec<_> = counts.iter().map(|count| count.filter(|_| dump.team.is_some())).collect();
            for (row, Timed { times, core_time, outcome }) in
                rows.iter_mut().zip(time(position, &counts, warmup, options))
            {
                row.core_time = row.core_time.plus(core_time);
                match outcome {
                    Ok(()) => {
                        let (cycles, repetitions) = (Cycles::median(&times), times.len() as u64);
                        let total_cycles = times.into_iter().sum();
                        row.invocations.push(Replayed { invocation, weight, cycles, repetitions, total_cycles });
                    }
                    Err(fault @ Fault::Blemished(_)) => {
                        row.reason.get_or_insert(fault.about(invocation));
                        row.blemished = row.blemished.map(|sum| sum + weight * Cycles::median(&times).float());
                    }
                    Err(fault) if fault.is_wrong() || row.threads.is_some() => {
                        if row.blemished.take().is_some() {
                            row.reason = Some(fault.about(invocation));
                        }
                    }
                    Err(failed) => anyhow::bail!(failed.about(invocation)),
                }
            }
        }
        Ok(Self { rows, shown: usize::from(asked.first().is_some_and(|count| !is_captured(count))) })
    }

    pub fn shown(&self) -> &Row {
        &self.rows[self.shown]
    }

    /// Why some row is not verified.
    pub fn reason(&self) -> Option<String> {
        self.rows.iter().find_map(|row| {
            let with =
                row.threads.map(|threads| format!("with {threads} thread{}, ", if threads == 1 { "" } else { "s" }));
            row.reason.as_ref().map(|reason| with.unwrap_or_default() + reason)
        })
    }

    /// `None` for a serial region.
    pub fn parallel(
        &self,
        members: &[(usize, &Member)],
        application: Option<&Application>,
        leeway: Option<f64>,
    ) -> Option<Parallel> {
        let captured_threads = captured_threads(members)?;
        let row = |row: &Row| {
            let (predicted_cycles, own) = (row.predicted_cycles(), self.rows[0].predicted_cycles());
            let over_own = |cycles: Option<Cycles>| Some(cycles?.float() / own?.float());
            let (ratio, speedup) = (over_own(predicted_cycles), |ratio: f64| (1000.0 / ratio).round() / 1000.0);
            let whole =
                |(ratio, run): (f64, &Application)| run.cycles.float() * (1.0 + run.coverage() / 100.0 * (ratio - 1.0));
            Scaling {
                threads: row.threads.unwrap_or(captured_threads),
                verified: row.reason.is_none(),
                reason: row.reason.clone(),
                predicted_cycles,
                speedup: ratio.map(speedup),
                unverified_speedup: over_own(row.unverified_cycles()).filter(|_| ratio.is_none()).map(speedup),
                application_cycles: ratio.zip(application).map(|both| Cycles(whole(both).round() as u64)),
                waiting: row.core_time.share_waiting().map(|share| (1000.0 * share).round() / 10.0),
            }
        };
        let mut scaling: Vec<_> = self.rows.iter().map(row).collect();
        scaling.sort_by_key(|row| row.threads);
        let (most, leeway) = (scaling.last()?.threads, leeway.filter(|_| scaling.len() > 1));
        let tolerance = members.iter().find_map(|(_, member)| member.dump.team.as_ref()?.tolerance_with(most));
        Some(Parallel {
            threads: self.shown().threads.unwrap_or(captured_threads),
            captured_threads,
            has_clause: members.iter().flat_map(|(_, member)| &member.dump.team).any(|team| team.has_clause),
            tolerance: tolerance.map(|own| own.at_least(leeway.unwrap_or(0.0))),
            cores: cere_process::sys::allowed_cores().len() as u32,
            scaling,
        })
    }
}

/// One member with each of `counts`.
fn time(position: usize, counts: &[Option<u32>], warmup: Warmup, options: &Options) -> Vec<Timed> {
    let start = |count: &Option<u32>| {
        let team = count.map(|threads| Threads { threads, tolerance: options.tolerance });
        let worker = Worker::start_with(Path::new(ITSELF), position, &options.for_worker(), team)?;
        Ok((CoreTime::of_process(worker.process_id()), worker, Vec::new()))
    };
    let mut runners: Vec<Result<_, Fault>> = counts.iter().map(start).collect();

    let all = options.repetitions.unwrap_or(DEFAULT_REPETITIONS);
    let budget = options.budget.map(Duration::from_millis).or(options.repetitions.is_none().then_some(DEFAULT_BUDGET));
    let turns = if counts.len() > 1 { TURNS.min(all) } else { 1 };
    for turn in 0..turns {
        let (repetitions, budget) = ((all + turn) / turns, budget.map(|time| time / turns as u32));
        for runner in &mut runners {
            let Ok((_, worker, times)) = runner else { continue };
            match worker.time(Timing { warmup, core: None, rehearsals: 0, repetitions, budget }) {
                Ok(more) => times.extend(more),
                Err(fault) => *runner = Err(fault),
            }
        }
    }
    let finish = |runner: Result<(_, Worker, _), _>| match runner {
        Ok((before, worker, times)) => Timed {
            times,
            core_time: CoreTime::of_process(worker.process_id()).since(before),
            outcome: worker.finish(),
        },
        Err(fault) => Timed { times: Vec::new(), core_time: CoreTime::default(), outcome: Err(fault) },
    };
    runners.into_iter().map(finish).collect()
}
