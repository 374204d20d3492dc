//! Talking to a worker that tries variants: objects compiled from the region's IR, run in place of its code.

use crate::Cycles;
use crate::replay::Warmup;
use crate::worker::Fault;
use serde::{Deserialize, Serialize};
use std::time::Duration;

#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    /// The object that every variant is timed against.
    pub baseline: Vec<u8>,
    /// The relative error allowed, and an object that reports its stores.
    pub tolerance: Option<(f64, Vec<u8>)>,
    pub warmup: Warmup,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sampling {
    /// How far past a cache line's start both objects are placed, for one series of pairs each.
    pub offsets: Vec<u64>,
    /// A series has this many pairs, and more until `time` is up.
    pub least_pairs: u64,
    pub time: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Setup(Setup),
    /// Verify this object.
    Verify(Vec<u8>),
    /// Time the object that was verified last.
    Time(Sampling),
    /// Verify this object, which has Byfl's counters, and read them after one call.
    Count(Vec<u8>),
}
crate::record!(Order, b"CEREORDR", "order");

/// The baseline's time and the variant's, taken in turns.
pub type Series = Vec<(Cycles, Cycles)>;

#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    /// With the times that were ordered, if any.
    Passed(Vec<Series>),
    /// The worker can go on.
    Rejected(Fault),
    Unplaceable(String),
    /// A sealed table of costs, and its slots.
    Counted {
        table: Vec<u8>,
        slots: Vec<u64>,
    },
}
