//! Replays one invocation: restore, verify, time, and verify again.

use crate::space::Space;
use crate::warm::Warmer;
use crate::{Options, arch, traps};
use anyhow::{Context, Result};
use cere_dumps_format::Cycles;
use cere_dumps_format::codelet::Codelet;
use cere_process::heap;
use cere_process::sys::{self, File};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const DEFAULT_REPETITIONS: u64 = 10;
const DEFAULT_BUDGET_MILLISECONDS: u64 = 10_000;

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Timed {
        median: Cycles,
        total: Cycles,
        repetitions: u64,
    },
    /// Completes "the replay of invocation N".
    Wrong(String),
    Failed(String),
    AddressesTaken,
}

impl Outcome {
    /// Hands the outcome to the parent. Safe in the sandbox, and in a signal handler.
    pub fn deliver(self) -> ! {
        let _ = File::STDOUT.write(&serde_json::to_vec(&self).unwrap_or_default());
        sys::exit(0)
    }
}

struct Job {
    codelet: Codelet,
    position: usize,
    options: Options,
}

pub fn run(codelet: Codelet, position: usize, options: Options) -> ! {
    extern "C" fn body(job: Box<Job>) -> ! {
        replay(Box::leak(job)).unwrap_or_else(|error| Outcome::Failed(format!("{error:#}"))).deliver()
    }
    let _ = nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL);
    // The application's stack may belong exactly where ours is, so ours will go, and the environment with it.
    // SAFETY: this process has one thread, and holds no reference into the environment.
    unsafe { libc::clearenv() };
    match heap::pages(1 << 20) {
        Ok(stack) => arch::continue_on(stack, body, Box::new(Job { codelet, position, options })),
        Err(errno) => Outcome::Failed(format!("out of memory: {errno}")).deliver(),
    }
}

fn replay(Job { codelet, position, options }: &'static Job) -> Result<Outcome> {
    let dump = &codelet.index.members.get(*position).context("no such member")?.dump;
    let Some(mut space) = Space::restore(codelet, dump)? else { return Ok(Outcome::AddressesTaken) };
    let warmer = Warmer::new(options.warmup, dump, space.memory())?;
    let wanted = options.repetitions.unwrap_or(DEFAULT_REPETITIONS);
    let budget = options.budget.or(options.repetitions.is_none().then_some(DEFAULT_BUDGET_MILLISECONDS));
    let budget = budget.map_or(u64::MAX, |milliseconds| milliseconds.saturating_mul(cycles_per_millisecond()));
    let mut times = Vec::with_capacity(wanted as usize);
    let trap_cost =
        traps::install(&dump.snapshot, space.memory(), Duration::from_secs(10 * u64::from(options.timeout)))?;

    let call = || {
        traps::rewind();
        // SAFETY: each call follows a restore, and the handlers in `traps` use no thread-local storage.
        let cycles = unsafe { arch::call_region(&dump.snapshot.entry) }.map_err(anyhow::Error::msg)?;
        anyhow::Ok(Cycles(cycles.0.saturating_sub(trap_cost).max(1)))
    };
    call()?;
    if let Some(fault) = space.wrong_result().or_else(traps::calls_left_out) {
        return Ok(Outcome::Wrong(fault));
    }
    space.prepare_for_timing();

    let started = cere_process::arch::clock();
    while times.is_empty() || (times.len() < wanted as usize && cere_process::arch::clock() - started < budget) {
        space.reset()?;
        warmer.warm(space.memory());
        times.push(call()?);
    }
    if let Some(fault) = space.wrong_result() {
        return Ok(Outcome::Wrong(format!("{fault}, on a later repetition")));
    }
    times.sort_unstable();
    let median = Cycles(times[(times.len() - 1) / 2].0.midpoint(times[times.len() / 2].0));
    Ok(Outcome::Timed { median, repetitions: times.len() as u64, total: times.into_iter().sum() })
}

/// Good to a few percent, which is enough for a budget. In the sandbox, no other clock is sure to work.
fn cycles_per_millisecond() -> u64 {
    let (started, first) = (Instant::now(), cere_process::arch::clock());
    while started.elapsed() < Duration::from_micros(50) {}
    (cere_process::arch::clock() - first) * 1_000_000 / started.elapsed().as_nanos() as u64
}
