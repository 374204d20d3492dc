//! Talking to a worker: a process of a codelet that holds one invocation in memory, and times it on request.
//!
//! A codelet's own `main` and `cere`'s paired matching use the same workers. Each message on the worker's standard
//! input and output is a record after its length.

use crate::envelope::Record;
use crate::replay::Warmup;
use crate::{Cycles, Invocation};
use serde::{Deserialize, Serialize};
use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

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

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Time(Timing),
    /// Check the result of the last call.
    Verify,
}
crate::record!(Request, b"CEREWREQ", "request");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    /// The replay did not do what the application did. The text completes "the replay of invocation N".
    Wrong(String),
    Failed(String),
}

impl Fault {
    pub fn about(&self, invocation: Invocation) -> String {
        match self {
            Self::Wrong(how) => format!("the replay of invocation {invocation} {how}"),
            Self::Failed(why) => why.clone(),
        }
    }
}

/// The times that were asked for, if any. A worker also replies once unasked, when its first call is verified.
#[derive(Debug, Serialize, Deserialize)]
pub struct Reply(pub Result<Vec<Cycles>, Fault>);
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
pub struct Worker(Child);

impl Worker {
    /// Returns once the member at `position` is restored and verified. `timeout` overrides `TIMEOUT_SECONDS`.
    pub fn start(codelet: &Path, position: usize, timeout: Option<u32>) -> Result<Self, Fault> {
        let mut command = Command::new(codelet);
        command.arg(format!("--worker={position}")).args(timeout.map(|seconds| format!("--timeout={seconds}")));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut worker = Self(child.map_err(|error| Fault::Failed(format!("cannot start the codelet: {error}")))?);
        worker.reply().map(|_| worker)
    }

    pub fn time(&mut self, timing: Timing) -> Result<Vec<Cycles>, Fault> {
        self.ask(&Request::Time(timing))
    }

    /// Verifies the last timed call.
    pub fn finish(mut self) -> Result<(), Fault> {
        self.ask(&Request::Verify).map(drop)
    }

    fn ask(&mut self, request: &Request) -> Result<Vec<Cycles>, Fault> {
        // If the worker has gone, the reply says how.
        let _ = self.0.stdin.as_mut().map(|pipe| send(pipe, request));
        self.reply()
    }

    fn reply(&mut self) -> Result<Vec<Cycles>, Fault> {
        self.0.stdout.as_mut().and_then(receive).map(|Reply(answer)| answer).unwrap_or_else(|| {
            let status = self.0.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
            Err(Fault::Failed(format!("the replay ended without a result ({status})")))
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
