//! The two functions that a compiled unit calls when it is loaded and unloaded.

use crate::objects::{self, Object};
use crate::session::Session;
use crate::switch::Unit;
use crate::{census, child, hook, lifecycle, openmp, probes, process, recording, threads};
use cere_dumps_format::plan::{Announcement, Task};
use cere_process::sys::Result;

/// Arms the switches of those of the unit's regions that the plan names. The first call also starts to watch the process.
///
/// # Safety
/// What `unit` lists must stay mapped until it is given to [`cere_detach_2`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cere_attach_2(unit: &Announcement) {
    let Some(Session { plan, .. }) = Session::get_or_start(begin_session) else { return };
    // SAFETY: the caller promises that the lists stay.
    let unit = unsafe { Unit::of(unit) };
    if let Some(objects) = objects::loaded_if_changed()
        && let Err(errno) = prepare_objects(&objects, &plan.task)
    {
        process::fail(errno);
    }
    openmp::add_runtime_words(unit.runtime_words);
    if matches!(plan.task, Task::Sample) {
        return;
    }
    for switch in unit.switches {
        if let Some(index) = plan.regions.iter().position(|&region| region == switch.region()) {
            // SAFETY: the hook is written for probes to call.
            unsafe { switch.arm(index, hook::address()) };
        }
    }
}

/// Disarms the unit's switches, and brings the counts of its regions up to date.
///
/// # Safety
/// The argument must be that of an earlier call of [`cere_attach_2`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cere_detach_2(unit: &Announcement) {
    if child::is_running() || Session::get().is_none() {
        return;
    }
    // SAFETY: the caller of `cere_attach_2` has promised that the lists stay until now.
    let unit = unsafe { Unit::of(unit) };
    process::note_exit();
    openmp::remove_runtime_words(unit.runtime_words);
    for switch in unit.switches {
        if let Some(index) = switch.disarm() {
            threads::each(|thread| probes::try_with(thread, |probes| probes.settle(index)));
        }
    }
}

fn begin_session(session: &Session) -> Result<()> {
    lifecycle::begin_process(session, session.first_identity)?;
    if session.plan.task.makes_dumps() {
        recording::prepare();
    }
    // The first `malloc` asks the kernel for randomness, and a region that holds that call would count as doing input.
    // SAFETY: this option does not exist, so the call only makes the allocator set itself up, without allocating.
    unsafe { libc::mallopt(0, 0) };
    Ok(())
}

fn prepare_objects(objects: &[Object], task: &Task) -> Result<()> {
    openmp::look_in(objects, task)?;
    if matches!(task, Task::Census) {
        census::install_counters(objects)?;
    }
    Ok(())
}
