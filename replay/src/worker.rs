//! Holds one invocation: restores and verifies it, and then times it as often as asked.

use crate::space::Space;
use crate::team::heaps::{self, FreeWatch};
use crate::team::{Crew, owners};
use crate::variant::Bench;
use crate::warm::Warmer;
use crate::{ITSELF, arch, blanking, traps};
use anyhow::{Context, Result, bail};
use cere_dumps_format::Cycles;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::{Dump, Entry};
use cere_dumps_format::envelope::{Record, read_framed, write_framed};
use cere_dumps_format::machine::Stopwatch;
use cere_dumps_format::replay::Warmup;
use cere_process::arch::clock;
use cere_process::sys::{self, File};
use cere_process::{Addr, heap};
use cere_replay_protocol::{Fault, Finding, Order, Reply, Request, Threads, Timing, Turn};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::cell::OnceCell;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const PLACEMENT_ATTEMPTS: u64 = 12;
/// With another number of threads, a call hangs when it takes this long, and this many times the first.
const HANG_SECONDS: u64 = 4;
const HANG_FACTOR: f64 = 100.0;

/// A marked worker makes one call for `cere flops`, and talks to nobody.
static IS_MARKED: AtomicBool = AtomicBool::new(false);

/// Standard input and output, through the only system calls that the sandbox allows.
struct Pipes;

impl std::io::Read for Pipes {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        File::STDIN.read(into).map_err(|_| std::io::ErrorKind::BrokenPipe.into())
    }
}

