//! The profile's samples by line of source and by loop of machine code.

use crate::store::{Origin, RecordName, Slot, Store};
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct HotSpots {
    pub origin: Origin,
    pub spots: Vec<Spot>,
    pub files: Vec<String>,
    pub loops: Vec<MachineLoop>,
}
record!(HotSpots, b"CERESPOT", "samples by line");

impl HotSpots {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::HotSpots)
    }
}

/// A position in [`HotSpots::files`], and a line's number.
pub type Line = (usize, u32);

/// The samples that had one stack.
#[derive(Serialize, Deserialize)]
pub struct Spot {
    /// These and the lines are in order from the outermost call.
    pub regions: Vec<RegionId>,
    pub lines: Vec<Line>,
    /// The position of the innermost loop around the instruction that was running.
    pub machine_loop: Option<usize>,
    pub milliseconds: u64,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct MachineLoop {
    pub address: u64,
    pub code: Vec<u8>,
}
