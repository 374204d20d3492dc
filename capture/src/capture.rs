//! The application's side of a capture.
//!
//! Tracking pages in place would change the program: its system calls would fail on pages that we hide. So a clone
//! makes the call under tracking while the application waits. The application then makes its own call, untouched,
//! and the dump counts only if both left the same bytes.

use crate::arch::Call;
use crate::child::{self, Job, Mission};
use crate::report::Folder;
use crate::switch::SwitchRef;
use cere_dumps_format::dump::{Captured, Failure, Snapshot};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{CapturePlan, ProcessKey};
use cere_dumps_format::{Invocation, RegionId};
use cere_process::ForeignMemory;
use cere_process::maps::{self, Area};
use cere_process::signal::Held;
use cere_process::sys::{self, Errno, File};

pub struct Capturer {
    plan: CapturePlan,
    /// The targets that lie in this process.
    own: Vec<usize>,
    failed: Vec<bool>,
}

/// A capture that waits for the application's own call to end.
pub struct Pending {
    target: usize,
    snapshot: Box<Snapshot>,
}

enum Side {
    Child,
    /// The child has ended, with this wait status.
    Application(i32),
}

impl Capturer {
    pub fn new(plan: CapturePlan) -> Self {
        Self { own: Vec::new(), failed: vec![false; plan.targets.len()], plan }
    }

    pub fn adopt(&mut self, process: ProcessKey) {
        let is_ours = |&target: &usize| self.plan.traced.same_process(self.plan.targets[target].process, process);
        self.own = (0..self.plan.targets.len()).filter(is_ours).collect();
    }

    fn wanted(&self, region: RegionId) -> impl Iterator<Item = (usize, u64)> {
        let targets = self.own.iter().map(|&index| (index, &self.plan.targets[index]));
        targets
            .filter(move |(_, target)| {
                target.region == region && target.spare_for.is_none_or(|first| self.failed[first])
            })
            .map(|(index, target)| (index, target.invocation.0))
    }

    /// The next invocation that needs the hook: a target, or the one before it, where its history starts.
    pub fn next_stop(&self, region: RegionId, done: u64) -> Option<u64> {
        self.wanted(region).flat_map(|(_, number)| [number - 1, number]).filter(|&stop| stop > done).min()
    }

    /// Returns in the application and in each child. A child goes on into the region, and never sees the result.
    pub fn enter(
        &mut self,
        region: RegionId,
        now: Invocation,
        call: &Call,
        switches: &[SwitchRef],
        folder: &Folder,
    ) -> Option<Pending> {
        let target_at = |number| self.wanted(region).find(|wanted| wanted.1 == number).map(|wanted| wanted.0);
        let (next, this) = (target_at(now.0 + 1), target_at(now.0));
        let job = |target: usize, mission| Job { mission, target, folder: folder.clone(), call, switches };
        if let Some(target) = next
            && let Ok(Side::Child) = in_child(job(target, Mission::History))
        {
            return None;
        }
        let target = this?;
        let (max_bytes, seconds) = (self.plan.max_dump_bytes, self.plan.targets[target].timeout_seconds);
        let failure = match in_child(job(target, Mission::Dump { max_bytes, seconds })) {
            Ok(Side::Child) => return None,
            Ok(Side::Application(status)) => {
                let written = File::read_whole(&folder.path(&format!("{target}.capture"))).unwrap_or_default();
                match Captured::unseal(&written) {
                    Ok(Captured::Unconfirmed(mut snapshot)) => {
                        // Without this the replay is still right, and only reads more memory than the application.
                        snapshot.never_written = maps::zero_pages(&snapshot.working_set).unwrap_or_default();
                        return Some(Pending { target, snapshot: Box::new(snapshot) });
                    }
                    Ok(Captured::Failed(failure)) => failure,
                    _ => Failure::Other(format!(
                        "the capturing child left no result (wait status {status}): is the disk full?"
                    )),
                }
            }
            Err(errno) => Failure::Other(format!("the application cannot be cloned: {errno}")),
        };
        self.conclude(target, Captured::Failed(failure), folder);
        None
    }

    pub fn confirm(&mut self, Pending { target, snapshot }: Pending, folder: &Folder) {
        let verdict = match snapshot.watched.fingerprint().map(|own| own.difference(&snapshot.result)) {
            Ok(None) => Captured::Confirmed(*snapshot),
            Ok(Some(page)) => Captured::Failed(Failure::NotRepeatable(snapshot.describe(page.start))),
            Err(_) => Captured::Failed(Failure::NotRepeatable("memory that only one of them left mapped".into())),
        };
        self.conclude(target, verdict, folder);
    }

    fn conclude(&mut self, target: usize, verdict: Captured, folder: &Folder) {
        self.failed[target] = matches!(verdict, Captured::Failed(_));
        // Without the file, `cere` reports the invocation as not captured.
        let _ = folder.save(&format!("{target}.capture"), &verdict);
    }
}

/// Clones the process, and waits for the clone. It has no exit signal, so the application's `SIGCHLD` handler and its
/// `wait` never learn of it, and no `pthread_atfork` handler runs.
fn in_child(job: Job) -> sys::Result<Side> {
    let (held, areas, parent) = (Held::all(), maps::read_in_detail()?, sys::process_id());
    set_inheritance(&areas, libc::MADV_DOFORK, libc::MADV_KEEPONFORK);
    // SAFETY: without flags the child gets a copy of all memory, and goes on from here as after `fork`.
    let cloned = unsafe { sys::call(libc::SYS_clone, []) };
    if cloned == Ok(0) {
        child::start(job, &areas, parent, held.before);
        std::mem::forget(held);
        return Ok(Side::Child);
    }
    set_inheritance(&areas, libc::MADV_DONTFORK, libc::MADV_WIPEONFORK);
    let (child, mut status) = (cloned?, 0);
    // SAFETY: the kernel writes one integer.
    while unsafe { sys::call(libc::SYS_wait4, [child, &raw mut status as u64, libc::__WALL as u64]) }
        == Err(Errno::EINTR)
    {}
    Ok(Side::Application(status))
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
