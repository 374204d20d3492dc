//! The clone that runs a region under tracking.
//!
//! [`start`] hides the application's data and shuts out system calls, and then returns into the hook like the
//! application itself. Each fault brings pages back, and each trapped call is emulated or ends the capture. The child
//! ends when the region returns or, if it is recording a history, when the region is entered again.

mod emulate;
mod layout;
mod tracker;

use crate::arch::{self, Call};
use crate::probes::NEVER;
use crate::report::Folder;
use crate::switch::SwitchRef;
use cere_dumps_format::dump::{Captured, Entry, Failure, History, Snapshot};
use cere_process::arch::{Context, Features, FloatControl, RSEQ_SIGNATURE, thread_pointer};
use cere_process::calls::KernelState;
use cere_process::fingerprint::Watched;
use cere_process::maps::Area;
use cere_process::sandbox::{self, OwnCalls};
use cere_process::signal::{self, Info};
use cere_process::sys::{self, Errno, File};
use cere_process::{Addr, ForeignMemory, Span, SpanSet};
use emulate::Emulator;
use layout::Layout;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use tracker::Tracker;

/// A history is about what the caches hold, so it need not be longer than they are large.
const HISTORY_BYTES: u64 = 32 << 20;
const HISTORY_TIME: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Mission {
    Dump {
        max_bytes: u64,
        seconds: u64,
    },
    /// List the pages that the application touches from here to the next invocation.
    History,
}

pub struct Job<'a> {
    pub mission: Mission,
    pub target: usize,
    pub folder: Folder,
    pub call: &'a Call,
    pub switches: &'a [SwitchRef],
}

struct Child {
    mission: Mission,
    target: usize,
    folder: Folder,
    entry: Entry,
    kernel: KernelState,
    masked: SpanSet,
    layout: Layout,
    tracker: Tracker,
    emulator: Emulator,
}

static RUNNING: AtomicBool = AtomicBool::new(false);
static CHILD: Mutex<Option<Child>> = Mutex::new(None);

pub fn is_running() -> bool {
    RUNNING.load(Relaxed)
}

/// Says which step a failed system call belongs to.
fn failed_to(step: &'static str) -> impl Fn(Errno) -> Failure {
    move |errno| Failure::Other(format!("the capture could not {step}: {errno}"))
}

pub fn start(job: Job, areas: &[Area], parent: u64, blocked_signals: u64) {
    RUNNING.store(true, Relaxed);
    match Child::prepare(&job, areas, parent, blocked_signals) {
        Ok(child) => *CHILD.lock().unwrap_or_else(|_| sys::exit(1)) = Some(child),
        Err(failure) => {
            if let Mission::Dump { .. } = job.mission {
                let _ = job.folder.save(&format!("{}.capture", job.target), &Captured::Failed(failure));
            }
            sys::exit(0);
        }
    }
    signal::set_blocked(signal::all_but(&sandbox::SIGNALS) & signal::all_but(&[libc::SIGALRM]));
}

/// Runs `action` on the child's state, with signals held. Does nothing in the application.
fn with_child(action: impl FnOnce(&mut Child)) {
    if is_running() {
        let _held = signal::Held::all();
        CHILD.try_lock().unwrap_or_else(|_| sys::exit(1)).as_mut().map(action);
    }
}

/// Only the region whose history is being recorded can still reach the hook.
pub fn on_enter() {
    with_child(|child| child.end(Ok(())));
}

pub fn on_leave() {
    with_child(|child| {
        if let Mission::Dump { .. } = child.mission {
            child.end(Ok(()));
        }
    });
}

extern "C" fn on_signal(signal: i32, info: &Info, context: &mut Context) {
    let mut state = CHILD.try_lock().unwrap_or_else(|_| sys::exit(1));
    let Some(child) = state.as_mut() else { sys::exit(1) };
    let crash = Failure::Crashed { signal, address: info.address() };
    let handled = match (signal, child.mission) {
        (libc::SIGSYS, _) => child.emulator.perform(context, &mut child.tracker),
        (libc::SIGSEGV | libc::SIGBUS, _) => {
            child.tracker.fault(info.address()).and_then(|ours| ours.then_some(()).ok_or(crash))
        }
        (libc::SIGALRM, Mission::Dump { seconds, .. }) => Err(Failure::TimedOut { seconds }),
        _ => Err(crash),
    };
    if handled.is_err() {
        child.end(handled);
    }
}

