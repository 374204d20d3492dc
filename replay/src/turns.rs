//! Times one invocation with several numbers of threads. The machine's speed drifts, so they take turns, and only times
//! within a turn are compared. Other work can also halve one core's speed for seconds, unseen by Linux, from the core's
//! other hardware thread. Turns then agree with each other and are all wrong, so each thread gauges its core.

use crate::{ITSELF, Options};
use cere_dumps_format::Cycles;
use cere_dumps_format::machine::CoreTime;
use cere_dumps_format::replay::Warmup;
use cere_replay_protocol::{Fault, Threads, Timing, Turn, Worker};
use cere_statistics::median;
use std::path::Path;
use std::time::{Duration, Instant};

const DEFAULT_REPETITIONS: u64 = 10;
const DEFAULT_BUDGET: Duration = Duration::from_secs(10);
const TURNS: u64 = 5;
/// `--patience` adds turns while a ratio is noisier than this.
const GOOD_ENOUGH: f64 = 0.03;
/// Cores are even while their crowding lies within this factor.
const EVEN: f64 = 1.15;

/// One number of threads.
pub struct Timed {
    pub cycles: Cycles,
    /// The relative half-width of their 95% interval, given the first number's. Infinite after too few turns.
    pub noise: f64,
    pub disturbed: bool,
    pub times: Vec<Cycles>,
    pub core_time: CoreTime,
    /// Whether its result was right.
    pub outcome: Result<(), Fault>,
}

struct Runner {
    worker: Worker,
    before: CoreTime,
    turns: Vec<Turn>,
}

