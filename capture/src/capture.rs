//! The application's side of a capture.
//!
//! Tracking pages in place would change the program: its system calls would fail on pages that we hide. So a clone
//! makes the call under tracking while the thread waits. The application then makes its own call, untouched, and the
//! dump counts only if both left the same result. Other threads run on meanwhile, but for the OpenMP runtime's idle
//! ones, which stop for as long as the clone lives.

use crate::arch::Call;
use crate::child::{self, Ids, Job, Mission};
use crate::local::Local;
use crate::report::Folder;
use crate::team::{Leader, Parked};
use crate::{confirm, mpi, openmp};
use cere_dumps_format::dump::{Capture, Captured, Failure};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{CapturePlan, ProcessKey};
use cere_dumps_format::team::Touches;
use cere_dumps_format::{Invocation, RegionId};
use cere_process::maps::{self, Area};
use cere_process::signal::Held;
use cere_process::sys::{self, Errno, File};
use cere_process::{ForeignMemory, Span};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A parallel region is looked at for first touches until one invocation has none, or this often.
const MAX_TOUCHING_INVOCATIONS: u64 = 64;

/// One thread at a time clones the process, or stops the runtime's threads.
pub fn take_turn() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Capturer {
    plan: &'static CapturePlan,
    folder: &'static Folder,
    /// The targets that lie in this thread.
    own: Vec<usize>,
    /// The parallel regions that may still touch new pages, and what all have touched.
    touching: BTreeSet<RegionId>,
    first_touch: Vec<(Span, u32)>,
}

/// A capture that waits for the application's own call to end.
pub struct Pending {
    target: usize,
    capture: Box<Capture>,
}

enum Side {
    Child,
    /// The child has ended, with this wait status.
    Application(i32),
}

impl Capturer {
    pub fn new(plan: &'static CapturePlan, thread: ProcessKey, rank: Option<u32>, folder: &'static Folder) -> Self {
        let is_chosen = rank.is_none_or(|rank| rank == plan.rank);
        let is_ours = |&target: &usize| {
            plan.targets[target].process.map_or(is_chosen, |traced| plan.traced.same_process(traced, thread))
        };
        let own: Vec<_> = (0..plan.targets.len()).filter(is_ours).collect();
        let touching = plan.first_touch.iter().copied().filter(|_| !own.is_empty()).collect();
        Self { plan, folder, own, touching, first_touch: Vec::new() }
    }

    fn wanted(&self, region: RegionId) -> impl Iterator<Item = (usize, u64)> {
        let targets = self.own.iter().map(|&index| (index, &self.plan.targets[index]));
        targets.filter(move |(_, target)| target.region == region).map(|(index, target)| (index, target.invocation.0))
    }

    /// The next invocation that needs the hook: a target, or the one before it, where its history starts.
    pub fn next_stop(&self, region: RegionId, done: u64) -> Option<u64> {
        let stops = self.wanted(region).flat_map(|(_, number)| [number - 1, number]);
        stops.chain(self.touching.contains(&region).then_some(done + 1)).filter(|&stop| stop > done).min()
    }

    /// A spare may lie in another thread or process than the target that it stands in for, so a file says if it is needed.
    fn target_at(&self, region: RegionId, number: u64) -> Option<usize> {
        let is_done = |target| self.folder.has(&format!("{target}.done"));
        let (target, _) = self.wanted(region).find(|wanted| wanted.1 == number)?;
        Some(target).filter(|_| !self.plan.targets[target].spare_for.is_some_and(is_done))
    }

    /// Returns in the application and in each child. A child goes on into the region, and never sees the result.
    pub fn enter(&mut self, region: RegionId, now: Invocation, call: &Call) -> Option<Pending> {
        let is_parallel = self.plan.parallel.contains(&region);
        let in_child = |name: &str, mission| in_child(mission, name, self.folder, call, is_parallel);
        if self.touching.contains(&region) {
            let name = format!("{}-{}", sys::process_id(), sys::thread_id());
            let mission = Mission::FirstTouch { max_bytes: self.plan.max_dump_bytes };
            if let Ok(Side::Child) = in_child(&name, mission) {
                return None;
            }
            let found: Touches = self.folder.take(&format!("{name}.touch")).unwrap_or_default();
            if found.0.is_empty() || now.0 == MAX_TOUCHING_INVOCATIONS {
                self.touching.remove(&region);
            }
            self.first_touch.extend(found.0);
        }
        if let Some(next) = self.target_at(region, now.0 + 1)
            && let Ok(Side::Child) = in_child(&next.to_string(), Mission::History)
        {
            return None;
        }
        let target =
            self.target_at(region, now.0).filter(|target| self.folder.is_first_to(&format!("{target}.claim")))?;
        let (max_bytes, seconds) = (self.plan.max_dump_bytes, self.plan.targets[target].timeout_seconds);
        let failure = match in_child(&target.to_string(), Mission::Dump { max_bytes, seconds }) {
            Ok(Side::Child) => return None,
            Ok(Side::Application(status)) => {
                let written = File::read_whole(&self.folder.path(&format!("{target}.capture"))).unwrap_or_default();
                match Captured::unseal(&written) {
                    Ok(Captured::Unconfirmed(mut capture)) => {
                        // Without this the replay is still right, and only reads more memory than the application.
                        let (snapshot, _turn) = (&mut capture.snapshot, take_turn());
                        snapshot.never_written = maps::zero_pages(&snapshot.working_set).unwrap_or_default();
                        Local::current().clause.store(0, Relaxed);
                        return Some(Pending { target, capture: Box::new(capture) });
                    }
                    Ok(Captured::Failed(failure)) => failure,
                    _ => child::explain_silence(status),
                }
            }
            Err(errno) => Failure::Other(format!("the application cannot be cloned: {errno}")),
        };
        self.conclude(target, Captured::Failed(failure));
        None
    }

