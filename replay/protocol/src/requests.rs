//! What a worker is asked about the application's own code, and what it replies.

use crate::fault::Fault;
use crate::orders::Finding;
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::{Cycles, record};
use cere_process::fingerprint::Fingerprint;
use cere_process::{Addr, SpanSet};
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Time one call in each of these states. The worker first moves to the core, if one is given.
    TimeInEach(Vec<Warmup>, Option<u32>),
    /// Check the result of the last call.
    Verify,
    /// From now on, take [`Order`](crate::Order)s.
    TryVariants,
    /// Verify a parallel region with these threads, and go on with them. The reply is a finding, which rejects a
    /// near miss.
    Threads(Threads),
    /// Give each thread of a parallel region a new heap, and verify the region on those heaps.
    OwnHeaps,
    /// Time the region, and measure how busy its threads' cores are before and afterwards.
    Turn(Timing),
    /// Make the call with these bytes blanked out. The worker ends with a fault if the region needs them.
    TryWithout(SpanSet),
}
record!(Request, b"CEREWREQ", "request");

/// How to time a region.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub warmup: Warmup,
    pub repetitions: u64,
    /// The worker stops repeating after this long.
    pub budget: Option<Duration>,
}

/// A team that takes the place of the application's threads.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Threads {
    pub threads: u32,
    /// The relative error that the user allows, where that is more than the dump's own tolerance.
    pub tolerance: Option<f64>,
}

/// A worker also replies once without being asked, when it has verified its first call.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// The request was carried out. This holds the times that it asked for, if any.
    Times(Vec<Cycles>),
    Finding(Finding),
    /// The worker ends after it has sent this.
    Fault(Fault),
    Turn(Turn),
    Blanked(Blanked),
}
record!(Reply, b"CEREWREP", "reply");

/// The times that one worker took while the workers that it is compared with were waiting.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Turn {
    pub times: Vec<Cycles>,
    /// Each thread's [`crowding`](cere_process::arch::crowding), before and after the calls. It is empty when the
    /// threads have to share cores.
    pub crowding: Vec<f64>,
}

/// What a call leaves when some of its memory is blanked out.
#[derive(Debug, Serialize, Deserialize)]
pub struct Blanked {
    pub result: Fingerprint,
    /// The blanked bytes that the call does not write.
    pub still_blank: SpanSet,
    /// The start of each variable that the region finds with `getenv` when nothing is blanked.
    pub looked_up: Vec<Addr>,
}
