//! What one run has shown of a region's invocations. Their times are in a file beside this record.

use crate::store::{Origin, RecordName, RegionRecord, Slot, Store};
use anyhow::{Result, bail};
use cere_cluster::invocations::Cluster;
use cere_cluster::select::Nest;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::ProcessKey;
use cere_dumps_format::{Cycles, Invocation, RegionId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub type Traces = BTreeMap<RegionId, Trace>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Trace {
    pub origin: Origin,
    /// The cycles of the whole run. They also tell which traces come from one run.
    pub app_cycles: Cycles,
    /// Why the region cannot be traced. The other fields then say nothing.
    pub refusal: Option<String>,
    /// The cycles of all invocations together.
    pub total: Cycles,
    /// How many invocations each thread had. They are numbered through the threads in this order.
    pub processes: Vec<(ProcessKey, u64)>,
    pub clusters: Vec<Cluster>,
    /// The run's time in this region, by which traced regions were active.
    pub nests: Vec<Nest>,
    /// The region's part of `app_cycles`. Inside a parallel region, that is the average over the team.
    pub elapsed: Cycles,
    /// As `total`, for all MPI ranks together, less the threads' share of waiting for a core.
    pub on_all_ranks: Cycles,
}

impl Record for Trace {
    const MAGIC: [u8; 8] = *b"CERETRAC";
    const NOUN: &'static str = "trace record";
    const VERSION: u32 = 2;
}

impl Trace {
    pub fn slot(store: &Store, region: RegionId) -> Slot<Self> {
        store.slot(RecordName::OfRegion(RegionRecord::Trace, region))
    }

    pub fn invocations(&self) -> u64 {
        self.processes.iter().map(|&(_, count)| count).sum()
    }

    /// The invocations of each thread that has any.
    pub fn counts(&self) -> Vec<u64> {
        self.processes.iter().map(|&(_, count)| count).filter(|&count| count > 0).collect()
    }

    /// The percentage of the run that the region takes.
    pub fn coverage(&self) -> f64 {
        100.0 * self.elapsed.float() / self.app_cycles.float().max(1.0)
    }

    /// The thread that an invocation ran in, and its number there.
    pub fn locate(&self, invocation: Invocation) -> Result<(ProcessKey, Invocation)> {
        let mut number = invocation.0;
        for &(thread, count) in &self.processes {
            if number <= count {
                return Ok((thread, Invocation(number)));
            }
            number -= count;
        }
        bail!("there is no invocation {invocation}: name one from 1 to {}", self.invocations())
    }
}
