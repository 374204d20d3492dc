//! Records the input, the output and the clocks of the application's own call.
//!
//! Linux's *syscall user dispatch* turns a thread's system calls into `SIGSYS` while one byte of its memory says so. Unlike a
//! seccomp filter it can be switched off again, and children do not inherit it. Our handler makes each call on the program's
//! behalf, and notes those that are [`exchanges`]. A call that needs no record is just passed on. At any other we stop
//! recording, and let the thread make the call itself, so the application always does what it would have done.
//!
//! A program reads most clocks through the vDSO, without a system call. So in a run that captures, we replace those functions by
//! system calls before the program starts.
//!
//! The kernel kills a thread that is sent this `SIGSYS` while it has the signal blocked. So we unblock it, take it out of the
//! masks of the program's handlers, and stop recording before the program changes a mask.

use crate::thread_state::ThreadState;
use crate::{arch, stacks};
use cere_dumps_format::dump::Failure;
use cere_process::arch::{Context, clock, own_calls};
use cere_process::calls::{self, Call, PLACING, WAITS};
use cere_process::exchanges::{self, Exchange, MAX_RECORD_BYTES, ProgramMemory, Request};
use cere_process::questions::Asked;
use cere_process::signal::{self, Held, Info};
use cere_process::sys::{self, File, Result};
use cere_process::{Addr, Lock, Span, maps, vdso};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

const HANDLER_RAN: &str = "a signal handler ran during the application's own call";
const SET_DISPATCH: u64 = 59;
const DISPATCH_OFF: u64 = 0;
const DISPATCH_ON: u64 = 1;
/// The code of a `SIGSYS` that the dispatch has sent.
const DISPATCHED: i32 = 2;

/// One thread's exchanges. Recordings may overlap in any way, and each takes the exchanges since its own start.
#[derive(Default)]
struct Log {
    exchanges: Vec<Exchange>,
    bytes: u64,
    open_recordings: usize,
    /// Each stop ends the recordings that are open then. It has the number of exchanges before it, and its cause.
    stops: Vec<(usize, Failure)>,
    /// What the recordings that have ended did to the thread. The open ones still rely on it.
    signal_changes: Vec<SignalChanges>,
}

/// The logs by the id of their thread. The signal handler takes this lock, so everyone else holds back their signals first.
static LOGS: Lock<BTreeMap<u64, Log>> = Lock::new(BTreeMap::new());
static KERNEL_CAN_DISPATCH: AtomicBool = AtomicBool::new(false);
/// The address of the program's own handler of `SIGSYS`, or zero. Every main program of gfortran has one.
static PROGRAMS_HANDLER: AtomicUsize = AtomicUsize::new(0);

fn with_log<T>(action: impl FnOnce(&mut Log) -> T) -> T {
    let thread = ThreadState::current().id.load(Relaxed);
    LOGS.with(|logs| action(logs.entry(thread).or_default()))
}

/// Empties the logs in a forked child, where their lock may be held by a thread that is gone.
///
/// # Safety
/// The caller must be the process's only thread.
pub unsafe fn forget_after_fork() {
    // SAFETY: the caller is alone. It does not hold the lock, because no signal handler that could fork runs under it.
    std::mem::forget(unsafe { LOGS.replace_after_fork(BTreeMap::new()) });
}

/// Gets the process ready for recordings, where the kernel has what they need. That is Linux 5.11 and later.
pub fn prepare() {
    if dispatch_off().is_ok() {
        KERNEL_CAN_DISPATCH.store(true, Relaxed);
        // If this fails, a region that stores a clock's reading is refused, since it does not repeat itself.
        let _ = make_clocks_system_calls();
    }
}

pub fn is_possible() -> bool {
    KERNEL_CAN_DISPATCH.load(Relaxed)
}

fn dispatch_off() -> Result<u64> {
    // SAFETY: the call takes no memory.
    unsafe { sys::call(libc::SYS_prctl, [SET_DISPATCH, DISPATCH_OFF]) }
}