    pub fn confirm(&mut self, Pending { target, mut capture }: Pending) {
        if let Some(failure) = confirm::objection(&mut capture, self.folder, target) {
            return self.conclude(target, Captured::Failed(failure));
        }
        if let Some(team) = &mut capture.team {
            if let clause @ 1.. = Local::current().clause.load(Relaxed) {
                (team.threads, team.has_clause) = (clause, true);
            }
            let stored = |&(span, thread)| capture.snapshot.working_set.within(span).map(move |part| (part, thread));
            team.first_touch = self.first_touch.iter().flat_map(stored).collect();
        }
        self.conclude(target, Captured::Confirmed(*capture));
    }

    fn conclude(&self, target: usize, verdict: Captured) {
        // Without the file, `cere` reports the invocation as not captured.
        let _ = self.folder.save(&format!("{target}.capture"), &verdict);
        let ending = if matches!(verdict, Captured::Failed(_)) { "failed" } else { "done" };
        self.folder.is_first_to(&format!("{target}.{ending}"));
    }
}

fn thread_count() -> sys::Result<usize> {
    let status = File::read_whole(b"/proc/self/status")?;
    let count =
        String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("Threads:")?.trim().parse().ok());
    count.ok_or(Errno::EINVAL)
}

/// Clones the process, and waits for the clone. It has no exit signal, so the application's `SIGCHLD` handler and its
/// `wait` never learn of it, and no `pthread_atfork` handler runs.
fn in_child(mission: Mission, name: &str, folder: &Folder, call: &Call, is_parallel: bool) -> sys::Result<Side> {
    let leader = (!matches!(mission, Mission::History)).then(|| Leader::of_this_thread(is_parallel)).flatten();
    let turn = take_turn();
    let held = Held::all();
    let notes = openmp::notes();
    let mpi = mpi::functions()?;
    let parked = leader.as_ref().map(|_| Parked::all()).transpose()?;
    let workers = leader.as_ref().zip(parked.as_ref()).map(|(leader, parked)| leader.registers(parked)).transpose()?;
    let mut areas = maps::read_in_detail()?;
    let gather = |((leader, workers), parked): ((Leader, _), _)| {
        leader.gather(workers, parked, &notes, call.switch.number_sizes())
    };
    let team = leader.zip(workers).zip(parked.as_ref()).map(gather);
    let workers = parked.as_ref().map_or(&[][..], |parked| &parked.workers);
    let ids = Ids::of_caller(workers.iter().map(|worker| worker.id.load(Relaxed)));
    let has_company = thread_count()? > 1 + workers.len();

    set_inheritance(&areas, libc::MADV_DOFORK, libc::MADV_KEEPONFORK);
    // SAFETY: without flags the child gets a copy of all memory, and goes on from here as after `fork`.
    let cloned = unsafe { sys::call(libc::SYS_clone, []) };
    if cloned == Ok(0) {
        // Other threads may have changed the mappings since they were read.
        if has_company {
            areas = maps::read_in_detail().unwrap_or(areas);
        }
        let (name, folder, diverted) = (name.into(), folder.clone(), &notes.diverted[..]);
        let job = Job { mission, name, folder, call, team, workers, has_company, diverted, mpi, ids };
        child::start(job, &areas, held.before);
        std::mem::forget((held, parked, turn));
        return Ok(Side::Child);
    }
    set_inheritance(&areas, libc::MADV_DONTFORK, libc::MADV_WIPEONFORK);
    Ok(Side::Application(sys::wait_for(cloned?)))
}

/// Gives the areas that a child would lack, and those that it would see as zeros, their advice.
fn set_inheritance(areas: &[Area], for_lacking: i32, for_wiped: i32) {
    // SAFETY: used only for advice that changes no content.
    let memory = unsafe { ForeignMemory::claim() };
    for area in areas {
        for (applies, advice) in [(area.not_inherited, for_lacking), (area.wiped_in_child, for_wiped)] {
            if applies {
                // A page that stays behind crashes the child if the region needs it, and that is reported.
                let _ = memory.advise(area.span, advice);
            }
        }
    }
}
