//! How a codelet tells a worker that a tool is watching it.

use cere_dumps_format::replay::Warmup;
use cere_replay_protocol::watch::Event;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

/// This environment variable holds a worker's [`Watch`], as JSON.
pub const VARIABLE: &str = "CERE_WATCH";

/// What a watched worker does in place of taking requests.
#[derive(Debug, Serialize, Deserialize)]
pub enum Watch {
    Debugger,
    /// Run a slice under a debugger, with the units in the file at this path.
    Units(OsString),
    /// Make the calls between the markers of the timing library at this path.
    Library(OsString, Calls),
    /// Make the calls once for each event, and print the counts.
    Counters(Vec<Event>, Calls),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Calls {
    pub warmup: Warmup,
    pub repetitions: u64,
}
