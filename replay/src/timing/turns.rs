//! Times one invocation with several numbers of threads. Each number has its own worker, and the workers take turns, so
//! that a drift in the machine's speed affects them all alike.

use super::comparison::{Comparison, MIN_TURNS, compare};
use crate::options::Options;
use crate::own_file;
use cere_dumps_format::Cycles;
use cere_dumps_format::replay::Warmup;
use cere_machine::CoreTime;
use cere_replay_protocol::{Fault, Threads, Timing, Turn, Worker};
use std::path::Path;
use std::time::{Duration, Instant};

const DEFAULT_REPETITIONS: u64 = 10;
const DEFAULT_BUDGET: Duration = Duration::from_secs(10);
/// `--patience` adds turns while a ratio is noisier than this.
const GOOD_ENOUGH: f64 = 0.03;

/// The times of one invocation with one number of threads.
pub struct Timed {
    /// For the first number of threads, this is the median time. For another, it is that time scaled by their ratio.
    pub cycles: Cycles,
    /// This and `disturbed` are those of the [`Comparison`] with the first number of threads.
    pub noise: f64,
    pub disturbed: bool,
    pub times: Vec<Cycles>,
    pub core_time: CoreTime,
    /// Whether the result was right.
    pub outcome: Result<(), Fault>,
}

impl Timed {
    fn failed(fault: Fault) -> Self {
        Self {
            cycles: Cycles(0),
            noise: 0.0,
            disturbed: false,
            times: Vec::new(),
            core_time: CoreTime::default(),
            outcome: Err(fault),
        }
    }
}

/// A worker, and the turns that it has taken.
struct Runner {
    worker: Worker,
    core_time_at_start: CoreTime,
    turns: Vec<Turn>,
}

impl Runner {
    /// `threads` is `None` for the application's own threads.
    fn start(position: usize, threads: Option<u32>, options: &Options) -> Result<Self, Fault> {
        let team = threads.map(|threads| Threads { threads, tolerance: options.tolerance });
        let worker = Worker::start_with(Path::new(own_file::PATH), position, &options.for_worker(), team)?;
        let core_time_at_start = CoreTime::of_process(worker.process_id());
        Ok(Self { worker, core_time_at_start, turns: Vec::new() })
    }

    fn times(&self) -> Vec<Cycles> {
        self.turns.iter().flat_map(|turn| &turn.times).copied().collect()
    }

    /// Verifies the last call, and ends the worker. There is no comparison and no base if the first worker has failed.
    fn finish(self, comparison: Option<Comparison>, base: Option<Cycles>) -> Timed {
        let times = self.times();
        let cycles = match comparison.zip(base) {
            Some((comparison, base)) => Cycles((comparison.ratio * base.float()).round() as u64),
            None => Cycles::median(&times),
        };
        Timed {
            cycles,
            noise: comparison.map_or(f64::INFINITY, |comparison| comparison.noise),
            disturbed: comparison.is_some_and(|comparison| comparison.disturbed),
            times,
            core_time: CoreTime::of_process(self.worker.process_id()).since(self.core_time_at_start),
            outcome: self.worker.finish(),
        }
    }
}

/// Compares each runner with the first, where neither has failed.
fn comparisons(runners: &[Result<Runner, Fault>]) -> Vec<Option<Comparison>> {
    let [Ok(base), others @ ..] = runners else { return vec![None; runners.len()] };
    let mut comparisons = vec![Some(Comparison::SAME)];
    for other in others {
        comparisons.push(other.as_ref().ok().map(|other| compare(&other.turns, &base.turns)));
    }
    comparisons
}

fn needs_more_turns(runners: &[Result<Runner, Fault>]) -> bool {
    comparisons(runners).iter().flatten().any(|comparison| comparison.noise > GOOD_ENOUGH || comparison.disturbed)
}

fn take_turn(runners: &mut [Result<Runner, Fault>], timing: Timing) {
    for place in runners {
        let Ok(runner) = place else { continue };
        match runner.worker.turn(timing) {
            Ok(turn) => runner.turns.push(turn),
            Err(fault) => *place = Err(fault),
        }
    }
}

/// Times the member at `position` with each of `thread_counts`. The first count is `None`, for the application's own
/// threads. Noisy ratios get further turns until `patience` is up.
pub fn time(
    position: usize,
    thread_counts: &[Option<u32>],
    warmup: Warmup,
    options: &Options,
    patience: Duration,
) -> Vec<Timed> {
    let mut runners: Vec<_> = thread_counts.iter().map(|&threads| Runner::start(position, threads, options)).collect();

    let all_repetitions = options.repetitions.unwrap_or(DEFAULT_REPETITIONS);
    let whole_budget = match options.budget {
        Some(milliseconds) => Some(Duration::from_millis(milliseconds)),
        None if options.repetitions.is_none() => Some(DEFAULT_BUDGET),
        None => None,
    };
    let planned_turns = if thread_counts.len() > 1 { all_repetitions.min(MIN_TURNS as u64) } else { 1 };
    let budget = whole_budget.map(|time| time / planned_turns as u32);

    let started = Instant::now();
    let mut turn = 0;
    while turn < planned_turns || (started.elapsed() < patience && needs_more_turns(&runners)) {
        // Over the planned turns, these add up to exactly `all_repetitions`.
        let repetitions = (all_repetitions + turn % planned_turns) / planned_turns;
        take_turn(&mut runners, Timing { warmup, repetitions, budget });
        turn += 1;
    }

    let comparisons = comparisons(&runners);
    let base = runners[0].as_ref().ok().map(|runner| Cycles::median(&runner.times()));
    let mut timed = Vec::new();
    for (runner, comparison) in runners.into_iter().zip(comparisons) {
        timed.push(match runner {
            Ok(runner) => runner.finish(comparison, base),
            Err(fault) => Timed::failed(fault),
        });
    }
    timed
}