impl std::io::Write for Pipes {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        File::STDOUT.write(bytes).map(|()| bytes.len()).map_err(|_| std::io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Safe in a signal handler too.
pub fn end_with(fault: Fault) -> ! {
    crate::watch::complain(&fault);
    if IS_MARKED.load(Relaxed) {
        let _ = File::STDERR.write(format!("error: {fault}\n").as_bytes());
        sys::exit(1);
    }
    let _ = write_framed(&mut Pipes, &Reply::Fault(fault));
    sys::exit(0)
}

pub struct Job {
    pub position: usize,
    pub attempt: u64,
    pub timeout: u32,
    pub dumps: PathBuf,
    pub is_marked: bool,
    /// `OMP_PROC_BIND` and `OMP_PLACES`.
    pub binding: [Option<String>; 2],
}

pub fn run(job: Job) -> ! {
    extern "C" fn body(job: Box<Job>) -> ! {
        serve(&job).unwrap_or_else(|error| end_with(Fault::Failed(format!("{error:#}"))));
        sys::exit(0)
    }
    crate::huge_pages::read_setting();
    IS_MARKED.store(job.is_marked, Relaxed);
    let _ = nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL);
    // The application's stack may belong exactly where ours is, so ours will go, and the environment with it.
    if !crate::watch::begin() {
        // SAFETY: this process has one thread, and holds no reference into the environment.
        unsafe { libc::clearenv() };
    }
    match heap::pages(1 << 20) {
        Ok(stack) => arch::continue_on(stack, body, Box::new(job)),
        Err(errno) => end_with(Fault::Failed(format!("out of memory: {errno}"))),
    }
}

fn serve(job: &Job) -> Result<()> {
    let stopwatch = Stopwatch::start();
    let codelet = Box::leak(Box::new(Codelet::open(&job.dumps).map_err(crate::unreadable)?));
    let dump = &codelet.index.members.get(job.position).context("no such member")?.dump;
    let Some(mut space) = Space::restore(codelet, dump)? else { return start_elsewhere(job) };
    crate::watch::on_restored(&dump.snapshot, space.memory())?;
    let mut crew = Crew::new(codelet, dump, &mut space, &job.binding)?;
    // In the sandbox, no other clock is sure to work.
    let cycles_per_second = stopwatch.ticks_per_second() as f64;
    let warmer = Warmer::new(dump, space.memory());
    traps::install(dump, space.memory(), Duration::from_secs(10 * u64::from(job.timeout)), job.is_marked)?;
    match &mut crew {
        // The marks count one thread's work.
        Some(crew) if job.is_marked => {
            traps::expect_hangs(HANG_SECONDS + u64::from(job.timeout));
            crew.ask_for(1)?;
        }
        Some(crew) => crew.resume()?,
        None => {}
    }

    let (first_call, discounts_waiting, blemish) = Default::default();
    let mut replay = Replay { dump, space, crew, warmer, cycles_per_second, first_call, discounts_waiting, blemish };
    let thunk = dump.snapshot.entry.thunk;
    replay.first_call = replay.call(if job.is_marked { arch::between_marks(thunk) } else { thunk })?;
    replay.verify("");
    if job.is_marked {
        return Ok(());
    }
    match &dump.team {
        Some(team) => replay.use_threads(team.threads, None)?,
        None => replay.space.prepare_for_timing()?,
    }
    crate::watch::take_over(&mut replay, codelet)?;
    let (mut reply, mut has_neighbours) = (None, false);
    let mut time = |replay: &mut Replay, timing| {
        if !std::mem::replace(&mut has_neighbours, true) {
            replay.space.add_neighbours();
        }
        replay.time(timing)
    };
    loop {
        match replay.answer(reply.take().unwrap_or(Reply::Times(Vec::new()))) {
            Some(Request::Threads(Threads { threads, tolerance })) => {
                replay.use_threads(threads, tolerance)?;
                let finding = replay.blemish.get().cloned().map_or(Finding::Passed(Vec::new()), Finding::Rejected);
                reply = Some(Reply::Finding(finding));
            }
            Some(Request::OwnHeaps) => replay.use_own_heaps()?,
            Some(Request::Time(timing)) => reply = Some(Reply::Times(time(&mut replay, timing)?)),
            Some(Request::Turn(timing)) => {
                replay.wake(timing.core)?;
                let (before, times) = (replay.crowding()?, time(&mut replay, timing)?);
                reply = Some(Reply::Turn(Turn { times, crowding: [before, replay.crowding()?].concat() }));
            }
            Some(Request::Verify) => {
                replay.verify(", on a later repetition");
                if let Some(blemish) = replay.blemish.take() {
                    end_with(blemish);
                }
            }
            Some(Request::TryWithout(places)) => {
                replay.wake(None)?;
                reply = Some(Reply::Blanked(blanking::try_without(&replay, &places)?));
            }
            Some(Request::TryVariants) => return try_variants(&mut replay, codelet),
            None => return Ok(()),
        }
    }
}

fn try_variants(replay: &mut Replay, codelet: &Codelet) -> Result<()> {
    replay.discounts_waiting = replay.crew.is_none();
    let Some(Order::Setup(setup)) = replay.answer(Reply::Times(Vec::new())) else { return Ok(()) };
    replay.wake(None)?;
    let (mut bench, mut finding) = (Bench::new(replay, codelet, setup)?, Finding::Passed(Vec::new()));
    loop {
        let order = bench.replay.answer(Reply::Finding(finding));
        bench.replay.wake(None)?;
        finding = match order {
            Some(Order::Verify(object)) => bench.admit(object)?,
            Some(Order::Time(sampling)) => bench.time(&sampling)?,
            Some(Order::Count { object, runtime }) => bench.count(object, &runtime)?,
            Some(Order::Setup(_)) | None => return Ok(()),
        };
    }
}

/// Becomes a new process, whose libraries lie at other addresses.
fn start_elsewhere(Job { position, attempt, timeout, dumps, is_marked, binding }: &Job) -> Result<()> {
    if *attempt == PLACEMENT_ATTEMPTS {
        bail!("the addresses that the program used are taken in every new process here");
    }
    // The kernel puts libraries below the stack's limit. That moves them where randomisation is off, too.
    let (_, most) = getrlimit(Resource::RLIMIT_STACK)?;
    setrlimit(Resource::RLIMIT_STACK, most.min((attempt + 1) << 40), most)?;
    let arguments =
        [format!("--worker={position}"), format!("--attempt={}", attempt + 1), format!("--timeout={timeout}")];
    Err(std::process::Command::new(ITSELF)
        .args(arguments)
        .arg("--dumps")
        .arg(dumps)
        .args(is_marked.then_some("--marked"))
        .args(crate::binding_options(binding))
        .exec()
        .into())
}

pub struct Replay {
    pub dump: &'static Dump,
    pub space: Space,
    pub crew: Option<Crew>,
    pub first_call: Cycles,
    /// Whether time in which another process had the core is left out. The application cannot do so in its pairs.
    discounts_waiting: bool,
    blemish: OnceCell<Fault>,
    warmer: Warmer,
    cycles_per_second: f64,
}

impl Replay {
    /// Sends `reply`, and waits for what comes next. `None` when the other side has gone.
    fn answer<T: Record>(&self, reply: Reply) -> Option<T> {
        self.crew.iter().for_each(Crew::rest);
        write_framed(&mut Pipes, &reply).ok().and_then(|()| read_framed(&mut Pipes))
    }

