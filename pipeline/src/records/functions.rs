//! The regions of a program that we have not built, which are the functions that its samples have fallen in.

use crate::catalogue::{Catalogue, Region};
use crate::project::Project;
use crate::store::{Origin, RecordName, Slot, Store};
use anyhow::Result;
use cere_dumps_format::patch::Patch;
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Serialize, Deserialize)]
pub struct Functions {
    /// The files that hold the functions are among the inputs of its basis. A library may choose others on another processor.
    pub origin: Origin,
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
    /// If it does not, its samples are missing from the shares of the functions around it.
    pub shows_its_callers: bool,
    /// A function that has none has the reason in its site.
    pub patch: Option<Patch>,
}

impl Functions {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Functions)
    }

    /// Returns `None` if the project has a build.
    pub fn of(project: &Project) -> Result<Option<Self>> {
        if project.config.has_build() { Ok(None) } else { Self::slot(&project.store).load() }
    }

    pub fn catalogue(&self) -> Catalogue {
        self.by_region.iter().map(|(&id, function)| (id, function.region.clone())).collect()
    }
}
