//! The application's side of a capture.
//!
//! Tracking pages in the application itself would change the program, since its system calls would fail on the pages that we hide.
//! So a clone, the `child`, makes the call under tracking while the thread waits. The application then makes its own call,
//! untouched, and the dump counts only if both calls left the same result.
//!
//! The plan lists the invocations to capture, which are its targets. A target's files are named after its position in that list.

use crate::arch::HookFrame;
use crate::child::{self, Mission, Side};
use crate::confirm;
use crate::folder::Folder;
use crate::team::Turn;
use crate::thread_state::ThreadState;
use cere_dumps_format::dump::{Capture, Captured, Failure};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{CapturePlan, ProcessKey};
use cere_dumps_format::team::Touches;
use cere_dumps_format::{Invocation, RegionId};
use cere_process::{Span, maps, sys};
use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

/// We look for a parallel region's first touches until one of its invocations has none, and in no more invocations than this.
const MAX_TOUCHING_INVOCATIONS: u64 = 64;

/// One thread's part in a capture run.
pub struct Capturer {
    plan: &'static CapturePlan,
    folder: &'static Folder,
    /// The targets that lie in this thread.
    own_targets: Vec<usize>,
    /// The parallel regions that may still touch new pages.
    touching_regions: BTreeSet<RegionId>,
    /// The pages that a worker was the first to touch, each with that worker's number.
    first_touches: Vec<(Span, u32)>,
}

/// A capture that waits for the application's own call to end.
pub struct Pending {
    target: usize,
    capture: Box<Capture>,
}

impl Capturer {
    pub fn new(plan: &'static CapturePlan, thread: ProcessKey, rank: Option<u32>, folder: &'static Folder) -> Self {
        let is_chosen_rank = rank.is_none_or(|rank| rank == plan.rank);
        let is_own = |&target: &usize| match plan.targets[target].process {
            Some(traced) => plan.traced.same_process(traced, thread),
            None => is_chosen_rank,
        };
        let own_targets: Vec<_> = (0..plan.targets.len()).filter(is_own).collect();
        let mut touching_regions = BTreeSet::new();
        if !own_targets.is_empty() {
            touching_regions.extend(plan.first_touch.iter().copied());
        }
        Self { plan, folder, own_targets, touching_regions, first_touches: Vec::new() }
    }

    fn targets_in(&self, region: RegionId) -> impl Iterator<Item = usize> {
        self.own_targets.iter().copied().filter(move |&target| self.plan.targets[target].region == region)
    }

    fn invocation_of(&self, target: usize) -> u64 {
        self.plan.targets[target].invocation.0
    }

    /// Returns the number of the next invocation that needs the hook, after `done` of them.
    pub fn next_stop(&self, region: RegionId, done: u64) -> Option<u64> {
        if self.touching_regions.contains(&region) {
            return Some(done + 1);
        }
        // A target's history starts at the invocation before it.
        let numbers = self.targets_in(region).map(|target| self.invocation_of(target));
        numbers.flat_map(|number| [number - 1, number]).filter(|&stop| stop > done).min()
    }

    /// Returns the target at that invocation, unless it is a spare that is not needed.
    fn target_at(&self, region: RegionId, number: u64) -> Option<usize> {
        let target = self.targets_in(region).find(|&target| self.invocation_of(target) == number)?;
        // A spare may lie in another thread or process than the target that it stands in for, so only a file can tell.
        let is_done = |other| self.folder.has(&format!("{other}.done"));
        if self.plan.targets[target].spare_for.is_some_and(is_done) { None } else { Some(target) }
    }

    /// Runs the children that this invocation needs, one after the other.
    ///
    /// This also returns in each child, with `None`. The child then goes on into the region.
    pub fn enter(&mut self, region: RegionId, invocation: Invocation, frame: &HookFrame) -> Option<Pending> {
        let folder = self.folder;
        let is_parallel = self.plan.parallel.contains(&region);
        let max_bytes = self.plan.max_dump_bytes;
        let spawn = |mission, file_stem: &str| child::spawn(mission, file_stem, folder, frame, is_parallel);

        if self.touching_regions.contains(&region) {
            let file_stem = format!("{}-{}", sys::process_id(), sys::thread_id());
            if let Ok(Side::Child) = spawn(Mission::FirstTouch { max_bytes }, &file_stem) {
                return None;
            }
            self.collect_first_touches(region, invocation, &file_stem);
        }
        if let Some(next) = self.target_at(region, invocation.0 + 1)
            && let Ok(Side::Child) = spawn(Mission::History, &next.to_string())
        {
            return None;
        }
        let target = self.target_at(region, invocation.0)?;
        if !folder.claim(&format!("{target}.claim")) {
            return None;
        }
        let seconds = self.plan.targets[target].timeout_seconds;
        let outcome = match spawn(Mission::Dump { max_bytes, seconds }, &target.to_string()) {
            Ok(Side::Child) => return None,
            Ok(Side::Application { child_status }) => self.read_capture(target, child_status),
            Err(errno) => Err(Failure::Other(format!("the application cannot be cloned: {errno}"))),
        };
        match outcome {
            Ok(capture) => Some(Pending::before_own_call(target, capture)),
            Err(failure) => {
                self.conclude(target, Captured::Failed(failure));
                None
            }
        }
    }

    fn collect_first_touches(&mut self, region: RegionId, invocation: Invocation, file_stem: &str) {
        let Touches(found) = self.folder.take(&format!("{file_stem}.touch")).unwrap_or_default();
        if found.is_empty() || invocation.0 == MAX_TOUCHING_INVOCATIONS {
            self.touching_regions.remove(&region);
        }
        self.first_touches.extend(found);
    }

    fn read_capture(&self, target: usize, child_status: i32) -> Result<Capture, Failure> {
        let written = self.folder.read(&format!("{target}.capture")).unwrap_or_default();
        match Captured::unseal(&written) {
            Ok(Captured::Unconfirmed(capture)) => Ok(capture),
            Ok(Captured::Failed(failure)) => Err(failure),
            _ => Err(child::explain_silence(child_status)),
        }
    }

    /// Settles a capture, once the application's own call has returned.
    pub fn confirm(&mut self, Pending { target, mut capture }: Pending) {
        if let Err(failure) = confirm::check(&mut capture, self.folder, target) {
            self.conclude(target, Captured::Failed(failure));
            return;
        }
        if let Some(team) = &mut capture.team {
            let num_threads = ThreadState::current().largest_num_threads.load(Relaxed);
            if num_threads > 0 {
                team.threads = num_threads;
                team.has_clause = true;
            }
            for &(span, thread) in &self.first_touches {
                team.first_touch.extend(capture.snapshot.working_set.within(span).map(|part| (part, thread)));
            }
        }
        self.conclude(target, Captured::Confirmed(*capture));
    }

    fn conclude(&self, target: usize, verdict: Captured) {
        // Without the file, `cere` reports the invocation as not captured.
        let _ = self.folder.save(&format!("{target}.capture"), &verdict);
        let ending = if matches!(verdict, Captured::Failed(_)) { "failed" } else { "done" };
        self.folder.claim(&format!("{target}.{ending}"));
    }
}

impl Pending {
    /// Adds what only the application can find out, and only before its own call.
    fn before_own_call(target: usize, mut capture: Capture) -> Self {
        let _turn = Turn::take();
        // If this fails the replay is still right, and only reads more memory than the application.
        capture.snapshot.never_written = maps::zero_pages(&capture.snapshot.working_set).unwrap_or_default();
        ThreadState::current().largest_num_threads.store(0, Relaxed);
        Self { target, capture: Box::new(capture) }
    }
}