/// The vDSO cannot be made writable on every kernel, so we write to it as a debugger would.
fn make_clocks_system_calls() -> Result<()> {
    let Some(area) = maps::read()?.into_iter().find(|area| area.name == b"[vdso]") else { return Ok(()) };
    let memory = File::open(b"/proc/self/mem", libc::O_RDWR)?;
    let mut bytes = vec![0; area.span.len() as usize];
    memory.read_at(area.span.start.0, &mut bytes)?;
    for function in vdso::functions(&bytes, area.span.start) {
        if let Some(&(_, number)) = vdso::CLOCKS.iter().find(|(name, _)| *name == function.name) {
            memory.write_at(function.address.0, &arch::make_system_call(number))?;
        }
    }
    Ok(())
}

/// Keeps the calls that this library makes through the C library out of the record, until [`resume`].
pub fn pause() {
    ThreadState::current().dispatches_calls.store(false, Relaxed);
}

pub fn resume() {
    let thread = ThreadState::current();
    thread.dispatches_calls.store(thread.is_recording.load(Relaxed), Relaxed);
}

/// The recording of one invocation or slice.
pub struct Recording {
    /// The position in the thread's log of its first exchange.
    first: usize,
    /// The position there of the first stop that concerns it.
    first_stop: usize,
    signal_changes: Option<SignalChanges>,
}

/// What a recording has changed so that the thread can take `SIGSYS`. Dropping it undoes that.
struct SignalChanges {
    had_signal_blocked: bool,
    /// A signal's frame must not land on the program's stack, where the region could find it as leftovers.
    _stack: stacks::OwnAlternateStack,
}

impl Drop for SignalChanges {
    fn drop(&mut self) {
        if self.had_signal_blocked {
            let mut held = Held::all();
            held.before |= !signal::all_but(&[libc::SIGSYS]);
        }
    }
}

/// What a recording has found.
pub struct Record {
    pub exchanges: Vec<Exchange>,
    /// Why the exchanges end before the invocation did, if they do.
    pub stopped_by: Option<Failure>,
}

impl Recording {
    /// The calling thread's calls are recorded from the next [`resume`] on.
    pub fn start() -> Result<Self> {
        let thread = ThreadState::current();
        let mut held = Held::all();
        let stack = stacks::OwnAlternateStack::install()?;
        if let Some(handler) = signal::other_handler(libc::SIGSYS, on_system_call) {
            PROGRAMS_HANDLER.store(handler, Relaxed);
        }
        // SAFETY: the handler changes a context only for a trapped call, and takes its lock only with signals blocked.
        unsafe { signal::handle(libc::SIGSYS, on_system_call, libc::SA_ONSTACK) }?;
        signal::allow_in_all_handlers(libc::SIGSYS);
        let own = own_calls();
        let switch = Addr::of(&thread.dispatches_calls);
        // SAFETY: the kernel only reads the switch, which lives as long as the thread.
        unsafe { sys::call(libc::SYS_prctl, [SET_DISPATCH, DISPATCH_ON, own.start.0, own.len(), switch.0]) }?;

        let allowed = held.before & signal::all_but(&[libc::SIGSYS]);
        let had_signal_blocked = std::mem::replace(&mut held.before, allowed) != allowed;
        let (first, first_stop) = with_log(|log| {
            log.open_recordings += 1;
            if !thread.is_recording.swap(true, Relaxed) {
                log.bytes = 0;
            }
            (log.exchanges.len(), log.stops.len())
        });
        Ok(Self { first, first_stop, signal_changes: Some(SignalChanges { had_signal_blocked, _stack: stack }) })
    }

    pub fn finish(self) -> Record {
        with_held(|log| {
            let (end, stopped_by) = log.stops.get(self.first_stop).cloned().unzip();
            Record { exchanges: log.exchanges[self.first..end.unwrap_or(log.exchanges.len())].to_vec(), stopped_by }
        })
    }
}

fn with_held<T>(action: impl FnOnce(&mut Log) -> T) -> T {
    let _held = Held::all();
    with_log(action)
}

