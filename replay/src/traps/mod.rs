//! The sandbox around replayed code, and the handler for every signal that the code can raise.
//!
//! # The problem
//!
//! A replayable region may still make system calls: `malloc` maps memory, and a library asks for the process's id. If
//! those reached the kernel, the answers would differ from the captured ones, `malloc` would hand out other addresses,
//! and the result could not be compared. A replay that has gone wrong could even write to the user's files.
//!
//! # The approach
//!
//! A seccomp filter lets through only a short list of calls, and only when the loader makes them. Every other call
//! raises `SIGSYS`, and the handler answers it in the kernel's place:
//!
//! - A call that rearranges memory must be the next one that this thread made in the capture. The handler gives it the
//!   same effect at the same addresses, and the same result ([`calls`]).
//! - A question for a fact gets the captured answer ([`answers`]).
//! - Input and output must be what the application did next, and get its result ([`outside`]). So do readings of
//!   [`clocks`], as far as they were recorded.
//! - Threads with [heaps of their own](crate::team::heaps) get new memory as they ask for it. So does changed code that
//!   allocates differently ([`any_memory`]).
//! - Any other call ends the replay with a fault.
//!
//! A team's threads really wait for each other, so those calls pass the filter too. So do clocks if none is recorded.
//!
//! A signal costs far more than the system call that the application paid for. That cost is measured once, and taken
//! off each time. Input and output count with the time that they took in the application.
//! The same handler explains [crashes](crash), and a timer lets a [`watchdog`] end a call that hangs.
//!
//! The handler runs on the application's thread-local storage, so nothing here may use a thread-local variable.

mod answers;
mod any_memory;
pub mod breakpoints;
mod calls;
mod clocks;
mod crash;
mod outside;
mod watchdog;

use crate::arch;
use crate::parent::{Mode, end_with};
use crate::space::Space;
use crate::team::{heaps, owners, pool};
use answers::Answers;
use any_memory::AnyMemory;
use anyhow::{Context as _, Result, bail};
use calls::RecordedCalls;
use cere_dumps_format::dump::Dump;
use cere_process::arch::{Context, clock, thread_pointer};
use cere_process::calls::{PLACING, WAITS};
use cere_process::questions::{Asked, CLOCKS, FACTS};
use cere_process::sandbox::{self, OwnCalls};
use cere_process::signal::{self, Info};
use cere_process::threads::MAX_THREADS;
use cere_process::{ForeignMemory, Lock, Span, exchanges, sys, vdso};
use cere_replay_protocol::{Fault, MARKERS};
use outside::OutsideWorld;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use watchdog::Watchdog;

/// The system calls that the loader itself needs in the sandbox, beside questions. None of them opens a file or a
/// socket.
const OWN_CALLS: [i64; 12] = [
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_madvise,
    libc::SYS_mprotect,
    libc::SYS_mremap,
    libc::SYS_arch_prctl,
    libc::SYS_mincore,
    libc::SYS_process_vm_readv,
    libc::SYS_sched_setaffinity,
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_exit_group,
];

/// The loader also needs these to start and to park a team's threads.
const TEAM_CALLS: [i64; 3] = [libc::SYS_clone, libc::SYS_rt_sigprocmask, libc::SYS_rt_tgsigqueueinfo];

/// Which calls that rearrange memory a replay may make.
#[derive(Clone, Copy, PartialEq)]
pub enum MemoryCalls {
    AsRecorded,
    Any,
    /// It may make any, and may also touch pages that the dump lacks.
    AnyWithNewPages,
}

struct Traps {
    dump: &'static Dump,
    memory: ForeignMemory,
    /// This is `None` once the threads have heaps of their own, and [`heaps::serve`] takes their calls.
    recorded: Option<RecordedCalls>,
    any_memory: AnyMemory,
    memory_calls: MemoryCalls,
    answers: Answers,
    outside: OutsideWorld,
    /// For each thread, by how many cycles our answers have made the present call of the region slower than the application's.
    delays: Vec<i64>,
    /// The cycles that trapping adds to one system call.
    cost: u64,
    /// This is false until the region is first called. Before that, calls are trapped only to measure their cost.
    has_begun: bool,
    watchdog: Watchdog,
}

static TRAPS: Lock<Option<Traps>> = Lock::new(None);

fn with_traps<T>(action: impl FnOnce(&mut Traps) -> T) -> Option<T> {
    TRAPS.with(|traps| traps.as_mut().map(action))
}

