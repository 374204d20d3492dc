//! The application's side of paired matching: time an invocation, *then* pause while a replay is timed on this core.
//!
//! A pause disturbs the caches, so a sample just after one is passed over for the next in its slot. There is never a
//! pause inside an invocation that is being timed: inner samples wait for the outermost to end.

use crate::report::Folder;
use cere_dumps_format::plan::{PAIR_REPLIES, PAIR_REQUESTS, PairPlan, ProcessKey};
use cere_dumps_format::{Cycles, Invocation, RegionId};
use cere_process::Addr;
use cere_process::arch::clock;
use cere_process::signal::Held;
use cere_process::sys::{self, File};
use std::collections::BTreeMap;

/// This many invocations before a sample go through the hook too, so that the sample does not pay for a cold hook.
const RUN_UP: u64 = 2;

pub struct Pairer {
    plan: PairPlan,
    /// This process's samples that are still wanted, as positions in the plan.
    wanted: BTreeMap<(RegionId, u64), usize>,
    /// The samples being timed, by the hook's frame, outermost first.
    open: Vec<(Addr, usize)>,
    timed: Vec<(usize, Cycles)>,
    resumed_at: u64,
    /// Each region's invocations at that moment.
    resumed_after: BTreeMap<RegionId, u64>,
}

impl Pairer {
    pub fn new(plan: PairPlan) -> Self {
        let (wanted, open, timed, resumed_after) = Default::default();
        Self { plan, wanted, open, timed, resumed_at: 0, resumed_after }
    }

    pub fn adopt(&mut self, process: ProcessKey) {
        let own = self
            .plan
            .samples
            .iter()
            .enumerate()
            .filter(|(_, sample)| self.plan.traced.same_process(sample.process, process));
        self.wanted = own.map(|(position, sample)| ((sample.region, sample.invocation.0), position)).collect();
        (self.open, self.timed, self.resumed_after) = Default::default();
    }

    pub fn next_stop(&self, region: RegionId, done: u64) -> Option<u64> {
        let (&(_, next), _) = self.wanted.range((region, done + 1)..=(region, u64::MAX)).next()?;
        Some(next.saturating_sub(RUN_UP).max(done + 1))
    }

    pub fn enter(&mut self, region: RegionId, invocation: Invocation, frame: Addr) {
        let Some(&position) = self.wanted.get(&(region, invocation.0)) else { return };
        let has_run_since = self.resumed_after.get(&region).is_none_or(|&then| invocation.0 > then + 1);
        if self.plan.samples[position].urgent || (has_run_since && clock() - self.resumed_at >= self.plan.recovery.0) {
            self.open.push((frame, position));
        }
    }

    /// Whether to pause now.
    pub fn leave(&mut self, frame: Addr, cycles: Cycles) -> bool {
        let Some(depth) = self.open.iter().rposition(|open| open.0 == frame) else { return false };
        let position = self.open[depth].1;
        self.open.truncate(depth);
        self.timed.push((position, cycles));
        // A slot's samples stand together in the plan.
        let slot = self.plan.samples[position].slot;
        for sample in self.plan.samples[position..].iter().take_while(|sample| sample.slot == slot) {
            self.wanted.remove(&(sample.region, sample.invocation.0));
        }
        self.open.is_empty()
    }

    pub fn pause(&mut self, counts: impl Iterator<Item = (RegionId, u64)>, folder: &Folder) -> sys::Result<()> {
        let (_held, core) = (Held::all(), sys::core());
        let requests = File::open(&folder.path(PAIR_REQUESTS), libc::O_WRONLY | libc::O_NONBLOCK)?;
        requests.lock()?;
        let replies = File::open(&folder.path(PAIR_REPLIES), libc::O_RDONLY)?;
        // The last to end is the nearest in time.
        for (position, cycles) in self.timed.drain(..).rev() {
            requests.write([position as u64, cycles.0, core.into()].map(u64::to_ne_bytes).as_flattened())?;
            replies.read(&mut [0])?;
        }
        self.resumed_after.extend(counts);
        self.resumed_at = clock();
        Ok(())
    }
}