impl Child {
    fn prepare(job: &Job, areas: &[Area], parent: u64, blocked_signals: u64) -> Result<Self, Failure> {
        // SAFETY: this process is a throw-away copy with one thread, and all of its Rust values lie in our own library,
        // on our own stack or in our own heap, which the layout leaves out.
        let memory = unsafe { ForeignMemory::claim() };
        let _ = memory.call(libc::SYS_prctl, [libc::PR_SET_PDEATHSIG as u64, libc::SIGKILL as u64]);
        if memory.call(libc::SYS_getppid, []) != Ok(parent) {
            sys::exit(1);
        }
        // The kernel kills a thread whose rseq area it cannot write.
        let rseq = arch::rseq_area();
        if let Some(area) = rseq {
            let _ = memory.call(libc::SYS_rseq, [area.start.0, area.len(), 1, RSEQ_SIGNATURE]);
        }

        // Nested regions keep counting, as they do in the application, and never reach the hook.
        for switch in job.switches {
            let ends_history = matches!(job.mission, Mission::History) && switch.region() == job.call.switch.region();
            switch.countdown().store(if ends_history { 1 } else { NEVER }, Relaxed);
        }

        let stack = Addr::of(job.call);
        let &Call { thunk, arguments, .. } = job.call;
        let entry =
            Entry { thunk, arguments, stack, thread_pointer: thread_pointer(), float_control: FloatControl::current() };
        let heap_end = Addr(memory.call(libc::SYS_brk, []).map_err(failed_to("find the heap"))?);
        let kernel = KernelState { heap_end, blocked_signals };
        let layout = Layout::of(areas);
        let dead_stack = Span::new(layout.stack_bottom(stack), stack + size_of::<Call>() as u64);
        let masked = job.switches.iter().map(|switch| switch.span()).chain(rseq).chain([dead_stack]).collect();

        let (max_bytes, time) = match job.mission {
            Mission::Dump { max_bytes, seconds } => (max_bytes, Duration::from_secs(seconds)),
            Mission::History => (HISTORY_BYTES, HISTORY_TIME),
        };
        let tracker = Tracker::start(memory, &layout, max_bytes)?;
        sandbox::enter(on_signal, OwnCalls::All, tracker.control()).map_err(failed_to("install its seccomp filter"))?;
        signal::handle(libc::SIGALRM, on_signal, libc::SA_ONSTACK)
            .and_then(|()| signal::start_timer(libc::CLOCK_PROCESS_CPUTIME_ID, libc::SIGALRM, time))
            .map_err(failed_to("set its timeout"))?;
        let emulator = Emulator::new(memory, kernel, &layout);
        let (mission, target, folder) = (job.mission, job.target, job.folder.clone());
        Ok(Self { mission, target, folder, entry, kernel, masked, layout, tracker, emulator })
    }

    fn end(&mut self, outcome: Result<(), Failure>) -> ! {
        let _ = match self.mission {
            Mission::History => {
                let history = History { pages: self.tracker.in_order().to_vec(), complete: outcome.is_ok() };
                self.folder.save(&format!("{}.history", self.target), &history)
            }
            Mission::Dump { .. } => {
                let captured = outcome.and_then(|()| self.dump()).map_or_else(Captured::Failed, Captured::Unconfirmed);
                self.folder.save(&format!("{}.capture", self.target), &captured)
            }
        };
        sys::exit(0)
    }

    fn dump(&mut self) -> Result<Snapshot, Failure> {
        self.tracker.stop().map_err(failed_to("open the tracked pages"))?;
        let touched: SpanSet = self.tracker.in_order().iter().copied().collect();
        let absent = self.tracker.absent().clone();
        let working_set: SpanSet = touched.iter().flat_map(|span| absent.gaps(span)).collect();

        // An absent page is in memory afterwards only if the call really touched it, just like a fresh one.
        let mut watched =
            Watched { existing: SpanSet::default(), fresh: self.emulator.fresh.clone(), masked: self.masked.clone() };
        for mapping in self.layout.mappings.iter().filter(|mapping| mapping.access.writable()) {
            for kept in self.tracker.released().gaps(mapping.span) {
                watched.existing.extend(working_set.within(kept));
                watched.fresh.extend(absent.within(kept));
            }
        }
        // A signal may grow the application's stack, or not: whole pages of dead stack are left out, not masked.
        for mask in self.masked.iter() {
            let pages = Span::new(mask.start.page_up(), mask.end.page_down());
            [&mut watched.existing, &mut watched.fresh].into_iter().for_each(|set| set.remove(pages));
        }
        let result = watched.fingerprint().map_err(failed_to("read the result"))?;
        self.tracker.drop_copies();

        let always = self.layout.always_saved.iter().flat_map(|span| absent.gaps(span));
        let saved: SpanSet = working_set.iter().chain(self.layout.saved_whole.iter()).chain(always).collect();
        let write = || {
            let file = File::create(&self.folder.path(&format!("{}.pages", self.target)))?;
            let mut parts = self.layout.mappings.iter().flat_map(|mapping| saved.within(mapping.span));
            parts.try_for_each(|part| file.write_memory(self.tracker.at_entry(part)))
        };
        write().map_err(failed_to("write its pages"))?;

        Ok(Snapshot {
            entry: self.entry,
            kernel: self.kernel,
            features: Features::current(),
            mappings: self.layout.mappings_after(&touched),
            saved,
            absent,
            working_set,
            never_written: SpanSet::default(),
            calls: std::mem::take(&mut self.emulator.calls),
            watched,
            result,
        })
    }
}
