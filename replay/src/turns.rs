//! Times one invocation with several numbers of threads. The machine's speed drifts, so they take turns, and only times
//! within a turn are compared.

use crate::{ITSELF, Options};
use cere_dumps_format::Cycles;
use cere_dumps_format::machine::CoreTime;
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::worker::{Fault, Threads, Timing, Worker};
use std::path::Path;
use std::time::{Duration, Instant};

const DEFAULT_REPETITIONS: u64 = 10;
const DEFAULT_BUDGET: Duration = Duration::from_secs(10);
const TURNS: u64 = 5;
/// `--patience` adds turns while a ratio is noisier than this.
const GOOD_ENOUGH: f64 = 0.03;

/// One number of threads.
pub struct Timed {
    pub cycles: Cycles,
    /// The relative half-width of their 95% interval, given the first number's. Infinite after too few turns.
    pub noise: f64,
    pub times: Vec<Cycles>,
    pub core_time: CoreTime,
    /// Whether its result was right.
    pub outcome: Result<(), Fault>,
}

struct Runner {
    worker: Worker,
    before: CoreTime,
    times: Vec<Cycles>,
    /// Each turn's.
    medians: Vec<Cycles>,
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// The median ratio of two series of turns, and its noise.
fn compare(own: &[Cycles], first: &[Cycles]) -> (f64, f64) {
    let logarithms: Vec<_> = own.iter().zip(first).map(|(own, first)| (own.float() / first.float()).ln()).collect();
    let (turns, middle) = (logarithms.len() as f64, median(logarithms.clone()));
    let deviation = 1.4826 * median(logarithms.iter().map(|one| (one - middle).abs()).collect());
    // A median's standard error is a quarter above a mean's. The last term allows for judging the deviation from few turns.
    let noise = 1.96 * 1.25 * deviation / turns.sqrt() * (1.0 + 4.0 / turns);
    (middle.exp(), if turns < TURNS as f64 { f64::INFINITY } else { noise })
}

/// Each runner's ratio to the first, where both are still there.
fn comparisons(runners: &[Result<Runner, Fault>]) -> Vec<Option<(f64, f64)>> {
    let first = runners.first().and_then(|first| first.as_ref().ok());
    runners.iter().map(|own| Some(compare(&own.as_ref().ok()?.medians, &first?.medians))).collect()
}

/// The member at `position`, one of `members`, with each of `counts`. The first is the application's number.
pub fn time(position: usize, counts: &[Option<u32>], warmup: Warmup, options: &Options, members: usize) -> Vec<Timed> {
    let start = |count: &Option<u32>| {
        let team = count.map(|threads| Threads { threads, tolerance: options.tolerance });
        let worker = Worker::start_with(Path::new(ITSELF), position, &options.for_worker(), team)?;
        Ok(Runner { before: CoreTime::of_process(worker.process_id()), worker, times: Vec::new(), medians: Vec::new() })
    };
    let mut runners: Vec<_> = counts.iter().map(start).collect();

    let all = options.repetitions.unwrap_or(DEFAULT_REPETITIONS);
    let budget = options.budget.map(Duration::from_millis).or(options.repetitions.is_none().then_some(DEFAULT_BUDGET));
    let turns = if counts.len() > 1 { TURNS.min(all) } else { 1 };
    let (started, patience) = (Instant::now(), Duration::from_millis(options.patience / members as u64));
    for turn in 0.. {
        let is_noisy = || comparisons(&runners).iter().skip(1).flatten().any(|ratio| ratio.1 > GOOD_ENOUGH);
        if turn >= turns && (started.elapsed() >= patience || !is_noisy()) {
            break;
        }
        let (repetitions, budget) = ((all + turn % turns) / turns, budget.map(|time| time / turns as u32));
        for runner in &mut runners {
            let Ok(Runner { worker, times, medians, .. }) = runner else { continue };
            match worker.time(Timing { warmup, core: None, rehearsals: 0, repetitions, budget }) {
                Ok(more) => {
                    medians.push(Cycles::median(&more));
                    times.extend(more);
                }
                Err(fault) => *runner = Err(fault),
            }
        }
    }

    let (ratios, first) = (comparisons(&runners), runners[0].as_ref().ok().map(|first| Cycles::median(&first.times)));
    let finish = |(runner, ratio): (Result<Runner, Fault>, Option<(f64, f64)>)| match runner {
        Ok(Runner { worker, before, times, .. }) => {
            let paired =
                ratio.zip(first).map(|((ratio, noise), first)| (Cycles((ratio * first.float()).round() as u64), noise));
            let (cycles, noise) = paired.unwrap_or_else(|| (Cycles::median(&times), f64::INFINITY));
            let core_time = CoreTime::of_process(worker.process_id()).since(before);
            Timed { cycles, noise, times, core_time, outcome: worker.finish() }
        }
        Err(fault) => {
            let (cycles, noise, times, core_time) = Default::default();
            Timed { cycles, noise, times, core_time, outcome: Err(fault) }
        }
    };
    runners.into_iter().zip(ratios).map(finish).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drift_between_turns_changes_neither_the_ratio_nor_its_noise() {
        let steady = compare(&[48, 49, 50, 51, 90].map(Cycles), &[Cycles(100); 5]);
        let drifting = compare(&[48, 98, 150, 51, 180].map(Cycles), &[100, 200, 300, 100, 200].map(Cycles));
        assert_eq!(steady, drifting);
        assert!((steady.0 - 0.5).abs() < 1e-12 && (0.05..0.07).contains(&steady.1), "{steady:?}");
        assert!(compare(&[Cycles(50); 4], &[Cycles(100); 4]).1.is_infinite());
    }
}
