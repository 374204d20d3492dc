//! The library that `cere` preloads into the application, to sample, count, time or capture it.
//!
//! It watches nothing until a unit that a wrapper compiled calls [`cere_attach_2`]. It must not change what the program
//! does, so it keeps no descriptor open, allocates from its own addresses, and leaves `errno` alone.

mod arch;
mod capture;
mod child;
mod confirm;
mod freed;
mod imports;
mod local;
mod mpi;
mod openmp;
mod pairing;
mod probes;
mod report;
mod sampler;
mod stacks;
mod switch;
mod symbol_table;
mod tallies;
mod team;
mod threads;
mod unwind;

use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::Header;
use cere_dumps_format::plan::{Announcement, PLAN_FILE, RUN_FOLDER, RunPlan, Task};
use cere_process::Lock;
use cere_process::signal::Held;
use cere_process::sys::{self, Errno, File};
use local::Local;
use probes::Probes;
use report::{Folder, Identity, Report};
use sampler::Sampler;
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use switch::Unit;

#[global_allocator]
static ALLOCATOR: cere_process::heap::Private = cere_process::heap::Private;

static SESSION: OnceLock<Option<Session>> = OnceLock::new();
static PROCESS: Lock<Option<Process>> = Lock::new(None);

/// The same for all threads, and for a forked child.
struct Session {
    plan: RunPlan,
    folder: Folder,
    first: Identity,
    /// The variables as they were before `main`. A program may copy one, and then wipe the original.
    first_environment: Vec<u8>,
}

struct Process {
    identity: Identity,
    report: Report,
    sampler: Option<Sampler>,
}

impl Session {
    fn start() -> sys::Result<Option<Self>> {
        let Some(folder) = std::env::var_os(RUN_FOLDER).map(|path| Folder(path.into_vec())) else { return Ok(None) };
        let plan = RunPlan::unseal(&File::read_whole(&folder.path(PLAN_FILE))?).map_err(|_| Errno::EINVAL)?;
        let first_environment = cere_dumps_format::environment::own_block();
        let session = Self { first: Identity::claim(&folder)?, first_environment, plan, folder };
        session.begin_process(session.first)?;
        // The first `malloc` asks the kernel for randomness, which would make a region that holds it `io`.
        // SAFETY: an option that does not exist. It only makes the allocator set itself up, without allocating.
        unsafe { libc::mallopt(0, 0) };
        Ok(Some(session))
    }

    fn begin_process(&self, identity: Identity) -> sys::Result<()> {
        let (report, _held) = (Report::of_process(&self.folder, identity)?, Held::all());
        let sampler = Sampler::start(&self.plan.task)?;
        PROCESS.with(|process| *process = Some(Process { identity, report, sampler }));
        threads::enrol();
        threads::each(on_thread_start);
        Ok(())
    }
}

fn session() -> Option<&'static Session> {
    SESSION.get()?.as_ref()
}

/// With signals held, since the sampler's handler takes the same lock.
fn with_process<T>(action: impl FnOnce(&mut Process) -> T) -> Option<T> {
    let _held = Held::all();
    PROCESS.with(|process| process.as_mut().map(action))
}

fn give_up(errno: Errno) {
    let _ = File::STDERR.write(format!("cere: cannot watch this process: {errno}\n").as_bytes());
}

fn on_thread_start(thread: &Local) {
    with_process(|Process { report, sampler, .. }| {
        report.header(Header::Workers).fetch_max(threads::workers(), Relaxed);
        sampler.iter().for_each(|sampler| sampler.follow(thread).unwrap_or_else(|errno| report.fail(errno)));
    });
}

/// The parent takes its child's place in the order of starting, since two children would race for theirs.
extern "C" fn before_fork() {
    let Some(session) = session().filter(|_| !child::is_running()) else { return };
    let key = session.first.successor(&session.folder).map_or(session.first.key, |heir| heir.key);
    Local::current()
        .heir
        .iter()
        .zip([key.program.1, key.command.1])
        .for_each(|(word, count)| word.store(count, Relaxed));
}

/// A forked child is a process of its own, with its own files and counts.
fn on_fork() {
    // SAFETY: the child has one thread, and signals are held wherever the lock is.
    drop(unsafe { PROCESS.replace_after_fork(None) });
    if let Some(session) = session() {
        let mut heir = session.first;
        [heir.key.program.1, heir.key.command.1] = Local::current().heir.each_ref().map(|word| word.load(Relaxed));
        // The parent could not claim one. Trying again gives the cause.
        let identity = if heir.key == session.first.key { heir.successor(&session.folder) } else { Ok(heir) };
        identity.and_then(|identity| session.begin_process(identity)).unwrap_or_else(give_up);
    }
}

/// # Safety
/// What `unit` lists stays mapped until it is given to [`cere_detach_2`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cere_attach_2(unit: &Announcement) {
    let Some(Session { plan, .. }) = SESSION.get_or_init(|| Session::start().map_err(give_up).unwrap_or_default())
    else {
        return;
    };
    // SAFETY: the caller's promise.
    let unit = unsafe { Unit::of(unit) };
    if let Some(objects) = imports::loaded_if_changed() {
        let hooked = openmp::look_in(&objects, &plan.task).and_then(|()| tallies::install(&objects, &plan.task));
        hooked.unwrap_or_else(|errno| _ = with_process(|process| process.report.fail(errno)));
    }
    openmp::add_words(unit.runtime_words);
    for switch in unit.switches {
        let Some(index) = plan.regions.iter().position(|&region| region == switch.region()) else { continue };
        if !matches!(plan.task, Task::Sample) {
            switch.arm(index);
        }
    }
}

/// # Safety
/// The argument is that of an earlier [`cere_attach_2`].
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cere_detach_2(unit: &Announcement) {
    if child::is_running() || session().is_none() {
        return;
    }
    // SAFETY: the caller's promise.
    let unit = unsafe { Unit::of(unit) };
    with_process(|process| process.report.note_exit());
    openmp::remove_words(unit.runtime_words);
    for index in unit.switches.iter().filter_map(|switch| switch.disarm()) {
        threads::each(|thread| thread.try_with_probes(|probes| probes.settle(index)));
    }
}

/// Called by the hook before the region, on this library's stack.
extern "C" fn enter(call: &arch::Call) {
    child::on_enter();
    threads::enrol().with_probes(Probes::start, |probes| probes.enter(call));
}

/// Called by the hook after the region, with the clock.
extern "C" fn leave(call: &arch::Call, now: u64) {
    if child::is_running() {
        child::on_leave();
    } else {
        Local::current().with_probes(|| None, |probes| probes.leave(call, now));
    }
}
