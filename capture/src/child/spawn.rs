//! Clones the application at a region's entry.
//!
//! The clone is a raw system call with no exit signal. So the application's `SIGCHLD` handler and its `wait` never learn of the
//! child, and no `pthread_atfork` handler runs. The application's other threads run on meanwhile, except for the OpenMP runtime's
//! idle workers, which stop for as long as the application waits for the child.

use super::job::{Files, Ids, Job, Mission, Outside};
use super::lent::Lent;
use super::{mappings, originals, run, shared};
use crate::arch::HookFrame;
use crate::folder::Folder;
use crate::openmp::Diversion;
use crate::switch::SwitchRef;
use crate::team::{Leader, Parked, Turn};
use crate::thread_state::ThreadState;
use crate::{mpi, openmp, recording};
use cere_dumps_format::dump::Exchanges;
use cere_dumps_format::plan::ALL_NUMBER_SIZES;
use cere_process::maps::{self, Area};
use cere_process::signal::{self, Held};
use cere_process::sys::{self, Errno, File, Result};
use cere_process::{Addr, Span, SpanSet, raw};
use std::mem::ManuallyDrop;

/// The signal that tells a waiting child that its record is there.
const GO: i32 = libc::SIGUSR1;

/// Says in which process a spawn has returned.
pub enum Side<T> {
    /// The child is tracked from now on, and must go straight into the region.
    Child,
    Application(T),
}

/// A child that has not started yet. It is killed if it is dropped.
pub struct Waiting {
    child: u64,
    /// The application may fork, and its own children must leave ours alone.
    parent: u64,
}

impl Waiting {
    /// Lets the child run, and returns its wait status. The file of its exchanges must be written.
    pub fn let_go(self) -> i32 {
        ManuallyDrop::new(self).end_after(GO)
    }

    fn end_after(&self, signal: i32) -> i32 {
        if sys::process_id() != self.parent {
            return 0;
        }
        signal::send(self.child, signal);
        sys::wait_for(self.child)
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.end_after(libc::SIGKILL);
    }
}

/// Clones the process, and returns the clone's wait status when it has ended. `is_parallel` says that the region starts a
/// parallel region of OpenMP.
pub fn spawn(mission: Mission, stem: &str, folder: &Folder, frame: &HookFrame, is_parallel: bool) -> Result<Side<i32>> {
    let files = Files { folder: folder.clone(), stem: stem.into() };
    let is_dump = matches!(mission, Mission::Dump { .. });
    let outside = if is_dump && recording::is_possible() { Outside::AskForRecord } else { Outside::Shut };
    clone_for(mission, files, frame, is_parallel, Order::ChildFirst, sys::wait_for, |job| job.outside = outside)
}

/// Clones the process for a child that will make the call after the application, from the record of that call.
pub fn spawn_waiting(
    mission: Mission,
    stem: &str,
    folder: &Folder,
    frame: &HookFrame,
    is_parallel: bool,
) -> Result<Side<Waiting>> {
    let files = Files { folder: folder.clone(), stem: stem.into() };
    let (child_is_ready, held_by_child) = File::pipe()?;
    // The child closes all of its descriptors at once, so it must not close these again.
    let (child_is_ready, held_by_child) = (ManuallyDrop::new(child_is_ready), ManuallyDrop::new(held_by_child));
    let tell_application = held_by_child.descriptor();
    let in_application = |child| {
        let waiting = Waiting { child, parent: sys::process_id() };
        drop(ManuallyDrop::into_inner(held_by_child));
        let bytes = ManuallyDrop::into_inner(child_is_ready).read(&mut [0])?;
        if bytes == 0 { Err(Errno::ECHILD) } else { Ok(waiting) }
    };
    let in_child = |job: &mut Job| wait_for_record(job, tell_application);
    Ok(match clone_for(mission, files, frame, is_parallel, Order::ApplicationFirst, in_application, in_child)? {
        Side::Child => Side::Child,
        Side::Application(waiting) => Side::Application(waiting?),
    })
}

/// Closes every descriptor, since a pipe that we held open would keep its reader from seeing the end. The last act is to write a
/// byte to `tell_application`. Its end alone would not do, as another thread may have forked with the pipe open.
fn close_all(tell_application: u64) -> Result<()> {
    // SAFETY: the calls take no memory, and the only descriptor that this process uses again is the one that they keep.
    unsafe {
        sys::call(libc::SYS_dup2, [tell_application, 0])?;
        sys::call(libc::SYS_close_range, [1, u32::MAX.into()])?;
    }
    ManuallyDrop::into_inner(File::STDIN).write(&[0])
}

