//! The sandbox around replayed code. No system call of its reaches the kernel: each must be the next one that the
//! captured call made, and gets the same answer, so `malloc` hands out the same addresses. Only threads with heaps of their
//! own get new memory, as they ask for it. A question for a fact gets the captured answer, and only clocks are read live.

use crate::answers::Answers;
use crate::arch;
use crate::team::{heaps, owners, pool};
use crate::worker::end_with;
use anyhow::{Context as _, Result};
use cere_dumps_format::dump::{Dump, Mapping, Snapshot};
use cere_process::arch::{Context, Features, clock};
use cere_process::calls::{Call, HeapChange, KernelState, PLACING, Recorded, WAITS};
use cere_process::questions::{Asked, CLOCKS, FACTS};
use cere_process::sandbox::{self, OwnCalls};
use cere_process::signal::{self, Info};
use cere_process::threads::MAX_THREADS;
use cere_process::{Access, Addr, ForeignMemory, Lock, PAGE, Span, sys};
use cere_replay_protocol::{Fault, MARKERS};
use std::time::Duration;

/// All that the loader itself needs from here on, beside questions. None opens a file or a socket.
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

/// And to start and park a team's threads.
const TEAM_CALLS: [i64; 3] = [libc::SYS_clone, libc::SYS_rt_sigprocmask, libc::SYS_rt_tgsigqueueinfo];
/// How often the watchdog looks at a team, which may hang at once with another number of threads.
const TEAM_WATCH: Duration = Duration::from_secs(1);

struct Traps {
    snapshot: &'static Snapshot,
    memory: ForeignMemory,
    kernel: KernelState,
    has_team: bool,
    captured_workers: usize,
    /// Each thread's calls, and how many it has made.
    queues: Vec<(Vec<Recorded>, usize)>,
    answers: Answers,
    /// How many questions each thread has asked.
    questions: Vec<u64>,
    /// Whether the calls go to [`heaps::serve`] in their place.
    has_own_heaps: bool,
    /// The cycles that trapping adds to a system call: the application paid for its calls, and not for a signal around each.
    cost: u64,
    /// False while that is measured.
    has_begun: bool,
    /// How often the watchdog has seen the present call, and how often it may. `None` between calls.
    sightings: Option<u64>,
    patience: u64,
    advice: &'static str,
}

static TRAPS: Lock<Option<Traps>> = Lock::new(None);

fn with_traps<T>(action: impl FnOnce(&mut Traps) -> T) -> Option<T> {
    TRAPS.with(|traps| traps.as_mut().map(action))
}

/// Shuts this process in.
pub fn install(dump: &'static Dump, memory: ForeignMemory, timeout: Duration, is_marked: bool) -> Result<()> {
    let (Dump { snapshot, team, .. }, mut queues) = (dump, Vec::<(Vec<_>, _)>::new());
    for (position, &call) in snapshot.calls.iter().enumerate() {
        let thread = team.as_ref().and_then(|team| team.callers.get(position)).map_or(0, |&thread| thread as usize);
        queues.resize(queues.len().max(thread + 1), Default::default());
        queues[thread].0.push(call);
    }
    let (has_team, captured_workers) = (team.is_some(), team.as_ref().map_or(0, |team| team.workers.len()));
    let (patience, timeout) = if has_team { (timeout.as_secs(), TEAM_WATCH) } else { (1, timeout) };
    let (kernel, advice) = (snapshot.kernel, "raise TIMEOUT_SECONDS");
    let (has_own_heaps, cost, has_begun, sightings) = Default::default();
    let traps = Traps {
        snapshot,
        memory,
        kernel,
        has_team,
        captured_workers,
        queues,
        answers: Answers::new(&dump.answers),
        questions: vec![0; if has_team { MAX_THREADS } else { 1 }],
        has_own_heaps,
        cost,
        has_begun,
        sightings,
        patience,
        advice,
    };
    TRAPS.with(|state| *state = Some(traps));
    let (more, waits): (&[_], &[_]) = if has_team { (&TEAM_CALLS, &WAITS) } else { (&[], &[]) };
    let own_calls = [&OWN_CALLS[..], &FACTS, more].concat();
    let for_anyone = [&CLOCKS, waits].concat();
    signal::set_blocked(0);
    let watched = crate::watch::captured_code(snapshot);
    let own = watched.as_deref().map_or(OwnCalls::Only(&own_calls), OwnCalls::Outside);
    // SAFETY: the handler takes only locks that the region's calls cannot hold, and changes a context only for `SIGSYS`.
    let shut_in = || unsafe {
        signal::handle(libc::SIGALRM, on_signal, libc::SA_ONSTACK | libc::SA_RESTART)?;
        signal::start_timer(libc::CLOCK_MONOTONIC, libc::SIGALRM, timeout)?;
        sandbox::enter(on_signal, if is_marked { OwnCalls::Keyed } else { own }, None, &for_anyone)
    };
    shut_in()
        .map_err(anyhow::Error::msg)
        .context("cannot install the seccomp filter that keeps a replay from files and the network")?;
    if (snapshot.calls.is_empty() && dump.answers.is_empty() && !has_team) || is_marked {
        return Ok(());
    }
    let least_cycles = |action: fn() -> u64| {
        let once = |_| {
            let started = clock();
            std::hint::black_box(action());
            clock() - started
        };
        (0..32).map(once).min().unwrap_or_default()
    };
    let (trapped, direct) = (least_cycles(|| std::process::id().into()), least_cycles(sys::process_id));
    with_traps(|traps| traps.cost = trapped.saturating_sub(direct));
    Ok(())
}