/// Shuts this process in for good. A call of the region that takes longer than `timeout` will end it.
pub fn install(dump: &'static Dump, space: &Space, timeout: Duration, mode: Mode) -> Result<()> {
    // Only what a program reads through the vDSO can be answered without a trap.
    let is_in_vdso = |number| vdso::CLOCKS.iter().any(|&(_, clock)| clock == number);
    let first_trapped = dump.exchanges.iter().find(|exchange| !is_in_vdso(exchange.number));
    if let (Mode::Marked, Some(exchange)) = (mode, first_trapped) {
        let name = sys::name(exchange.number as u64);
        bail!("the region calls `{name}`, and a replay under another tool has no sandbox to keep that from your files");
    }
    if dump.reads_clocks() {
        clocks::divert(space, recorded_reading)?;
    }
    let memory = space.memory();
    let has_team = dump.team.is_some();
    let watchdog = Watchdog::new(timeout, has_team);
    let interval = watchdog.interval;
    let traps = Traps {
        dump,
        memory,
        recorded: Some(RecordedCalls::new(dump)),
        any_memory: AnyMemory::new(&dump.snapshot, memory),
        memory_calls: MemoryCalls::AsRecorded,
        answers: Answers::new(&dump.answers),
        outside: OutsideWorld::new(dump, memory),
        delays: vec![0; if has_team { MAX_THREADS } else { 1 }],
        cost: 0,
        has_begun: false,
        watchdog,
    };
    TRAPS.with(|state| *state = Some(traps));
    enter_sandbox(dump, mode, interval)
        .map_err(anyhow::Error::msg)
        .context("cannot install the seccomp filter that keeps a replay from files and the network")?;

    let has_calls = !dump.snapshot.calls.is_empty() || !dump.answers.is_empty() || !dump.exchanges.is_empty();
    if (has_team || has_calls) && mode != Mode::Marked {
        let cost = measure_cost();
        with_traps(|traps| traps.cost = cost);
    }
    Ok(())
}

fn enter_sandbox(dump: &Dump, mode: Mode, watchdog_interval: Duration) -> sys::Result<()> {
    let mut own_calls = [&OWN_CALLS[..], &FACTS, &CLOCKS].concat();
    let mut for_anyone = if dump.reads_clocks() { Vec::new() } else { CLOCKS.to_vec() };
    if dump.team.is_some() {
        own_calls.extend(TEAM_CALLS);
        for_anyone.extend(WAITS);
    }
    let executable = dump.snapshot.mappings.iter().filter(|mapping| mapping.access.executable());
    let captured_code: Vec<Span> = executable.map(|mapping| mapping.span).collect();
    let own = match mode {
        Mode::Serving => OwnCalls::Only(&own_calls),
        Mode::Marked => OwnCalls::Keyed,
        // The tool that watches needs the kernel, so only the captured code is shut in.
        Mode::Watched => OwnCalls::Outside(&captured_code),
    };

    signal::set_blocked(0);
    // SAFETY: The handler uses no thread-local storage, and changes a context only to answer a trapped call. The
    // timer's signal, which can interrupt the loader itself, does not wait for a lock.
    unsafe {
        signal::handle(libc::SIGALRM, on_signal, libc::SA_ONSTACK | libc::SA_RESTART)?;
        signal::start_timer(libc::CLOCK_MONOTONIC, libc::SIGALRM, watchdog_interval)?;
        sandbox::enter(on_signal, own, None, &for_anyone)
    }
}

/// Times one system call in both ways. The filter traps it when the C library makes it, and passes it when `sys` does.
fn measure_cost() -> u64 {
    let trapped = least_cycles(|| std::process::id().into());
    let direct = least_cycles(sys::process_id);
    trapped.saturating_sub(direct)
}

fn least_cycles(action: fn() -> u64) -> u64 {
    let mut least = u64::MAX;
    for _ in 0..32 {
        let started = clock();
        std::hint::black_box(action());
        least = least.min(clock() - started);
    }
    least
}

/// From now on, the recorded calls are not expected, and the threads get new memory as they ask for it.
pub fn serve_own_heaps() {
    with_traps(|traps| traps.recorded = None);
}

/// This holds for the calls of the region that follow.
pub fn allow(calls: MemoryCalls) {
    with_traps(|traps| {
        traps.memory_calls = calls;
        traps.any_memory.makes_up_pages = calls == MemoryCalls::AnyWithNewPages;
    });
}

/// Shortens the time limit for a team that is not the application's, in which a thread may wait for one that is not
/// there.
pub fn expect_hangs(seconds: u64) {
    with_traps(|traps| traps.watchdog.expect_hangs(seconds));
}

/// Goes back to the first recorded call and answer, and starts the watchdog. This must precede each call of the region.
pub fn rewind() {
    with_traps(|traps| {
        if let Some(recorded) = &mut traps.recorded {
            recorded.rewind(traps.dump.snapshot.kernel);
        }
        traps.any_memory.rewind();
        traps.answers.rewind();
        traps.outside.rewind();
        traps.delays.fill(0);
        traps.has_begun = true;
        traps.watchdog.start();
    });
}