impl Drop for Recording {
    fn drop(&mut self) {
        let closed_log = with_held(|log| {
            // A forked child has a log of its own, in which this recording was never opened.
            log.open_recordings = log.open_recordings.saturating_sub(1);
            log.signal_changes.extend(self.signal_changes.take());
            if log.open_recordings > 0 {
                return None;
            }
            ThreadState::current().stop_recording();
            let _ = dispatch_off();
            Some(std::mem::take(log))
        });
        // This changes the mask of signals, and so must come after they have been let go.
        drop(closed_log);
    }
}

/// The application's memory. It is only read, and an address that is not there is no fault.
struct OwnMemory;

impl ProgramMemory for OwnMemory {
    fn append(&mut self, span: Span, to: &mut Vec<u8>) -> Option<()> {
        let known = to.len();
        to.resize(known + span.len() as usize, 0);
        sys::peek(span.start, &mut to[known..]).ok()
    }

    fn write(&mut self, _: Addr, _: &[u8]) -> Option<()> {
        None
    }
}

extern "C" fn on_system_call(_: i32, info: &Info, context: &mut Context) {
    if info.code != DISPATCHED {
        return pass_on(info, context);
    }
    let (number, arguments) = context.trapped_call();
    if let Some(request) = Request::decode(number, arguments, &mut OwnMemory) {
        let (result, cycles) = perform(context);
        note(request.answered(result, cycles, &mut OwnMemory));
    } else if needs_no_record(number, arguments) {
        perform(context);
    } else {
        stop(match number as i64 {
            _ if exchanges::is_known(number, arguments) => too_much(),
            libc::SYS_rt_sigreturn => Failure::Other(HANDLER_RAN.into()),
            _ => Failure::SystemCall(number),
        });
        context.repeat_call();
    }
}

/// Deals with a `SIGSYS` that is meant for the program.
fn pass_on(info: &Info, context: &mut Context) {
    let handler = PROGRAMS_HANDLER.load(Relaxed);
    if handler == 0 {
        sys::exit(128 + libc::SIGSYS as u8);
    }
    if ThreadState::current().is_recording.load(Relaxed) {
        stop(Failure::Other(HANDLER_RAN.into()));
    }
    // SAFETY: the program has installed this function for this signal. One that takes fewer arguments ignores the others.
    let handler = unsafe { std::mem::transmute::<usize, signal::Handler>(handler) };
    handler(libc::SIGSYS, info, context);
}

/// The capturing child carries these calls out for itself. A change of the signal mask would be undone when our handler returns.
fn needs_no_record(number: u64, arguments: [u64; 6]) -> bool {
    let is_of_team = WAITS.contains(&(number as i64)) || PLACING.contains(&(number as i64));
    let is_on_memory = Call::decode(number, arguments).is_some_and(|call| !matches!(call, Call::SignalMask { .. }));
    is_of_team || is_on_memory || Asked::decode(number, arguments).is_some()
}

/// Makes the trapped call for the program, and returns its result and its cycles.
fn perform(context: &mut Context) -> (i64, u64) {
    let (number, arguments) = context.trapped_call();
    // The call may wait, and the program's signals must be able to interrupt that.
    let blocked = signal::set_blocked(context.blocked_signals());
    let started = clock();
    // SAFETY: this is the program's own call, and none of these depends on the stack or the registers that it is made with.
    let result = calls::raw(unsafe { sys::call(number as i64, arguments) });
    let cycles = clock() - started;
    signal::set_blocked(blocked);
    context.return_from_call(result);
    (result, cycles)
}

/// `exchange` is `None` if it was too large by itself.
fn note(exchange: Option<Exchange>) {
    let fits = with_log(|log| {
        let Some(exchange) = exchange else { return false };
        log.bytes += exchange.bytes();
        log.exchanges.push(exchange);
        log.bytes <= MAX_RECORD_BYTES
    });
    if !fits {
        stop(too_much());
    }
}

fn too_much() -> Failure {
    Failure::Other(format!("one invocation reads and writes more than {} MiB", MAX_RECORD_BYTES >> 20))
}

fn stop(reason: Failure) {
    ThreadState::current().stop_recording();
    with_log(|log| log.stops.push((log.exchanges.len(), reason)));
}