/// From now on the recorded calls are not expected.
pub fn serve_own_heaps() {
    with_traps(|traps| (traps.has_own_heaps, traps.queues) = (true, vec![Default::default(); MAX_THREADS]));
}

/// Before each call of the region.
pub fn rewind() {
    with_traps(|traps| {
        (traps.kernel, traps.has_begun, traps.sightings) = (traps.snapshot.kernel, true, Some(0));
        traps.queues.iter_mut().for_each(|queue| queue.1 = 0);
        traps.answers.rewind();
        traps.questions.fill(0);
    });
}

/// For a team that is not the application's: one thread may wait for another that is not there.
pub fn expect_hangs(seconds: u64) {
    let advice = "it needs the application's number of threads";
    with_traps(|traps| (traps.patience, traps.advice) = (traps.patience.min(seconds), advice));
}

/// After each call of the region: the cycles that trapping has added to it, if it made all of the recorded calls.
pub fn end_call() -> Result<u64, Fault> {
    let end = |traps: &mut Traps| {
        traps.sightings = None;
        let calls = traps.queues.iter().map(|queue| queue.1 as u64).chain(std::iter::repeat(0));
        let most = calls.zip(&traps.questions).map(|(calls, questions)| calls + questions).max().unwrap_or(0);
        traps.queues.iter().all(|(calls, made)| calls.len() <= *made).then_some(most * traps.cost)
    };
    with_traps(end).flatten().ok_or_else(|| Fault::Strayed("made fewer system calls than the application".into()))
}

extern "C" fn on_signal(signal: i32, info: &Info, context: &mut Context) {
    // What a marked replay counts is the region's.
    if signal == libc::SIGSYS {
        arch::mark::<{ MARKERS[1] }>();
    }
    let fault = match signal {
        libc::SIGALRM => TRAPS.try_with(|traps| traps.as_mut()?.look()),
        libc::SIGSYS => with_traps(|traps| traps.answer(context).err()),
        libc::SIGSEGV if owners::explains(info.address(), context) => None,
        _ => with_traps(|traps| Some(traps.explain_crash(signal, info.address(), pool::number_of(context)))),
    };
    match fault.flatten() {
        Some(fault) => end_with(fault),
        None if signal == libc::SIGSYS => arch::mark::<{ MARKERS[0] }>(),
        None => {}
    }
}

impl Traps {
    fn look(&mut self) -> Option<Fault> {
        let seen = self.sightings.as_mut()?;
        *seen += 1;
        (*seen > self.patience).then(|| Fault::Failed(format!("a call did not end: {}", self.advice)))
    }