/// This must follow each call of the region. Returns the cycles that our answers have added to its slowest thread, or fails
/// if the call has not made all of the recorded system calls.
pub fn end_call() -> Result<i64, Fault> {
    let delay = with_traps(|traps| {
        traps.watchdog.stop();
        traps.outside.check_complete()?;
        let are_all_made = traps.recorded.as_ref().is_none_or(RecordedCalls::are_all_made);
        if traps.memory_calls == MemoryCalls::AsRecorded && !are_all_made {
            return Err(Fault::Strayed("made fewer system calls than the application".into()));
        }
        Ok(traps.delays.iter().copied().filter(|&delay| delay != 0).max().unwrap_or(0))
    });
    delay.unwrap_or(Ok(0))
}

/// Answers a reading through the vDSO. Only those of the thread that calls the region were recorded.
fn recorded_reading(number: u64, arguments: [u64; 6]) -> Option<i64> {
    let started = clock();
    let reading = with_traps(|traps| {
        if thread_pointer() != traps.dump.snapshot.entry.thread_pointer {
            return None;
        }
        let reading = traps.outside.recorded_reading(number, arguments);
        traps.add_delay(0, (clock() - started) as i64);
        reading
    });
    reading.flatten()
}

extern "C" fn on_signal(signal: i32, info: &Info, context: &mut Context) {
    match signal {
        libc::SIGSYS => on_system_call(context),
        libc::SIGALRM => on_timer(),
        libc::SIGSEGV if owners::handle_fault(info.address(), context) => {}
        libc::SIGSEGV if with_traps(|traps| traps.any_memory.make_up_page(info.address())) == Some(true) => {}
        libc::SIGTRAP if breakpoints::handle(context) => {}
        _ => {
            let thread = pool::number_of(context);
            if let Some(fault) = with_traps(|traps| crash::explain(traps.dump, signal, info.address(), thread)) {
                end_with(fault);
            }
        }
    }
}

fn on_system_call(context: &mut Context) {
    // A tool that counts a marked replay must not count this handler's instructions as the region's.
    arch::mark::<{ MARKERS[1] }>();
    if let Some(Err(fault)) = with_traps(|traps| traps.answer(context)) {
        end_with(fault);
    }
    arch::mark::<{ MARKERS[0] }>();
}

fn on_timer() {
    // The timer may have interrupted the holder of the lock, so this tick is skipped if the lock is taken.
    if let Some(Some(fault)) = TRAPS.try_with(|traps| traps.as_mut()?.watchdog.tick()) {
        end_with(fault);
    }
}

impl Traps {
    fn add_delay(&mut self, thread: usize, cycles: i64) {
        self.delays[thread] += cycles;
        // A slice's steps are timed one by one, on the first thread.
        if thread == 0 {
            arch::HOOK_STATE.delay.fetch_add(cycles, Relaxed);
        }
    }

    /// Answers the system call that `context` has just tried to make.
    fn answer(&mut self, context: &mut Context) -> Result<(), Fault> {
        let (number, arguments) = context.trapped_call();
        let thread = pool::number_of(context);
        let asked = Asked::decode(number, arguments);
        // The traps before the first call measure what a trap costs, so they have done that much of the work too.
        if !self.has_begun {
            context.return_from_call(0);
            return Ok(());
        }
        let fact = asked.as_ref().and_then(|asked| self.answers.give(asked, thread, self.memory));
        let result = if let Some(result) = fact {
            result
        } else if let Some(asked) = asked.filter(|_| CLOCKS.contains(&(number as i64))) {
            let live = self.outside.live_reading(&asked);
            // The live vDSO makes a system call for some clocks, and its caller then takes the recorded reading itself.
            let is_recorded = thread == 0 && self.dump.snapshot.holds(context.instruction());
            let recorded = if is_recorded { self.outside.recorded_reading(number, arguments) } else { None };
            recorded.unwrap_or(live)
        } else if self.recorded.is_none()
            && let Some(result) = heaps::serve(self.memory, number, arguments)
        {
            result
        } else if self.memory_calls != MemoryCalls::AsRecorded
            && let Some(result) = self.any_memory.serve(number, arguments)
        {
            result
        } else if exchanges::is_known(number, arguments) {
            let started = clock();
            let exchange = self.outside.exchange(number, arguments)?;
            self.add_delay(thread, (clock() - started) as i64 - exchange.cycles as i64);
            exchange.result
        } else if self.dump.team.is_some() && PLACING.contains(&(number as i64)) {
            // The runtime tries to move its threads to cores of the capturing machine, and the loader places them
            // itself.
            context.return_from_call(0);
            return Ok(());
        } else if let Some(recorded) = &mut self.recorded {
            recorded.repeat_next(thread, number, arguments, self.memory)?
        } else {
            return Err(calls::unexpected(number, arguments));
        };
        self.add_delay(thread, self.cost as i64);
        context.return_from_call(result);
        Ok(())
    }
}
