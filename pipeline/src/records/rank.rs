//! The MPI rank whose invocations are clustered, captured and replayed. It stays chosen until another one is.

use crate::store::{RecordName, Slot, Store};
use anyhow::Result;
use cere_dumps_format::record;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct ChosenRank(pub u32);
record!(ChosenRank, b"CERERANK", "choice of rank");

impl ChosenRank {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Rank)
    }

    /// It is 0 until one has been chosen.
    pub fn of(store: &Store) -> Result<u32> {
        Ok(Self::slot(store).load()?.unwrap_or_default().0)
    }
}