/// Cuts the child off from the application, which then goes on. Returns when the application has saved its record.
fn wait_for_record(job: &mut Job, tell_application: u64) {
    originals::end_with_parent(job.ids.process);
    job.still_shared = shared::copy_all(job.areas);
    if close_all(tell_application).is_err() {
        sys::exit(1);
    }
    loop {
        // Someone else may have sent the signal to the whole job.
        signal::wait_for(GO);
        if let Some(Exchanges(record)) = job.files.take("exchanges") {
            job.outside = Outside::Recorded(record.leak());
            return;
        }
    }
}

/// Who makes the call while the other waits.
#[derive(PartialEq)]
enum Order {
    ChildFirst,
    ApplicationFirst,
}

/// Returns the memory that a child uses before its tracker can bring pages in.
fn needed_by_child(frame: &HookFrame, workers: &[&ThreadState], diversions: &[Diversion]) -> Vec<Span> {
    let threads = workers.iter().copied().chain([ThreadState::current()]);
    let threads = threads.flat_map(|thread| [thread.span(), Span::page_of(thread.thread_pointer())]);
    let words = diversions.iter().map(|diversion| diversion.slot.at).chain([Addr::of(frame)]);
    threads.chain(words.map(Span::page_of)).collect()
}

/// `in_application` gets the child's id, and runs while the team's workers are stopped. `in_child` runs before the tracking starts.
fn clone_for<T>(
    mission: Mission,
    files: Files,
    frame: &HookFrame,
    is_parallel: bool,
    order: Order,
    in_application: impl FnOnce(u64) -> T,
    in_child: impl FnOnce(&mut Job),
) -> Result<Side<T>> {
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
        let number_sizes = if mission.is_slice() { ALL_NUMBER_SIZES } else { SwitchRef::of(frame).number_sizes() };
        team = Some(leader.describe_team(workers, parked, &notes, number_sizes));
    }
    let workers = parked.as_ref().map_or(&[][..], |parked| &parked.workers);
    let ids = Ids::of_team(workers);
    let status = File::read_whole(b"/proc/self/status")?;
    let has_other_threads = number_in(&status, "Threads:")? > 1 + workers.len() as u64;
    let needed = needed_by_child(frame, workers, &notes.diversions);
    let mut areas = if has_other_threads {
        maps::read_in_detail()?
    } else {
        mappings::read_while_still(1024 * number_in(&status, "VmRSS:")?, &needed)?
    };
    let variables = cere_environment::own_block();

    let stands_still = order == Order::ChildFirst && !has_other_threads;
    let lent = stands_still.then(|| Lent::withhold(&areas, &needed)).flatten();
    let cloned = clone_with_all_memory(&areas);
    if cloned != Ok(0) {
        lent.into_iter().for_each(Lent::give_back);
        return Ok(Side::Application(in_application(cloned?)));
    }
    // The child's pages come on top of the application's. If memory runs out, the kernel is to kill us and not that.
    let _ = File::open(b"/proc/self/oom_score_adj", libc::O_WRONLY).and_then(|file| file.write(b"1000"));
    // Other threads may have changed the mappings since they were read.
    if has_other_threads {
        areas = maps::read_in_detail().unwrap_or(areas);
    }
    // The child's calls are answered by its own handler, even if a region around this one is being recorded.
    ThreadState::current().stop_recording();
    let mut job = Job {
        mission,
        files,
        outside: Outside::Shut,
        still_shared: SpanSet::default(),
        frame,
        areas: &areas,
        lent,
        variables,
        blocked_signals: held.before,
        team,
        workers,
        has_other_threads,
        diversions: &notes.diversions,
        mpi,
        ids,
    };
    in_child(&mut job);
    run::start(job);
    // The child has set its own mask of signals, has no workers to release, and may not wake anyone who waits for the turn.
    std::mem::forget(held);
    std::mem::forget(parked);
    std::mem::forget(turn);
    Ok(Side::Child)
}

/// Returns the number after `label` in the text of a process's status.
fn number_in(status: &[u8], label: &str) -> Result<u64> {
    let status = String::from_utf8_lossy(status);
    let number = status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
    number.ok_or(Errno::EINVAL)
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
