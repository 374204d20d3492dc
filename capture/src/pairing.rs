//! The application's side of paired matching.
//!
//! A machine's speed drifts, so a replay is best compared with an invocation that ran just before it, on the same core. We time an
//! invocation, and *then* pause the thread while `cere` times the replay. Each slot of the plan lists several invocations, of
//! which one is to be timed.
//!
//! A pause disturbs the caches. So we do not time an invocation that comes just after one, unless the plan marks it as urgent,
//! and take a later one of its slot. There is never a pause inside an invocation that is being timed: inner samples wait for the
//! outermost to end, and a thread drops its own sample while another thread times a parallel region. The OpenMP runtime's idle
//! threads spin, so we stop them for the replay of a parallel region.

use crate::folder::Folder;
use crate::team::{Parked, Turn};
use cere_dumps_format::plan::{PAIR_REPLIES, PAIR_REQUESTS, PairPlan, ProcessKey};
use cere_dumps_format::{Cycles, Invocation, RegionId};
use cere_process::Addr;
use cere_process::arch::clock;
use cere_process::signal::Held;
use cere_process::sys::{self, Errno};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// This many invocations before a sample go through the hook too, so that the sample does not pay for a cold hook.
const RUN_UP: u64 = 2;

/// How many parallel regions are being timed in this process.
static TIMED_TEAMS: AtomicUsize = AtomicUsize::new(0);

/// One thread's part in paired matching. A `position` is one in the plan's list of samples.
pub struct Pairer {
    plan: &'static PairPlan,
    /// The positions of this thread's samples that are still wanted, by region and invocation.
    wanted: BTreeMap<(RegionId, u64), usize>,
    /// The samples that are being timed, outermost first.
    open: Vec<OpenSample>,
    /// The samples that wait for the next pause.
    timed: Vec<TimedSample>,
    /// The clock at the end of the last pause.
    resumed_at: u64,
    /// How many invocations of each region there had been by then.
    resumed_after: BTreeMap<RegionId, u64>,
}

struct OpenSample {
    frame: Addr,
    position: usize,
}

struct TimedSample {
    position: usize,
    cycles: Cycles,
}

impl Pairer {
    pub fn new(plan: &'static PairPlan, thread: ProcessKey) -> Self {
        let samples = plan.samples.iter().enumerate();
        let own = samples.filter(|(_, sample)| plan.traced.same_process(sample.process, thread));
        let wanted = own.map(|(position, sample)| ((sample.region, sample.invocation.0), position)).collect();
        Self { plan, wanted, open: Vec::new(), timed: Vec::new(), resumed_at: 0, resumed_after: BTreeMap::new() }
    }

    /// Returns the number of the next invocation that needs the hook, after `done` of them.
    pub fn next_stop(&self, region: RegionId, done: u64) -> Option<u64> {
        let (&(_, next), _) = self.wanted.range((region, done + 1)..=(region, u64::MAX)).next()?;
        Some(next.saturating_sub(RUN_UP).max(done + 1))
    }

    /// `frame` is the address of the hook's frame, by which [`Self::leave`] knows the invocation.
    pub fn enter(&mut self, region: RegionId, invocation: Invocation, frame: Addr) {
        let Some(&position) = self.wanted.get(&(region, invocation.0)) else { return };
        let sample = &self.plan.samples[position];
        if sample.urgent || self.has_recovered_from_pause(region, invocation) {
            self.open.push(OpenSample { frame, position });
            TIMED_TEAMS.fetch_add(sample.has_team.into(), Relaxed);
        }
    }

    fn has_recovered_from_pause(&self, region: RegionId, invocation: Invocation) -> bool {
        let has_run_since = self.resumed_after.get(&region).is_none_or(|&then| invocation.0 > then + 1);
        has_run_since && clock() - self.resumed_at >= self.plan.recovery.0
    }

    /// Returns whether the thread should pause now.
    pub fn leave(&mut self, frame: Addr, cycles: Cycles) -> bool {
        let Some(depth) = self.open.iter().rposition(|open| open.frame == frame) else { return false };
        let samples = &self.plan.samples;
        let position = self.open[depth].position;
        let ended_teams = self.open.drain(depth..).filter(|open| samples[open.position].has_team).count();
        let is_other_team_timed = TIMED_TEAMS.fetch_sub(ended_teams, Relaxed) > ended_teams;
        if is_other_team_timed && self.open.is_empty() && ended_teams == 0 {
            return false;
        }
        self.timed.push(TimedSample { position, cycles });
        // The later samples of this slot are not needed any more. They stand together in the plan.
        let slot = samples[position].slot;
        for sample in samples[position..].iter().take_while(|sample| sample.slot == slot) {
            self.wanted.remove(&(sample.region, sample.invocation.0));
        }
        self.open.is_empty()
    }

    /// Sends `cere` the timed samples, and waits while it replays each. `counts` has each region's invocations so far.
    pub fn pause(&mut self, counts: Vec<(RegionId, u64)>, folder: &Folder) -> sys::Result<()> {
        let needs_all_cores = self.timed.iter().any(|timed| self.plan.samples[timed.position].has_team);
        let turn = needs_all_cores.then(Turn::take);
        let _held = Held::all();
        let core = sys::core();
        let _parked = turn.as_ref().map(Parked::all).transpose()?;
        let requests = match folder.open(PAIR_REQUESTS, libc::O_WRONLY | libc::O_NONBLOCK) {
            // The pipe has no reader, because `cere` is on another machine. Then nothing can be paired.
            Err(Errno::ENXIO) => {
                self.timed.clear();
                return Ok(());
            }
            opened => opened?,
        };
        requests.lock()?;
        let replies = folder.open(PAIR_REPLIES, libc::O_RDONLY)?;
        // The sample that ended last goes first, since it is the nearest in time.
        for timed in self.timed.drain(..).rev() {
            let request = [timed.position as u64, timed.cycles.0, core.into()];
            requests.write(request.map(u64::to_ne_bytes).as_flattened())?;
            replies.read(&mut [0])?;
        }
        self.resumed_after.extend(counts);
        self.resumed_at = clock();
        Ok(())
    }
}
