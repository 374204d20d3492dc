//! The slices of the run, and all that it takes to run them with units that are compiled again.

use crate::store::{Origin, RecordName, Slot, Store};
use cere_dumps_format::plan::SliceBuild;
use cere_dumps_format::slice::{Command, UnitFacts};
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Serialize, Deserialize)]
pub struct Slices {
    pub origin: Origin,
    /// No other capture of slices has this number.
    pub identity: u64,
    /// The plan of the build that was captured.
    pub plan: SliceBuild,
    /// The units that hold hot regions.
    pub units: Vec<SliceUnit>,
    /// These are in the order of the codelet's members.
    pub members: Vec<SliceMember>,
    /// The share of the run that lies in each region's steps, whether or not a slice stands for it.
    pub shares: BTreeMap<RegionId, f64>,
    /// Why the first slice that is missing could not be captured.
    pub failure: Option<String>,
    /// The symbols of the application's own executables and libraries, by their paths.
    pub symbols: BTreeMap<Vec<u8>, ObjectSymbols>,
}
record!(Slices, b"CERESLCS", "record of slices");

impl Slices {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Slices)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SliceUnit {
    pub facts: UnitFacts,
    pub command: Command,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct SliceMember {
    /// The region that the slice starts with, and whose steps it times.
    pub region: RegionId,
    /// The share of the run that it stands for.
    pub share: f64,
    /// The relative standard error of that share. The slices of one region have it in common.
    pub share_error: f64,
    /// The memory that its dump restores.
    pub bytes: u64,
    /// The path of each executable or library in its process, and the address of that one's first byte.
    pub objects: Vec<(Vec<u8>, u64)>,
}

/// A name that several local symbols of one file have is left out.
pub type ObjectSymbols = BTreeMap<String, Symbol>;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Symbol {
    /// The distance from the file's first byte in memory, or from the thread pointer.
    pub offset: u64,
    pub is_thread_local: bool,
    pub is_local: bool,
}
