//! The regions in code that the wrappers have not compiled, which are the functions that samples have fallen in.

use crate::catalogue::Region;
use crate::store::{Origin, RecordName, Slot, Store};
use cere_dumps_format::patch::Patch;
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Serialize, Deserialize)]
pub struct Functions {
    /// The files that hold the functions are among the inputs of its basis. A library may choose others on another processor.
    pub origin: Origin,
    /// The id of the survey whose build was run.
    pub survey: u64,
    pub by_region: BTreeMap<RegionId, SampledFunction>,
}
record!(Functions, b"CEREFUNS", "list of functions");

#[derive(Clone, Serialize, Deserialize)]
pub struct SampledFunction {
    pub region: Region,
    /// The path of the executable or the library, without symbolic links.
    pub file: Vec<u8>,
    /// The addresses that the file gives the function's code.
    pub code: Range<u64>,
    /// Whether it has an unwinding table. Without one, the callers in its samples are only a guess.
    pub shows_its_callers: bool,
    /// This is `None` if the function cannot be given a probe. The region's site then has the reason.
    pub patch: Option<Patch>,
}

impl Functions {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Functions)
    }
}
