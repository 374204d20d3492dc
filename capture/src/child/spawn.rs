//! Clones the application at a region's entry.
//!
//! The clone is a raw system call with no exit signal. So the application's `SIGCHLD` handler and its `wait` never learn of the
//! child, and no `pthread_atfork` handler runs. The application's other threads run on meanwhile, except for the OpenMP runtime's
//! idle workers, which stop for as long as the child lives.

use super::job::{Files, Ids, Job, Mission};
use super::run;
use crate::arch::HookFrame;
use crate::folder::Folder;
use crate::switch::SwitchRef;
use crate::team::{Leader, Parked, Turn};
use crate::{mpi, openmp};
use cere_process::maps::{self, Area};
use cere_process::raw;
use cere_process::signal::Held;
use cere_process::sys::{self, Errno, File, Result};

/// Says in which process [`spawn`] has returned.
pub enum Side {
    /// The child is tracked from now on, and must go straight into the region.
    Child,
    /// The child has ended, with this wait status.
    Application { child_status: i32 },
}

/// Clones the process, and waits for the clone. `is_parallel` says that the region starts a parallel region of OpenMP.
pub fn spawn(mission: Mission, file_stem: &str, folder: &Folder, frame: &HookFrame, is_parallel: bool) -> Result<Side> {
    let leader = if matches!(mission, Mission::History) { None } else { Leader::of_this_thread(is_parallel) };
    let turn = Turn::take();
    let held = Held::all();
    let notes = openmp::notes();
    let mpi = mpi::Functions::loaded()?;
    let mut parked = None;
    let mut team = None;
    if let Some(leader) = &leader {
        let parked = parked.insert(Parked::all(&turn)?);
        let workers = parked.describe(leader.runtime)?;
        team = Some(leader.describe_team(workers, parked, &notes, SwitchRef::of(frame).number_sizes()));
    }
    let mut areas = maps::read_in_detail()?;
    let workers = parked.as_ref().map_or(&[][..], |parked| &parked.workers);
    let ids = Ids::of_team(workers);
    let has_other_threads = thread_count()? > 1 + workers.len();

    let child = clone_with_all_memory(&areas)?;
    if child != 0 {
        return Ok(Side::Application { child_status: sys::wait_for(child) });
    }
    // Other threads may have changed the mappings since they were read.
    if has_other_threads {
        areas = maps::read_in_detail().unwrap_or(areas);
    }
    run::start(Job {
        mission,
        files: Files { folder: folder.clone(), stem: file_stem.into() },
        frame,
        areas: &areas,
        blocked_signals: held.before,
        team,
        workers,
        has_other_threads,
        diversions: &notes.diversions,
        mpi,
        ids,
    });
    // The child has set its own mask of signals, has no workers to release, and may not wake anyone who waits for the turn.
    std::mem::forget(held);
    std::mem::forget(parked);
    std::mem::forget(turn);
    Ok(Side::Child)
}

fn thread_count() -> Result<usize> {
    let status = File::read_whole(b"/proc/self/status")?;
    let status = String::from_utf8_lossy(&status);
    let count = status.lines().find_map(|line| line.strip_prefix("Threads:")?.trim().parse().ok());
    count.ok_or(Errno::EINVAL)
}

/// Returns as `fork` does. The child also gets the areas that the application keeps from its own children.
fn clone_with_all_memory(areas: &[Area]) -> Result<u64> {
    advise_withheld(areas, libc::MADV_DOFORK, libc::MADV_KEEPONFORK);
    // SAFETY: without flags the child gets a copy of all memory, and goes on from here as after `fork`.
    let cloned = unsafe { sys::call(libc::SYS_clone, []) };
    if cloned != Ok(0) {
        advise_withheld(areas, libc::MADV_DONTFORK, libc::MADV_WIPEONFORK);
    }
    cloned
}

/// Gives one advice to the areas that a child would lack, and another to those in which it would find zeros.
///
/// Errors are ignored. A page that stays behind crashes the child if the region needs it, and that is reported.
fn advise_withheld(areas: &[Area], for_lacking: i32, for_wiped: i32) {
    for area in areas {
        if area.not_inherited {
            // SAFETY: the advice only lifts or restores what the application has asked for its own area.
            let _ = unsafe { raw::advise(area.span, for_lacking) };
        }
        if area.wiped_in_child {
            // SAFETY: the same holds for this advice.
            let _ = unsafe { raw::advise(area.span, for_wiped) };
        }
    }
}
