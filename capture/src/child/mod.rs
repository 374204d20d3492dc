//! The clone that runs a region under tracking.
//!
//! [`start`] hides the application's data and shuts out system calls, and then returns into the hook like the
//! application itself. Each fault brings pages back, and each trapped call is emulated or ends the capture. The child
//! ends when the region returns or, if it is recording a history, when the region is entered again.

mod crew;
mod dump;
mod emulate;
mod interview;
mod layout;
mod originals;
mod tracker;

use crate::arch::{self, Call};
use crate::imports::Slot;
use crate::local::{LONGEST_COUNTDOWN, Local};
use crate::report::Folder;
use crate::team::Gathered;
use crate::{mpi, stacks};
use cere_dumps_format::dump::{Captured, Entry, Failure, History};
use cere_dumps_format::environment;
use cere_dumps_format::team::Touches;
use cere_process::arch::{Context, FloatControl, RSEQ_SIGNATURE, thread_pointer};
use cere_process::calls::KernelState;
use cere_process::maps::Area;
use cere_process::questions::Asked;
use cere_process::sandbox::{self, OwnCalls};
use cere_process::signal::{self, Info};
use cere_process::sys::{self, Errno, File};
use cere_process::{Addr, ForeignMemory, Lock, Span, SpanSet};
use crew::Crew;
use emulate::Emulator;
pub use interview::Ids;
use interview::Interview;
use layout::Layout;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tracker::Tracker;

/// A history is about what the caches hold, so it need not be longer than they are large.
const HISTORY_BYTES: u64 = 32 << 20;
const HISTORY_TIME: Duration = Duration::from_millis(50);
const FIRST_TOUCH_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy)]
pub enum Mission {
    Dump {
        max_bytes: u64,
        seconds: u64,
    },
    /// List the pages that the application touches from here to the next invocation.
    History,
    /// List which thread brings each new page into memory.
    FirstTouch {
        max_bytes: u64,
    },
}

pub struct Job<'a> {
    pub mission: Mission,
    /// Starts the names of its files.
    pub name: String,
    pub folder: Folder,
    pub call: &'a Call,
    pub team: Option<Gathered>,
    pub workers: &'a [&'static Local],
    /// Whether the process has threads that are not the team's.
    pub has_company: bool,
    /// The slots that lead to this library, with its function and the one that it stands before.
    pub diverted: &'a [(Slot, Addr, Addr)],
    pub mpi: mpi::Functions,
    pub ids: Ids,
}

struct Child {
    mission: Mission,
    name: String,
    folder: Folder,
    entry: Entry,
    kernel: KernelState,
    masked: SpanSet,
    has_company: bool,
    mpi: mpi::Functions,
    /// The variables that the program started with, and those that it has now.
    environment: Vec<u8>,
    layout: Layout,
    tracker: Tracker,
    emulator: Emulator,
    interview: Interview,
    crew: Option<Crew>,
    /// The thread that opened each run of pages, and the one that made each recorded call.
    touchers: Vec<u32>,
    callers: Vec<u32>,
}

static RUNNING: AtomicBool = AtomicBool::new(false);
static CHILD: Lock<Option<Child>> = Lock::new(None);

pub fn is_running() -> bool {
    RUNNING.load(Relaxed)
}

/// Says which step a failed system call belongs to.
fn failed_to(step: &'static str) -> impl Fn(Errno) -> Failure {
    move |errno| {
        let advice = if errno == Errno::ENOMEM { advice_on_memory() } else { String::new() };
        Failure::Other(format!("the capture could not {step}: {errno}{advice}"))
    }
}

fn advice_on_memory() -> String {
    match sys::limit(libc::RLIMIT_AS) {
        u64::MAX => String::new(),
        bytes => format!(
            "; a capture needs a little more address space than the program, and `ulimit -v` is {}",
            bytes >> 10
        ),
    }
}

/// Why a child that ended with this wait status has left no result.
pub fn explain_silence(status: i32) -> Failure {
    let signal = match libc::WIFSIGNALED(status) {
        true => libc::WTERMSIG(status),
        false => libc::WEXITSTATUS(status) - originals::SIGNAL_EXIT_BASE,
    };
    Failure::Other(match signal {
        ..=0 => "the capturing child could not write its result: is the disk full?".into(),
        libc::SIGKILL => "the capturing child was killed: is the machine or the job out of memory?".into(),
        _ => format!("the capturing child was ended by signal {signal}{}", advice_on_memory()),
    })
}

