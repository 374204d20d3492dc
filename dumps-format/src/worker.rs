//! Talking to a worker: a process of a codelet that holds one invocation in memory, and times it on request.
//!
//! A codelet's own `main` and `cere`'s paired matching use the same workers. Each message on the worker's standard
//! input and output is a record after its length.

use crate::envelope::Record;
use crate::replay::Warmup;
use crate::trial::{Finding, Order};
use crate::{Cycles, Invocation};
use cere_process::fingerprint::Fingerprint;
use cere_process::{Addr, SpanSet};
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

/// The tags of the marks that a worker started with `--marked` puts before and after its one call, for `cere flops`.
pub const MARKERS: [u32; 2] = [0xCE2E_0001, 0xCE2E_0002];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub warmup: Warmup,
    /// Move to this core first.
    pub core: Option<u32>,
    /// Untimed calls first, when other code has had the core.
    pub rehearsals: u64,
    pub repetitions: u64,
    /// Stop repeating after this long.
    pub budget: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Threads {
    pub threads: u32,
    /// What is allowed beyond the dump's own.
    pub tolerance: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Time(Timing),
    /// Check the result of the last call.
    Verify,
    /// From now on, take [`Order`]s.
    TryVariants,
    /// Verify a parallel region with these threads, and go on with them. The finding rejects a result that is blemished.
    Threads(Threads),
    /// Give each of a parallel region's threads a new heap, and verify it so.
    OwnHeaps,
    /// As `Time`, between two looks at the threads' cores.
    Turn(Timing),
    /// Make the call with these bytes blanked out. The worker ends with a fault if the region needs them.
    TryWithout(SpanSet),
}
crate::record!(Request, b"CEREWREQ", "request");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    /// The replay did not do what the application did. The text completes "the replay of invocation N".
    Wrong(String),
    Failed(String),
    /// As `Wrong`, by using memory that the application did not, as the same program compiled otherwise may.
    Strayed(String),
    /// As `Wrong`, by a crash.
    Crashed(String),
    /// The worker did not answer in time.
    Late,
    /// As `Wrong`, with another number of threads and in a few words only. The times that the worker gave still hold.
    Blemished(String),
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Wrong(how) | Self::Strayed(how) | Self::Crashed(how) | Self::Blemished(how) => {
                write!(f, "the replay {how}")
            }
            Self::Late => f.write_str("the replay did not end in time"),
            Self::Failed(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Fault {}

impl Fault {
    pub fn is_wrong(&self) -> bool {
        !matches!(self, Self::Failed(_) | Self::Late)
    }

    pub fn about(&self, invocation: Invocation) -> String {
        match self {
            Self::Failed(why) => why.clone(),
            _ => self.to_string().replacen("the replay", &format!("the replay of invocation {invocation}"), 1),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub times: Vec<Cycles>,
    /// Each thread's [`crowding`](cere_process::arch::crowding), before and after. None where they must share cores.
    pub crowding: Vec<f64>,
}

/// What a call leaves when some of its memory is blanked out.
#[derive(Debug, Serialize, Deserialize)]
pub struct Blanked {
    pub result: Fingerprint,
    /// The blanked bytes that it does not write.
    pub still_blank: SpanSet,
    /// Where each variable starts that the region finds with `getenv`, when nothing is blanked.
    pub looked_up: Vec<Addr>,
}

/// A worker also replies once unasked, when its first call is verified.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// Those that were asked for, if any.
    Times(Vec<Cycles>),
    Finding(Finding),
    /// The worker's last word.
    Fault(Fault),
    Turn(Turn),
    Blanked(Blanked),
}
crate::record!(Reply, b"CEREWREP", "reply");

pub fn send(pipe: &mut impl Write, message: &impl Record) -> std::io::Result<()> {
    let sealed = message.seal();
    pipe.write_all(&[&(sealed.len() as u32).to_ne_bytes()[..], &sealed].concat())
}

/// `None` when the other side has gone.
pub fn receive<T: Record>(pipe: &mut impl Read) -> Option<T> {
    let mut length = [0; 4];
    pipe.read_exact(&mut length).ok()?;
    let mut sealed = vec![0; u32::from_ne_bytes(length) as usize];
    pipe.read_exact(&mut sealed).ok()?;
    T::unseal(&sealed).ok()
}

/// Ends the process when dropped.
pub struct Worker {
    process: Child,
    line: UnixStream,
}

impl Worker {
    /// Returns once the member at `position` is restored and verified. `timeout` overrides `TIMEOUT_SECONDS`.
    pub fn start(codelet: &Path, position: usize, timeout: Option<u32>) -> Result<Self, Fault> {
        let options = Vec::from_iter(timeout.map(|seconds| format!("--timeout={seconds}")));
        Self::start_with(codelet, position, &options, None)
    }

    /// `team` takes the place of the application's threads. It gets heaps of its own only if the application's will not do.
    pub fn start_with(
        codelet: &Path,
        position: usize,
        options: &[impl AsRef<OsStr>],
        team: Option<Threads>,
    ) -> Result<Self, Fault> {
        let start = || Self::spawn(codelet, position, options);
        let Some(team) = team else { return start() };
        let plain = start()?.with_threads(team);
        if matches!(plain, Ok((_, Finding::Passed(_))) | Err(Fault::Failed(_))) {
            return plain.map(|(worker, _)| worker);
        }
        let mut second = start()?;
        let own = match second.times(&Request::OwnHeaps) {
            Ok(_) => second.with_threads(team),
            Err(Fault::Wrong(how) | Fault::Strayed(how) | Fault::Crashed(how)) => Err(Fault::Strayed(format!(
                "keeps memory that it allocates, or frees older memory, so capture it with as many threads \
                 (on new heaps it {how})"
            ))),
            Err(other) => Err(plain.as_ref().err().cloned().unwrap_or(other)),
        };
        let best = if matches!(own, Ok((_, Finding::Passed(_)))) { own } else { plain.or(own) };
        best.map(|(worker, _)| worker)
    }

    fn with_threads(mut self, team: Threads) -> Result<(Self, Finding), Fault> {
        self.finding(&Request::Threads(team), None).map(|finding| (self, finding))
    }

    /// A worker that takes orders. It runs `loader`, whichever one the codelet was exported with.
    pub fn start_for_variants(
        loader: &Path,
        codelet: &Path,
        position: usize,
        team: Option<Threads>,
    ) -> Result<Self, Fault> {
        let mut worker = Self::start_with(loader, position, &[Path::new("--dumps"), codelet], team)?;
        worker.times(&Request::TryVariants).map(|_| worker)
    }

    fn spawn(codelet: &Path, position: usize, options: &[impl AsRef<OsStr>]) -> Result<Self, Fault> {
        let spawn = || {
            let ((line, theirs), mut command) = (UnixStream::pair()?, Command::new(codelet));
            command.args(options).stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs));
            Ok::<_, std::io::Error>(Self { process: command.arg(format!("--worker={position}")).spawn()?, line })
        };
        let mut worker = spawn().map_err(|error| Fault::Failed(format!("cannot start the codelet: {error}")))?;
        worker.reply(None).map(|_| worker)
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn time(&mut self, timing: Timing) -> Result<Vec<Cycles>, Fault> {
        self.times(&Request::Time(timing))
    }

    pub fn turn(&mut self, timing: Timing) -> Result<Turn, Fault> {
        match self.ask(&Request::Turn(timing), None)? {
            Reply::Turn(turn) => Ok(turn),
            other => Err(out_of_turn(&other)),
        }
    }

    /// Fails if the region needs the bytes at `places`.
    pub fn try_without(mut self, places: &SpanSet, patience: Option<Duration>) -> Result<Blanked, Fault> {
        match self.ask(&Request::TryWithout(places.clone()), patience)? {
            Reply::Blanked(blanked) => Ok(blanked),
            other => Err(out_of_turn(&other)),
        }
    }

    /// Verifies the last timed call.
    pub fn finish(mut self) -> Result<(), Fault> {
        self.times(&Request::Verify).map(drop)
    }

    /// After a fault, the worker is of no more use.
    pub fn order(&mut self, order: &Order, patience: Duration) -> Result<Finding, Fault> {
        self.finding(order, Some(patience))
    }

    fn finding(&mut self, request: &impl Record, patience: Option<Duration>) -> Result<Finding, Fault> {
        match self.ask(request, patience)? {
            Reply::Finding(finding) => Ok(finding),
            other => Err(out_of_turn(&other)),
        }
    }

    fn times(&mut self, request: &Request) -> Result<Vec<Cycles>, Fault> {
        match self.ask(request, None)? {
            Reply::Times(times) => Ok(times),
            other => Err(out_of_turn(&other)),
        }
    }

    fn ask(&mut self, request: &impl Record, patience: Option<Duration>) -> Result<Reply, Fault> {
        // If the worker has gone, the reply says how.
        let _ = send(&mut self.line, request);
        self.reply(patience)
    }

    fn reply(&mut self, patience: Option<Duration>) -> Result<Reply, Fault> {
        let asked = Instant::now();
        self.line.set_read_timeout(patience).map_err(|error| Fault::Failed(error.to_string()))?;
        match receive(&mut self.line) {
            Some(Reply::Fault(fault)) => Err(fault),
            Some(reply) => Ok(reply),
            // The kernel's timer may be a tick early.
            None if patience.is_some_and(|patience| asked.elapsed() > patience.mul_f64(0.9)) => Err(Fault::Late),
            None => {
                let status = self.process.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
                Err(Fault::Failed(format!("the replay ended without a result ({status})")))
            }
        }
    }
}

fn out_of_turn(reply: &Reply) -> Fault {
    Fault::Failed(format!("the replay answered out of turn: {reply:?}"))
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
