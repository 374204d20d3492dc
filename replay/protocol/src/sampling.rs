//! What both kinds of worker are told when they are to time two versions in turns.

use serde::{Deserialize, Serialize};
use std::time::Duration;

/// How many pairs of times to take.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sampling {
    /// For each offset, both objects are placed that far past the start of a cache line, and one series is taken.
    pub offsets: Vec<u64>,
    /// A series has at least this many pairs, and gets more until `time` is up.
    pub least_pairs: u64,
    pub time: Duration,
}