fn blocked_in_region() -> u64 {
    signal::all_but(&sandbox::SIGNALS) & signal::all_but(&[libc::SIGALRM])
}

pub fn start(job: Job, areas: &[Area], blocked_signals: u64) {
    RUNNING.store(true, Relaxed);
    let (mission, name, folder) = (job.mission, job.name.clone(), job.folder.clone());
    match Child::prepare(job, areas, blocked_signals) {
        Ok(child) => CHILD.with(|state| *state = Some(child)),
        Err(failure) => {
            if let Mission::Dump { .. } = mission {
                let _ = folder.save(&format!("{name}.capture"), &Captured::Failed(failure));
            }
            sys::exit(0);
        }
    }
    signal::set_blocked(blocked_in_region());
}

/// Runs `action` on the child's state, with signals held. Does nothing in the application.
fn with_child(action: impl FnOnce(&mut Child)) {
    if is_running() {
        let _held = signal::Held::all();
        CHILD.with(|child| child.as_mut().map(action));
    }
}

/// Only the region whose history is being recorded can still reach the hook.
pub fn on_enter() {
    with_child(|child| child.end(Ok(())));
}

pub fn on_leave() {
    with_child(|child| {
        if !matches!(child.mission, Mission::History) {
            child.end(Ok(()));
        }
    });
}

extern "C" fn on_signal(signal: i32, info: &Info, context: &mut Context) {
    if signal == libc::SIGSYS && crew::passes_through(context) {
        return;
    }
    CHILD.with(|state| {
        let Some(child) = state else { sys::exit(1) };
        if let Err(failure) = child.handle(signal, info.address(), context) {
            child.end(Err(failure));
        }
    });
}

impl Child {
    fn prepare(job: Job, areas: &[Area], blocked_signals: u64) -> Result<Self, Failure> {
        let Job { mission, name, folder, call, team, workers, has_company, diverted, mpi, ids } = job;
        // SAFETY: this process is a throw-away copy with one thread, and all of its Rust values lie in our own library,
        // on our own stack or in our own heap, which the layout leaves out.
        let memory = unsafe { ForeignMemory::claim() };
        originals::end_with_parent(memory, ids.process);
        // A program that has switched off its core dumps may not open its own files in `/proc`.
        let _ = memory.call(libc::SYS_prctl, [libc::PR_SET_DUMPABLE as u64, 1]);
        let mut environment = File::read_whole(b"/proc/self/environ").map_err(failed_to("read its environment"))?;
        environment.extend(environment::own_block());
        environment.extend(crate::session().iter().flat_map(|session| &session.first_environment));
        // The kernel kills a thread whose rseq area it cannot write.
        if let Some(area) = arch::rseq_area(thread_pointer()) {
            let _ = memory.call(libc::SYS_rseq, [area.start.0, area.len(), 1, RSEQ_SIGNATURE]);
        }

        // Nested regions keep counting, as they do in the application, and never reach the hook.
        let threads = || workers.iter().copied().chain([Local::current()]);
        threads().flat_map(|thread| &thread.cells).for_each(|cell| cell.countdown.store(LONGEST_COUNTDOWN, Relaxed));
        if let Mission::History = mission {
            Local::current().cells[call.switch.index()].countdown.store(0, Relaxed);
        }
        // A dump holds none of this library's code.
        for (slot, _, real) in diverted.iter().filter(|(slot, own, _)| slot.get() == Some(*own)) {
            // SAFETY: that is the function that the slot led to at first.
            unsafe { slot.set(*real) }.map_err(failed_to("restore a function's address"))?;
        }

        let (stack, &Call { thunk, arguments, .. }) = (Addr::of(call), call);
        let entry =
            Entry { thunk, arguments, stack, thread_pointer: thread_pointer(), float_control: FloatControl::current() };
        let heap_end = Addr(memory.call(libc::SYS_brk, []).map_err(failed_to("find the heap"))?);
        let kernel = KernelState { heap_end, blocked_signals };
        let layout = Layout::of(areas, stacks::of_thread(Local::current()).filter(|own| own.contains(stack)));
        let dead_stack = Span::new(layout.stack_bottom(stack), stack + size_of::<Call>() as u64);
        let slots = diverted.iter().map(|(slot, ..)| Span::at(slot.at, 8));
        // The kernel writes each thread's core there, whenever the thread moves.
        let rseq = threads().filter_map(|thread| arch::rseq_area(thread.thread_pointer()));
        let masked = threads().map(Local::span).chain(slots).chain(rseq).chain([dead_stack]).collect();

        let (max_bytes, time) = match mission {
            Mission::Dump { max_bytes, seconds } => (max_bytes, Duration::from_secs(seconds)),
            Mission::History => (HISTORY_BYTES, HISTORY_TIME),
            Mission::FirstTouch { max_bytes } => (max_bytes, FIRST_TOUCH_TIME),
        };
        // A team may spin on every core, or sleep on all.
        let clock = if team.is_some() { libc::CLOCK_MONOTONIC } else { libc::CLOCK_PROCESS_CPUTIME_ID };
        let crew = team.map(|gathered| Crew::new(gathered, memory)).transpose()?;
        let tracker = Tracker::start(memory, &layout, max_bytes, !matches!(mission, Mission::FirstTouch { .. }))?;
        mpi::set_breakpoints(&mpi, memory).map_err(failed_to("watch MPI"))?;
        sandbox::enter(on_signal, OwnCalls::All, tracker.control(), &[])
            .map_err(failed_to("install its seccomp filter"))?;
        signal::handle(libc::SIGALRM, on_signal, libc::SA_ONSTACK)
            .and_then(|()| signal::start_timer(clock, libc::SIGALRM, time))
            .map_err(failed_to("set its timeout"))?;
        Ok(Self {
            mission,
            name,
            folder,
            entry,
            kernel,
            masked,
            has_company,
            mpi,
            environment,
            emulator: Emulator::new(memory, kernel, &layout),
            interview: Interview::new(memory, ids),
            layout,
            tracker,
            crew,
            touchers: Vec::new(),
            callers: Vec::new(),
        })
    }