impl Runner {
    fn times(&self) -> Vec<Cycles> {
        self.turns.iter().flat_map(|turn| turn.times.clone()).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Comparison {
    ratio: f64,
    noise: f64,
    disturbed: bool,
}

fn is_even((own, first): &(&Turn, &Turn)) -> bool {
    let all = || own.crowding.iter().chain(&first.crowding).copied();
    own.crowding.is_empty() || all().fold(0.0, f64::max) <= EVEN * all().fold(f64::INFINITY, f64::min)
}

/// The median ratio of two series of turns. Those on uneven cores are left out, if enough others remain.
fn compare(own: &[Turn], first: &[Turn]) -> Comparison {
    let pairs = || own.iter().zip(first);
    let even = pairs().filter(is_even).count();
    let has_enough = even >= TURNS as usize;
    let logarithm = |turn: &Turn| Cycles::median(&turn.times).float().ln();
    let used = pairs().filter(|pair| !has_enough || is_even(pair));
    let logarithms: Vec<_> = used.map(|(own, first)| logarithm(own) - logarithm(first)).collect();

    let (turns, middle) = (logarithms.len() as f64, median(logarithms.clone()));
    let deviation = 1.4826 * median(logarithms.iter().map(|one| (one - middle).abs()));
    // A median's standard error is a quarter above a mean's. The last term allows for judging the deviation from few turns.
    let noise = 1.96 * 1.25 * deviation / turns.sqrt() * (1.0 + 4.0 / turns);
    Comparison {
        ratio: middle.exp(),
        noise: if turns < TURNS as f64 { f64::INFINITY } else { noise },
        disturbed: !has_enough && 2 * even <= own.len(),
    }
}

/// Each runner against the first, where both are still there.
fn comparisons(runners: &[Result<Runner, Fault>]) -> Vec<Option<Comparison>> {
    let first = runners.first().and_then(|first| first.as_ref().ok());
    let others = runners.iter().skip(1).map(|own| Some(compare(&own.as_ref().ok()?.turns, &first?.turns)));
    [first.map(|_| Comparison { ratio: 1.0, noise: 0.0, disturbed: false })].into_iter().chain(others).collect()
}

/// The member at `position`, one of `members`, with each of `counts`. The first is the application's number.
pub fn time(position: usize, counts: &[Option<u32>], warmup: Warmup, options: &Options, members: usize) -> Vec<Timed> {
    let start = |count: &Option<u32>| {
        let team = count.map(|threads| Threads { threads, tolerance: options.tolerance });
        let worker = Worker::start_with(Path::new(ITSELF), position, &options.for_worker(), team)?;
        Ok(Runner { before: CoreTime::of_process(worker.process_id()), worker, turns: Vec::new() })
    };
    let mut runners: Vec<_> = counts.iter().map(start).collect();

    let all = options.repetitions.unwrap_or(DEFAULT_REPETITIONS);
    let budget = options.budget.map(Duration::from_millis).or(options.repetitions.is_none().then_some(DEFAULT_BUDGET));
    let turns = if counts.len() > 1 { TURNS.min(all) } else { 1 };
    let (started, patience) = (Instant::now(), Duration::from_millis(options.patience / members as u64));
    for turn in 0.. {
        let is_poor = |compared: &Comparison| compared.noise > GOOD_ENOUGH || compared.disturbed;
        let is_noisy = || comparisons(&runners).iter().flatten().any(is_poor);
        if turn >= turns && (started.elapsed() >= patience || !is_noisy()) {
            break;
        }
        let (repetitions, budget) = ((all + turn % turns) / turns, budget.map(|time| time / turns as u32));
        for runner in &mut runners {
            let Ok(Runner { worker, turns, .. }) = runner else { continue };
            match worker.turn(Timing { warmup, core: None, rehearsals: 0, repetitions, budget }) {
                Ok(turn) => turns.push(turn),
                Err(fault) => *runner = Err(fault),
            }
        }
    }

    let (compared, first) = (comparisons(&runners), runners[0].as_ref().ok().map(|one| Cycles::median(&one.times())));
    let finish = |(runner, compared): (Result<Runner, Fault>, Option<Comparison>)| match runner {
        Ok(runner) => {
            let (times, paired) = (runner.times(), compared.zip(first));
            let cycles = paired.map(|(compared, first)| Cycles((compared.ratio * first.float()).round() as u64));
            Timed {
                cycles: cycles.unwrap_or_else(|| Cycles::median(&times)),
                noise: compared.map_or(f64::INFINITY, |compared| compared.noise),
                disturbed: compared.is_some_and(|compared| compared.disturbed),
                times,
                core_time: CoreTime::of_process(runner.worker.process_id()).since(runner.before),
                outcome: runner.worker.finish(),
            }
        }
        Err(fault) => {
            let (cycles, noise, disturbed, times, core_time) = Default::default();
            Timed { cycles, noise, disturbed, times, core_time, outcome: Err(fault) }
        }
    };
    runners.into_iter().zip(compared).map(finish).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn turns(times: &[u64], crowding: &[f64]) -> Vec<Turn> {
        times.iter().map(|&time| Turn { times: vec![Cycles(time)], crowding: crowding.into() }).collect()
    }

    #[test]
    fn a_drift_between_turns_changes_neither_the_ratio_nor_its_noise() {
        let drifting = compare(&turns(&[48, 98, 150, 51, 180], &[]), &turns(&[100, 200, 300, 100, 200], &[4.0]));
        assert!((drifting.ratio - 0.5).abs() < 1e-12 && (0.05..0.07).contains(&drifting.noise), "{drifting:?}");
        assert!(!drifting.disturbed && compare(&turns(&[50; 4], &[]), &turns(&[100; 4], &[])).noise.is_infinite());
    }

    #[test]
    fn turns_with_a_slowed_core_are_left_out_or_owned_up_to() {
        let with_even = |count| {
            let own = [turns(&[90; 20], &[4.0, 7.0]), turns(&vec![50; count], &[4.0, 4.2])].concat();
            let Comparison { ratio, disturbed, .. } = compare(&own, &turns(&vec![100; own.len()], &[4.1]));
            ((100.0 * ratio).round(), disturbed)
        };
        assert_eq!([with_even(4), with_even(5)], [(90.0, true), (50.0, false)]);
        assert!(compare(&turns(&[50; 5], &[4.0, 4.0]), &turns(&[150; 5], &[7.0])).disturbed);
    }
}
