//! Chooses between turns and whole runs, and takes rounds until the speed-ups are known well enough.

use crate::habits::Habits;
use crate::interval::{Precision, Rounds, Speedup};
use crate::programs::Programs;
use crate::round::{self, Pace};
use anyhow::Result;
use std::time::{Duration, Instant};

/// Short programs are run for at least this long, because their rounds are cheap and scatter more.
const LEAST_TIME: Duration = Duration::from_secs(1);
/// Whole runs scatter so much that a few of them say little about their scatter.
const WHOLE_RUNS_FACTOR: usize = 2;

/// The outcome of a comparison.
pub struct Timing {
    /// Each program's mean time.
    pub seconds: Vec<f64>,
    /// Each program's speed-up over the first.
    pub speedups: Vec<Speedup>,
    /// How often each program was timed.
    pub runs: usize,
    /// Why whole runs alternated. It is `None` when the programs took turns.
    pub why_no_turns: Option<String>,
}

/// Runs each program a few times, and then more often if the intervals are still too wide. `habits` has an entry for
/// each program.
pub fn compare(programs: &mut impl Programs, habits: &[Habits], precision: Precision) -> Result<Timing> {
    let mut habits = habits.to_vec();
    // A first run may have waited for a busy disk, or for files that are now in memory, so an obstacle must show twice.
    for (program, own) in habits.iter_mut().enumerate() {
        if own.obstacle_to_turns().is_some() {
            let (outcome, again) = Habits::observe(|| programs.run_alone(program));
            outcome?;
            *own = again;
        }
    }
    let why_no_turns = match habits.iter().find_map(Habits::obstacle_to_turns) {
        Some(obstacle) => obstacle,
        None => match in_turns(programs, &habits, precision) {
            Ok(timing) => return Ok(timing),
            // A program that also fails alone fails again below, with its own message.
            Err(error) => format!("the programs do not run side by side: {error:#}"),
        },
    };
    let count = programs.count();
    let mut precision = precision;
    precision.least_runs *= WHOLE_RUNS_FACTOR;
    let timing = repeat(precision, |round| {
        let mut seconds = vec![0.0; count];
        for program in order(count, round) {
            seconds[program] = programs.run_alone(program)?;
        }
        Ok(seconds)
    })?;
    Ok(Timing { why_no_turns: Some(why_no_turns), ..timing })
}

fn in_turns(programs: &mut impl Programs, habits: &[Habits], precision: Precision) -> Result<Timing> {
    let mut pace = Pace::of(habits)?;
    // Other flags or other code do not shorten a wait, so the baseline's counts for all.
    let waiting = habits[0].waiting_seconds();
    repeat(precision, |round| {
        let order = order(habits.len(), round);
        let mut seconds = round::run(programs, &order, &pace)?;
        // With turns of equal length a slower program runs its last part alone, so that round only sets the pace.
        if round == 0 && !pace.suits(&seconds) {
            pace.adapt(&seconds);
            seconds = round::run(programs, &order, &pace)?;
        }
        pace.adapt(&seconds);
        Ok(seconds.into_iter().map(|time| time + waiting).collect())
    })
}

/// Each program goes first in its own rounds.
fn order(count: usize, round: usize) -> Vec<usize> {
    (0..count).map(|place| (place + round) % count).collect()
}

/// Takes the first rounds, and then as many more as their scatter asks for. A round gives each program's seconds.
fn repeat(precision: Precision, mut take_round: impl FnMut(usize) -> Result<Vec<f64>>) -> Result<Timing> {
    let started = Instant::now();
    let mut first = Vec::new();
    while first.len() < precision.least_runs.max(Rounds::FEWEST) || started.elapsed() < LEAST_TIME {
        first.push(take_round(first.len())?);
    }
    let mut rounds = Rounds::after(first, precision);
    while rounds.needs_more() {
        rounds.add(take_round(rounds.taken())?);
    }
    Ok(Timing { seconds: rounds.mean_seconds(), speedups: rounds.speedups(), runs: rounds.taken(), why_no_turns: None })
}
