//! Which of a region's invocations have dumps, and why others have none.

use super::trace::{Trace, Traces};
use crate::store::{Basis, RecordName, RegionRecord, Slot, Store};
use cere_cluster::invocations::{Cluster, Member};
use cere_dumps_format::dump::Failure;
use cere_dumps_format::{Cycles, Invocation, RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// An invocation to capture, and another to take if that fails.
#[derive(Clone, Copy)]
pub struct Request {
    pub region: RegionId,
    pub invocation: Invocation,
    pub spare: Option<Invocation>,
}

impl Request {
    pub fn exactly(region: RegionId, invocation: Invocation) -> Self {
        Self { region, invocation, spare: None }
    }

    fn of_cluster(region: RegionId, cluster: &Cluster) -> Self {
        let spare = cluster.spare.map(|spare| spare.invocation);
        Self { region, invocation: cluster.representative.invocation, spare }
    }

    /// One request for each of the region's clusters.
    pub fn representatives(region: RegionId, trace: &Trace) -> impl Iterator<Item = Self> {
        trace.clusters.iter().map(move |cluster| Self::of_cluster(region, cluster))
    }

    /// The requests for the representatives of every region.
    pub fn all(traces: &Traces) -> Vec<Self> {
        traces.iter().flat_map(|(&region, trace)| Self::representatives(region, trace)).collect()
    }

    /// The invocations that would do, the better one first.
    pub fn candidates(self) -> impl Iterator<Item = Invocation> {
        [self.invocation].into_iter().chain(self.spare)
    }
}

/// What has been tried for one region.
#[derive(Default, Serialize, Deserialize)]
pub struct Captures {
    pub basis: Basis,
    /// It changes whenever a representative is captured. It is the time, so that it never comes back after a `clean`.
    pub revision: u64,
    pub outcomes: BTreeMap<Invocation, Result<(), Failure>>,
    /// The traced and the captured run's invocations, when they differ: in all, or else on one thread.
    pub differing_counts: Option<(u64, u64)>,
}
record!(Captures, b"CERECAPS", "capture record");

impl Captures {
    /// What to do where threads take their work from a pool, and so get other invocations in each run.
    pub const USE_ONE_WORKER: &str = "if a pool shares the work out, run it with one worker";

    pub fn slot(store: &Store, region: RegionId) -> Slot<Self> {
        store.slot(RecordName::OfRegion(RegionRecord::Captures, region))
    }

    /// The place for what was captured without a trace, whose invocations are numbered otherwise.
    pub fn untraced_slot(store: &Store, region: RegionId) -> Slot<Self> {
        store.slot(RecordName::UntracedCaptures(region))
    }

    /// The stored captures if they were made on `basis`, and otherwise none.
    pub fn on(stored: Option<Self>, basis: Basis) -> Self {
        stored.filter(|known| known.basis == basis).unwrap_or(Self { basis, ..Self::default() })
    }

    pub fn has_dump(&self, invocation: Invocation) -> bool {
        self.outcomes.get(&invocation) == Some(&Ok(()))
    }

    /// Which of the request's two invocations has a dump, or why the first has none.
    pub fn outcome(&self, request: &Request) -> Result<Invocation, Failure> {
        if let Some(invocation) = request.candidates().find(|&invocation| self.has_dump(invocation)) {
            return Ok(invocation);
        }
        match self.outcomes.get(&request.invocation) {
            Some(Err(failure)) => Err(failure.clone()),
            _ => Err(Failure::Other("it was not captured".into())),
        }
    }

    /// How the captured run differed from the traced one. The text completes "the region".
    pub fn unsteadiness(&self, trace: &Trace) -> Option<String> {
        let (traced, now) = self.differing_counts?;
        if traced == trace.invocations() {
            return Some(format!("ran {traced} times, and then {now}"));
        }
        let advice = Self::USE_ONE_WORKER;
        Some(format!("ran {traced} times on one thread, and then {now}, so a dump may hold another job; {advice}"))
    }

    /// Forgets dumps that something else is about to replace.
    pub fn disown(&mut self, invocations: impl IntoIterator<Item = Invocation>) {
        for invocation in invocations {
            if self.outcomes.remove(&invocation).is_some() {
                self.revision += 1;
            }
        }
    }
}

/// Identifies one trace of a region together with one set of its dumps. It changes when either is made again.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CaptureVersion {
    traced_run_cycles: Cycles,
    revision: u64,
}

impl CaptureVersion {
    pub fn of(trace: &Trace, captures: &Captures) -> Self {
        Self { traced_run_cycles: trace.app_cycles, revision: captures.revision }
    }
}

/// An invocation that has a dump, and that stands for `weight` invocations like it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Representative {
    pub invocation: Invocation,
    pub weight: f64,
    /// Its time in the traced run.
    pub cycles: Cycles,
    /// It is 0 until the dump has been read.
    pub dump_bytes: u64,
}

impl Representative {
    pub fn new(member: Member, weight: f64) -> Self {
        Self { invocation: member.invocation, weight, cycles: member.cycles, dump_bytes: 0 }
    }

    fn of_cluster(region: RegionId, cluster: &Cluster, captures: &Captures) -> Result<Self, Failure> {
        let invocation = captures.outcome(&Request::of_cluster(region, cluster))?;
        let member = cluster.spare.filter(|spare| spare.invocation == invocation).unwrap_or(cluster.representative);
        Ok(Self::new(member, cluster.weight(member)))
    }

    /// One for each cluster, or why some cluster has none. Input and output explains a region best, so it goes first.
    pub fn all(region: RegionId, trace: &Trace, captures: &Captures) -> Result<Vec<Self>, Failure> {
        let mut outcomes: Vec<_> = trace.clusters.iter().map(|one| Self::of_cluster(region, one, captures)).collect();
        outcomes.sort_by_key(|outcome| !outcome.as_ref().is_err_and(Failure::is_io));
        outcomes.into_iter().collect()
    }
}
