//! Holds one invocation: restores and verifies it, and then times it as often as asked.

use crate::space::Space;
use crate::warm::Warmer;
use crate::{ITSELF, arch, traps};
use anyhow::{Context, Result, bail};
use cere_dumps_format::Cycles;
use cere_dumps_format::codelet::Codelet;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::worker::{self, Fault, Reply, Request, Timing};
use cere_process::arch::clock;
use cere_process::heap;
use cere_process::sys::{self, File};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use std::os::unix::process::CommandExt;
use std::time::{Duration, Instant};

const PLACEMENT_ATTEMPTS: u64 = 12;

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
    let _ = worker::send(&mut Pipes, &Reply(Err(fault)));
    sys::exit(0)
}

pub struct Job {
    pub position: usize,
    pub attempt: u64,
    pub timeout: u32,
}

pub fn run(job: Job) -> ! {
    extern "C" fn body(job: Box<Job>) -> ! {
        serve(&job).unwrap_or_else(|error| end_with(Fault::Failed(format!("{error:#}"))));
        sys::exit(0)
    }
    let _ = nix::sys::prctl::set_pdeathsig(nix::sys::signal::SIGKILL);
    // The application's stack may belong exactly where ours is, so ours will go, and the environment with it.
    // SAFETY: this process has one thread, and holds no reference into the environment.
    unsafe { libc::clearenv() };
    match heap::pages(1 << 20) {
        Ok(stack) => arch::continue_on(stack, body, Box::new(job)),
        Err(errno) => end_with(Fault::Failed(format!("out of memory: {errno}"))),
    }
}

fn serve(job: &Job) -> Result<()> {
    let (clock_started, time_started) = (clock(), Instant::now());
    let codelet = Box::leak(Box::new(Codelet::open(ITSELF.as_ref()).map_err(crate::unreadable)?));
    let dump = &codelet.index.members.get(job.position).context("no such member")?.dump;
    let Some(space) = Space::restore(codelet, dump)? else { return start_elsewhere(job) };
    // In the sandbox, no other clock is sure to work.
    let cycles_per_second = (clock() - clock_started) as f64 / time_started.elapsed().as_secs_f64();
    let warmer = Warmer::new(dump, space.memory());
    let trap_cost = traps::install(&dump.snapshot, space.memory(), Duration::from_secs(10 * u64::from(job.timeout)))?;

    let mut replay = Replay { dump, space, warmer, trap_cost, cycles_per_second };
    replay.call()?;
    replay.verify("");
    replay.space.prepare_for_timing();
    let mut times = Vec::new();
    while worker::send(&mut Pipes, &Reply(Ok(std::mem::take(&mut times)))).is_ok() {
        match worker::receive(&mut Pipes) {
            Some(Request::Time(timing)) => times = replay.time(timing)?,
            Some(Request::Verify) => replay.verify(", on a later repetition"),
            None => break,
        }
    }
    Ok(())
}

/// Becomes a new process, whose libraries lie at other addresses.
fn start_elsewhere(&Job { position, attempt, timeout }: &Job) -> Result<()> {
    if attempt == PLACEMENT_ATTEMPTS {
        bail!("the addresses that the program used are taken in every new process here");
    }
    // The kernel puts libraries below the stack's limit. That moves them where randomisation is off, too.
    let (_, most) = getrlimit(Resource::RLIMIT_STACK)?;
    setrlimit(Resource::RLIMIT_STACK, most.min((attempt + 1) << 40), most)?;
    let arguments =
        [format!("--worker={position}"), format!("--attempt={}", attempt + 1), format!("--timeout={timeout}")];
    Err(std::process::Command::new(ITSELF).args(arguments).exec().into())
}

struct Replay {
    dump: &'static Dump,
    space: Space,
    warmer: Warmer,
    trap_cost: u64,
    cycles_per_second: f64,
}

impl Replay {
    /// Only straight after a restore or a reset.
    fn call(&self) -> Result<Cycles> {
        traps::rewind();
        // SAFETY: the memory is as at entry, and the handlers in `traps` use no thread-local storage.
        let cycles = unsafe { arch::call_region(&self.dump.snapshot.entry) }.map_err(anyhow::Error::msg)?;
        if !traps::all_were_made() {
            end_with(Fault::Wrong("made fewer system calls than the application".into()));
        }
        Ok(Cycles(cycles.0.saturating_sub(self.trap_cost).max(1)))
    }

    fn verify(&self, when: &str) {
        if let Some(how) = self.space.wrong_result() {
            end_with(Fault::Wrong(how + when));
        }
    }

    fn time(&mut self, Timing { warmup, core, rehearsals, repetitions, budget }: Timing) -> Result<Vec<Cycles>> {
        // A core outside our set is no error: the pair is only less close.
        let _ = core.map(sys::move_to_core);
        for _ in 0..rehearsals {
            self.space.reset()?;
            self.call()?;
        }
        let budget = budget.map_or(f64::INFINITY, |time| time.as_secs_f64() * self.cycles_per_second);
        let (started, mut times) = (clock(), Vec::with_capacity(repetitions as usize));
        while times.is_empty() || (times.len() < repetitions as usize && ((clock() - started) as f64) < budget) {
            self.space.reset()?;
            self.warmer.warm(warmup).map_err(anyhow::Error::msg).context("no memory for the warm-up")?;
            times.push(self.call()?);
        }
        Ok(times)
    }
}