    fn wake(&self, core: Option<u32>) -> Result<()> {
        match &self.crew {
            Some(crew) => crew.wake(core),
            // A core outside our set is no error: the pair is only less close.
            None => Ok(_ = core.map(sys::move_to_core)),
        }
    }

    fn crowding(&self) -> Result<Vec<f64>> {
        self.crew.as_ref().map_or(Ok(Vec::new()), Crew::crowding)
    }

    fn expect_hangs_with(&self, threads: u32) {
        let seconds = HANG_SECONDS + (HANG_FACTOR * self.first_call.float() / self.cycles_per_second) as u64;
        if self.dump.team.as_ref().is_some_and(|team| team.threads != threads) {
            traps::expect_hangs(seconds + u64::from(threads) * seconds / 8);
        }
    }

    /// For a parallel region: forms the team, and verifies a call that also shows which thread uses which pages.
    fn use_threads(&mut self, threads: u32, tolerance: Option<f64>) -> Result<()> {
        self.reset_whole()?;
        self.expect_hangs_with(threads);
        let Some(crew) = &mut self.crew else { return Ok(()) };
        crew.leeway = tolerance.unwrap_or(0.0);
        traps::rewind();
        crew.seat(threads, &self.space)?;
        // A debugger would stop at each of the faults.
        let learns = threads > 1 && !crate::watch::is_debugged();
        let pages = if learns { crew.shared_pages(&self.space) } else { Default::default() };
        let watch = crew.borrows_heaps().then(|| FreeWatch::start(self.dump, self.space.memory()));
        let (called, found) = owners::learn(self.space.memory(), &pages, || self.call(self.dump.snapshot.entry.thunk));
        drop(watch);
        called?;
        self.verify("");
        self.crew.iter_mut().for_each(|crew| crew.share_out(&found));
        self.space.prepare_for_timing()
    }

    /// With the application's number of threads, whose call then shows which of the result's words were the allocator's.
    fn use_own_heaps(&mut self) -> Result<()> {
        self.reset_whole()?;
        let crew = self.crew.as_mut().context("the region has no threads")?;
        traps::serve_own_heaps();
        traps::rewind();
        crew.use_own_heaps(&mut self.space)?;
        self.call(self.dump.snapshot.entry.thunk)?;
        self.crew.iter_mut().for_each(|crew| crew.expect_only_what_changed(&self.space));
        self.verify("");
        // A dynamic schedule may make them grow once or twice more.
        for _ in 0..4 {
            let before = heaps::extent();
            self.reset_whole()?;
            self.call(self.dump.snapshot.entry.thunk)?;
            if heaps::extent() <= before {
                return Ok(());
            }
        }
        end_with(Fault::Wrong("takes more memory in every call".into()))
    }

    /// Runs `calls` with one thread.
    pub fn alone<T>(&mut self, calls: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let Some(threads @ 2..) = self.crew.as_ref().map(|crew| crew.threads) else { return calls(self) };
        self.crew.iter_mut().try_for_each(|crew| crew.ask_for(1))?;
        let result = calls(self);
        self.crew.iter_mut().try_for_each(|crew| crew.ask_for(threads)).and(result)
    }

