//! The regions that are worth examining, and the hot ones that cannot be.

use crate::store::{Origin, RecordName, Slot, Store};
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Serialize, Deserialize)]
pub struct Choice {
    pub origin: Origin,
    pub examined: BTreeSet<RegionId>,
    pub refused: Vec<Refused>,
    /// The share of the run that a region had to own.
    pub min_share: f64,
    /// The regions that call MPI now and then, each with the percentage of its invocations that did. In a record of release
    /// 0.1, reading and writing counted too.
    pub sometimes_mpi: BTreeMap<RegionId, f64>,
}
record!(Choice, b"CERECHOI", "choice of regions");

#[derive(Serialize, Deserialize)]
pub struct Refused {
    pub region: RegionId,
    pub reason: String,
    /// Its share of the samples.
    pub share: f64,
    /// It is `None` when no probe could count them.
    pub invocations: Option<u64>,
}

impl Choice {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Choice)
    }
}
