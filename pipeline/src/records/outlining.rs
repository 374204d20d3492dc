//! What is known of whether outlining a region changes the program's results.

use super::refusal::Refusals;
use crate::store::{Basis, RecordName, Slot, Store};
use anyhow::Result;
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Default, Serialize, Deserialize)]
pub struct OutliningFindings {
    basis: Basis,
    /// The regions that were outlined in a run with the plain results.
    pub harmless: BTreeSet<RegionId>,
    /// The regions that must not be outlined.
    pub faults: Refusals,
}
record!(OutliningFindings, b"CEREOUTL", "record of outlining's effects");

impl OutliningFindings {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Outlining)
    }

    /// The findings that were made on `basis`. At first there are none.
    pub fn on(store: &Store, basis: Basis) -> Result<Self> {
        let known = Self::slot(store).load()?.filter(|known| known.basis == basis);
        Ok(known.unwrap_or(Self { basis, ..Self::default() }))
    }
}