    fn answer(&mut self, context: &mut Context) -> Result<(), Fault> {
        let ((number, arguments), thread) = (context.trapped_call(), pool::number_of(context));
        let asked = Asked::decode(number, arguments).filter(|_| self.has_begun);
        if let Some(result) = asked.and_then(|asked| self.answers.give(&asked, thread, self.memory)) {
            self.questions[thread] += 1;
            context.return_from_call(result);
            return Ok(());
        }
        if !self.has_begun || (self.has_team && PLACING.contains(&(number as i64))) {
            context.return_from_call(0);
            return Ok(());
        }
        let next = self.queues.get(thread).and_then(|(calls, made)| calls.get(*made));
        let call = Call::decode(number, arguments);
        let expected = next.copied().filter(|recorded| Some(recorded.call) == call);
        let unexpected = || {
            let how = format!("made the system call `{}`, which the application did not", sys::name(number));
            match call {
                // `abort` starts so.
                Some(Call::SignalMask { .. }) => Fault::Crashed(how),
                None if [libc::SYS_gettid, libc::SYS_getpid].contains(&(number as i64)) => Fault::Crashed(how),
                Some(_) => Fault::Strayed(how),
                None => Fault::Wrong(how),
            }
        };
        let result = if self.has_own_heaps {
            heaps::serve(self.memory, number, arguments).ok_or_else(unexpected)?
        } else {
            let recorded = expected.ok_or_else(unexpected)?;
            if recorded.result >= 0 {
                self.repeat(recorded).map_err(|errno| {
                    Fault::Failed(format!("cannot repeat the region's `{}`: {errno}", sys::name(number)))
                })?;
            }
            recorded.result
        };
        self.queues[thread].1 += 1;
        context.return_from_call(result);
        Ok(())
    }

    /// Every address here was reserved for the application before the first call.
    fn repeat(&mut self, Recorded { call, result }: Recorded) -> sys::Result<()> {
        let (memory, result) = (self.memory, Addr(result as u64));
        match call {
            Call::Break(_) => {
                let change = self.kernel.heap_change(result);
                self.kernel.heap_end = result;
                match change {
                    HeapChange::Grew(span) => memory.replace(span, Access::READ_WRITE),
                    HeapChange::Shrank(span) => memory.unmap(span),
                    HeapChange::Same => Ok(()),
                }
            }
            Call::Map { bytes, access } => memory.replace(Span::at(result, bytes), access),
            Call::Unmap(span) => memory.unmap(span),
            Call::Protect(span, access) => memory.protect(span, access),
            Call::Discard(span) => memory.replace(span, Access::READ_WRITE),
            Call::Remap { from, bytes } => {
                let to = Span::at(result, bytes);
                if to.start == from.start && to.end > from.end {
                    memory.unmap(Span::new(from.end, to.end))?;
                }
                memory.relocate(from, to)
            }
            Call::SignalMask { how, new, old } => {
                self.kernel.mask_signals(memory, how, new, old);
                Ok(())
            }
            Call::Nothing => Ok(()),
        }
    }

    fn explain_crash(&self, signal: i32, address: Addr, thread: usize) -> Fault {
        let place = self.snapshot.describe(address);
        let lacking: Vec<_> = self.snapshot.features.beyond(Features::current()).collect();
        match signal {
            libc::SIGILL if !lacking.is_empty() => Fault::Failed(format!(
                "the region needs an instruction that this processor lacks; the capturing one also had: {}. \
                 Build for an older processor, and use `cere capture --portable`",
                lacking.join(", ")
            )),
            libc::SIGSEGV if address.0 < PAGE && thread > self.captured_workers => Fault::Crashed(
                "followed a null pointer on a thread that the application did not have, perhaps to data that an earlier \
                 region sets up for each thread: capture it with as many threads"
                    .into(),
            ),
            libc::SIGSEGV => {
                let is_data = |mapping: &Mapping| mapping.access.writable() && mapping.span.contains(address);
                let fault = if self.snapshot.mappings.iter().any(is_data) { Fault::Strayed } else { Fault::Crashed };
                fault(format!("touched {place}, which the captured call did not"))
            }
            _ => Fault::Crashed(format!("got signal {signal} at {place}")),
        }
    }
}