    pub fn reset_whole(&self) -> Result<()> {
        self.crew.iter().for_each(Crew::reset);
        self.space.reset_whole()
    }

    fn reset(&self) -> Result<()> {
        self.crew.iter().for_each(Crew::reset);
        self.space.reset()
    }

    /// Only straight after a restore or a reset.
    pub fn call(&self, thunk: Addr) -> Result<Cycles> {
        self.enter(&Entry { thunk, ..self.dump.snapshot.entry })
    }

    fn enter(&self, entry: &Entry) -> Result<Cycles> {
        traps::rewind();
        self.crew.iter().for_each(Crew::hand_out_heaps);
        let before = self.discounts_waiting.then(|| (sys::preemptions(), sys::processor_time()));
        // SAFETY: the memory is as at entry, and the handlers in `traps` use no thread-local storage.
        let cycles = unsafe { arch::call_region(entry) }.map_err(anyhow::Error::msg)?;
        let was_preempted = |&(count, _): &(u64, Duration)| sys::preemptions() > count;
        let running = before.filter(was_preempted).map(|(_, time)| self.cycles_in(sys::processor_time() - time));
        let trap_cost = traps::end_call().unwrap_or_else(|fault| end_with(fault));
        Ok(Cycles(cycles.0.min(running.unwrap_or(u64::MAX)).saturating_sub(trap_cost).max(1)))
    }

    pub fn prepare(&mut self, warmup: Warmup) -> Result<()> {
        self.reset()?;
        match &self.crew {
            Some(crew) => crew.warm(&self.space, warmup),
            None => self.warmer.warm(warmup).map_err(anyhow::Error::msg).context("no memory for the warm-up"),
        }
    }

    pub fn timed_call(&mut self, thunk: Addr, warmup: Warmup) -> Result<Cycles> {
        self.prepare(warmup)?;
        self.call(thunk)
    }

    pub fn cycles_in(&self, time: Duration) -> u64 {
        (time.as_secs_f64() * self.cycles_per_second) as u64
    }

    fn check(&self) -> Result<(), Fault> {
        let alone = || self.space.wrong_result().map_or(Ok(()), |how| Err(Fault::Wrong(how)));
        let call_again = |threads, mode| {
            self.expect_hangs_with(threads);
            let entry = self.dump.snapshot.entry;
            self.reset_whole()?;
            self.enter(&Entry { float_control: entry.float_control.rounding(mode), ..entry }).map(drop)
        };
        self.crew.as_ref().map_or_else(alone, |crew| crew.check(&self.space, &call_again))
    }

    pub fn wrong_result(&self) -> Option<String> {
        let (Fault::Wrong(how) | Fault::Blemished(how)) = self.check().err()? else {
            unreachable!("`check` has no other")
        };
        Some(how)
    }

    /// A blemish is kept for the end, so that the call is timed all the same.
    pub fn verify(&self, when: &str) {
        match self.check() {
            Ok(()) => {}
            Err(Fault::Wrong(how)) => end_with(Fault::Wrong(how + when)),
            Err(blemish) => _ = self.blemish.set(blemish),
        }
    }

    fn time(&mut self, Timing { warmup, core, rehearsals, repetitions, budget }: Timing) -> Result<Vec<Cycles>> {
        self.wake(core)?;
        let (thunk, budget) = (self.dump.snapshot.entry.thunk, budget.map_or(u64::MAX, |time| self.cycles_in(time)));
        for _ in 0..rehearsals {
            self.reset()?;
            self.call(thunk)?;
        }
        let (started, mut times) = (clock(), Vec::with_capacity(repetitions as usize));
        while times.is_empty() || (times.len() < repetitions as usize && clock() - started < budget) {
            times.push(self.timed_call(thunk, warmup)?);
        }
        Ok(times)
    }
}
