//! The messages of a worker that tries variants. A variant is an object that was compiled from the region's IR, and
//! that runs in place of the application's code.

use crate::fault::Fault;
use crate::sampling::Sampling;
use crate::slices::{Check, Comparison, Conditions};
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::{Cycles, record};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// This must be the first order, and comes only once.
    Setup(Setup),
    /// Verify this object.
    Verify(Vec<u8>),
    /// Time the object that was verified last.
    Time(Sampling),
    /// Verify an object that has counters compiled in, and read them after one call.
    Count {
        object: Vec<u8>,
        runtime: CounterRuntime,
    },
    /// The worker of a slice takes only the orders from here on, and needs no setup. This one runs the captured code under
    /// these conditions, to learn what it leaves.
    Prepare(Conditions),
    /// This prepares its conditions if that has not been done, but cannot tell a fault in that from one of the units.
    Check(Check),
    Compare(Comparison),
}
record!(Order, b"CEREORDR", "order");

/// What is the same for all variants of a region.
#[derive(Debug, Serialize, Deserialize)]
pub struct Setup {
    /// The object that every variant is timed against.
    pub baseline: Vec<u8>,
    /// The relative error that is allowed, and an object that reports which of its stores are floating-point numbers.
    pub tolerance: Option<(f64, Vec<u8>)>,
    pub warmup: Warmup,
}

/// Describes the runtime library that an object with counters expects. The loader stands in for that library, and
/// learns all that it knows about it from here.
///
/// The object calls `attach(object_entry, attachment)` before it first counts. The entry says where the object's
/// counters were linked, and the function answers in the attachment how far from there they really lie.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CounterRuntime {
    pub attach_function: String,
    /// The variable that the object passes as its attachment. It starts as zeros.
    pub attachment_variable: String,
    pub attachment_bytes: usize,
    /// The functions that only the object's constructors and destructors call. Those never run in a replay.
    pub uncalled_functions: Vec<String>,
    /// If the object reports its loads and stores, these are the positions of the two functions for that in its table of hooks.
    /// They take the table, an address, a number of bytes and a class.
    pub traffic_hooks: Option<[usize; 2]>,
    pub offsets: CounterOffsets,
}

/// The byte offsets of the 64-bit fields that the loader uses.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CounterOffsets {
    /// In the attachment: the distance from a counter's linked address to its real one.
    pub distance: usize,
    /// In the attachment: the address of the table of hooks.
    pub hooks: usize,
    /// In the object's entry: the address of its first unit's entry.
    pub units: usize,
    /// In the object's entry: the linked address of its first counter.
    pub slots: usize,
    /// In the object's entry: the linked address after its last counter.
    pub slots_end: usize,
    /// In a unit's entry: the address of the table that says what its counters mean.
    pub table: usize,
    /// In a unit's entry: the length of that table.
    pub table_bytes: usize,
}

/// An object sorts its accesses into at most this many classes.
pub const TRAFFIC_CLASSES: usize = 16;

/// What holds some of the memory that a variant accesses.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Holder {
    Variable(String),
    /// The memory lies some way after the target of this pointer, whose array has no known length.
    BehindPointer(String),
    Stack,
    Unknown,
}

/// Each pair has the loads, and then the stores.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub accesses: [u64; 2],
    pub bytes: [u64; 2],
    pub by_class: [u64; TRAFFIC_CLASSES],
}

impl Traffic {
    pub fn add(&mut self, other: &Self) {
        let sums = self.accesses.iter_mut().chain(&mut self.bytes).chain(&mut self.by_class);
        for (sum, count) in sums.zip(other.accesses.iter().chain(&other.bytes).chain(&other.by_class)) {
            *sum += count;
        }
    }
}

/// Pairs of the baseline's time and the variant's, taken in turns.
pub type Series = Vec<(Cycles, Cycles)>;

/// The answer to an [`Order`]. After any of these, the worker can take another.
#[derive(Debug, Serialize, Deserialize)]
pub enum Finding {
    /// The order was carried out. This holds the times that it asked for, if any.
    Passed(Vec<Series>),
    /// The result was wrong.
    Rejected(Fault),
    /// The object cannot be linked into the replay, for this reason.
    Unplaceable(String),
    /// The object's sealed table of costs, the values of its counters, and any accesses that it has reported.
    Counted { table: Vec<u8>, slots: Vec<u64>, traffic: Vec<(Holder, Traffic)> },
    /// The checked units were right. `reached` has the positions of those of their watched places that have run.
    Checked { has_entered_units: bool, reached: Vec<usize> },
}
