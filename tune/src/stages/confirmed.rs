//! The record by which `tune` hands its result to `ship`.

use super::profile::ProfileFiles;
use super::tuning::Tuning;
use cere_dumps_format::record;
use cere_pipeline::store::{RecordName, Slot, Store};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Serialize, Deserialize)]
pub struct Confirmed {
    /// It is empty if nothing has beaten the user's own build.
    pub tuning: Tuning,
    /// The content of the tuning's profile, whose own file goes with the next search.
    pub profile: ProfileFiles,
    /// The sources that the flags must reach. They are named as the tuning's are, and outlast the profile that found them.
    pub hot_sources: Vec<PathBuf>,
    /// The compiler that the tuning is for.
    pub compiler: PathBuf,
    pub speedup: f64,
    pub may_round_differently: bool,
    pub tolerance: Option<f64>,
    pub check_command: Option<String>,
}
record!(Confirmed, b"CERECONF", "confirmed tuning");

impl Confirmed {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Confirmed)
    }
}
