//! The library that `cere` preloads into the application, to sample, count, time or capture it.
//!
//! It does nothing until a unit that a wrapper compiled calls [`cere_attach`]. It must not change what the program
//! does, so it keeps no descriptor open, allocates from its own addresses, and leaves `errno` alone.

mod arch;
mod capture;
mod child;
mod pairing;
mod probes;
mod report;
mod sampler;
mod switch;
mod unwind;

use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{PLAN_FILE, RUN_FOLDER, RunPlan, Switch, Task};
use cere_process::sys::{self, Errno, File};
use probes::Probes;
use report::{Folder, Report};
use sampler::Sampler;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use switch::SwitchRef;

#[global_allocator]
static ALLOCATOR: cere_process::heap::Private = cere_process::heap::Private;

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

struct Session {
    report: Report,
    watcher: Watcher,
}

enum Watcher {
    Sampler(Box<Sampler>),
    Probes(Box<Probes>),
}

impl Session {
    fn start() -> sys::Result<Option<Self>> {
        let Some(folder) = std::env::var_os(RUN_FOLDER).map(|path| Folder(path.into_vec())) else { return Ok(None) };
        let plan = RunPlan::unseal(&File::read_whole(&folder.path(PLAN_FILE))?).map_err(|_| Errno::EINVAL)?;
        let report = Report::start(folder, plan.regions.len())?;
        let watcher = match plan.task {
            Task::Sample => Watcher::Sampler(Box::new(Sampler::start()?)),
            _ => Watcher::Probes(Box::new(Probes::start(plan, &report)?)),
        };
        // The first `malloc` asks the kernel for randomness, which would make a region that holds it `io`.
        // SAFETY: an option that does not exist. It only makes the allocator set itself up, without allocating.
        unsafe { libc::mallopt(0, 0) };
        // SAFETY: the handler is a plain function that lives as long as the process.
        unsafe { libc::pthread_atfork(None, None, Some(after_fork)) };
        Ok(Some(Self { report, watcher }))
    }

    /// A forked child is a process of its own, with its own files and counts.
    fn restart(&mut self) -> sys::Result<()> {
        self.report = self.report.successor()?;
        match &mut self.watcher {
            Watcher::Sampler(sampler) => sampler.restart(),
            Watcher::Probes(probes) => {
                probes.restart(&self.report);
                Ok(())
            }
        }
    }
}

fn session() -> MutexGuard<'static, Option<Session>> {
    SESSION.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For what may interrupt this library's own code: a signal handler, and what the application's handlers call.
fn with_idle_session(action: impl FnOnce(&mut Session)) {
    if let Ok(mut session) = SESSION.try_lock() {
        session.as_mut().map(action);
    }
}

fn give_up(errno: Errno) {
    let _ = File::STDERR.write(format!("cere: cannot watch this process: {errno}\n").as_bytes());
}

extern "C" fn after_fork() {
    with_idle_session(|session| {
        if let Err(errno) = session.restart() {
            session.report.fail(errno);
        }
    });
}

/// # Safety
/// `table` holds `count` switches, which stay mapped until they are given to [`cere_detach`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cere_attach(table: *const *mut Switch, count: usize) {
    static START: Once = Once::new();
    START.call_once(|| *session() = Session::start().map_err(give_up).unwrap_or_default());
    if let Some(Session { report, watcher: Watcher::Probes(probes) }) = &mut *session() {
        // SAFETY: the caller's promise.
        unsafe { SwitchRef::all(table, count) }.for_each(|switch| probes.attach(switch, report));
    }
}

/// # Safety
/// The arguments are those of an earlier [`cere_attach`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cere_detach(table: *const *mut Switch, count: usize) {
    if child::is_running() {
        return;
    }
    with_idle_session(|Session { report, watcher }| {
        report.note_exit();
        if let Watcher::Probes(probes) = watcher {
            // SAFETY: the caller's promise.
            unsafe { SwitchRef::all(table, count) }.for_each(|switch| probes.detach(switch, report));
        }
    });
}

/// Called by the hook before the region, on this library's stack.
extern "C" fn enter(call: &arch::Call) {
    child::on_enter();
    if let Some(Session { report, watcher: Watcher::Probes(probes) }) = &mut *session() {
        probes.enter(call, report);
    }
}

/// Called by the hook after the region, with the clock.
extern "C" fn leave(call: &arch::Call, now: u64) {
    if child::is_running() {
        child::on_leave();
    } else if let Some(Session { report, watcher: Watcher::Probes(probes) }) = &mut *session() {
        probes.leave(call, now, report);
    }
}