    fn handle(&mut self, signal: i32, address: Addr, context: &mut Context) -> Result<(), Failure> {
        let crash = Failure::Crashed { signal, address };
        let thread = self.crew.as_ref().map_or(0, |crew| crew.number_of(context));
        let (number, arguments) = context.trapped_call();
        let handled = match (signal, self.mission) {
            (libc::SIGSYS, _) if let Some(asked) = Asked::decode(number, arguments) => {
                self.interview.answer(asked, thread, &mut self.tracker).map(|result| context.return_from_call(result))
            }
            (libc::SIGSYS, _) => self.emulator.perform(context, &mut self.tracker),
            (libc::SIGSEGV, _) if let Some(crew) = self.crew.as_ref().filter(|crew| crew.awaits(address)) => {
                crew.start(&mut self.tracker, blocked_in_region())
            }
            (libc::SIGTRAP, _) if let Some(function) = self.mpi.get(&(context.instruction() - 1)) => {
                Err(Failure::Communicates(function.name.clone()))
            }
            (libc::SIGSEGV, _) if let Some(name) = self.layout.forbidden_name(address) => {
                Err(Failure::Other(format!("it touches {name}, which is memory of a device or of the kernel")))
            }
            (libc::SIGSEGV | libc::SIGBUS, _) => self.tracker.fault(address)?.then_some(()).ok_or(crash),
            (libc::SIGALRM, Mission::Dump { seconds, .. }) => Err(Failure::TimedOut { seconds }),
            _ => Err(crash),
        };
        self.touchers.resize(self.tracker.in_order().len(), thread);
        self.callers.resize(self.emulator.calls.len(), thread);
        handled
    }

    fn end(&mut self, outcome: Result<(), Failure>) -> ! {
        let _ = match self.mission {
            Mission::History => {
                let history = History { pages: self.tracker.in_order().to_vec(), complete: outcome.is_ok() };
                self.folder.save(&format!("{}.history", self.name), &history)
            }
            Mission::FirstTouch { .. } => {
                let runtime = self.crew.as_ref().map(|crew| &crew.gathered.team.runtime);
                let by_workers = self.tracker.in_order().iter().zip(&self.touchers).filter(|&(span, &thread)| {
                    thread != 0 && runtime.is_none_or(|runtime| !runtime.contains(span.start))
                });
                let new = by_workers
                    .flat_map(|(&span, &thread)| self.tracker.absent().within(span).map(move |part| (part, thread)));
                self.folder.save(&format!("{}.touch", self.name), &Touches(new.collect()))
            }
            Mission::Dump { .. } => {
                let captured = outcome.and_then(|()| self.dump()).map_or_else(Captured::Failed, Captured::Unconfirmed);
                self.folder.save(&format!("{}.capture", self.name), &captured)
            }
        };
        sys::exit(0)
    }
}
