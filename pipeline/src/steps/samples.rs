//! Adds up the stacks that the sampler has recorded, by the regions that were active in them.

use super::hot_spots::SpotCounter;
use super::symbols::Symbols;
use crate::application::processes::Process;
use crate::context::Context;
use anyhow::Result;
use cere_cluster::hot::Stack;
use cere_cluster::sight::Sight;
use cere_cluster::teams::{self, Sample};
use cere_dumps_format::RegionId;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::{LoadedObject, LoadedObjects, StackHeading};
use cere_process::Addr;
use std::collections::{BTreeMap, BTreeSet};

/// Milliseconds, by the regions that were active, outermost first.
#[derive(Default)]
pub struct Weights(BTreeMap<Vec<RegionId>, f64>);

impl Weights {
    pub fn add(&mut self, regions: Vec<RegionId>, milliseconds: f64) {
        *self.0.entry(regions).or_default() += milliseconds;
    }

    pub fn sum<'a>(parts: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for (regions, &milliseconds) in parts.flat_map(|part| &part.0) {
            all.add(regions.clone(), milliseconds);
        }
        all
    }

    pub fn total(&self) -> f64 {
        self.0.values().sum()
    }

    pub fn has_any_region(&self) -> bool {
        self.0.keys().any(|regions| !regions.is_empty())
    }

    pub fn into_shares(self) -> Vec<Stack> {
        let total = self.total();
        self.0.into_iter().map(|(regions, weight)| Stack { regions, share: weight / total }).collect()
    }
}

/// All of a run's samples. A process that is no MPI rank counts under `None`.
#[derive(Default)]
pub struct Samples {
    pub by_rank: BTreeMap<Option<u32>, Weights>,
    /// How much of each rank's processor time the samples stand for.
    pub sights: BTreeMap<Option<u32>, Sight>,
    /// The functions that had a frame of their own.
    pub called: BTreeSet<RegionId>,
    /// The milliseconds in each file without regions, as far as a region called into it.
    pub elsewhere: BTreeMap<Vec<u8>, u64>,
    pub spots: SpotCounter,
    symbols: Symbols,
}

/// The stacks that were sampled in one process, and the files that they pass through.
pub struct SampledStacks {
    objects: Vec<LoadedObject>,
    journal: Vec<u64>,
}

impl SampledStacks {
    pub fn of(process: &Process) -> Result<Self> {
        let objects = LoadedObjects::load(&process.own.file("objects")).unwrap_or_default().0;
        Ok(Self { objects, journal: process.own.journal()? })
    }

    /// Each stack's addresses start with the innermost.
    pub fn iter(&self) -> impl Iterator<Item = (StackHeading, &[u64])> {
        let mut rest = &self.journal[..];
        std::iter::from_fn(move || {
            let heading = StackHeading::unpack(*rest.split_off_first()?);
            let addresses = rest.split_off(..heading.frames)?;
            Some((heading, addresses))
        })
    }

    pub fn object_at(&self, address: Addr) -> Option<&LoadedObject> {
        self.objects.iter().rfind(|object| object.span.contains(address))
    }
}

impl Samples {
    pub fn new(context: &Context) -> Self {
        Self { symbols: Symbols::new(&context.functions), ..Self::default() }
    }

    pub fn add(&mut self, process: &Process, context: &Context) -> Result<()> {
        let stacks = SampledStacks::of(process)?;
        let mut samples = Vec::new();
        for (heading, addresses) in stacks.iter() {
            let regions = self.regions_in(addresses, &heading, &stacks, context);
            let frame = |&address: &u64| Some((stacks.object_at(Addr(address))?, Addr(address)));
            let frames: Vec<_> = addresses.iter().filter_map(frame).collect();
            self.spots.add(&regions, &frames, heading.milliseconds, &mut self.symbols);
            samples.push(Sample { regions, weight: heading.milliseconds as f64, is_worker: heading.is_worker });
        }

        let sight = self.sights.entry(process.rank()).or_default();
        sight.used += process.watched_milliseconds();
        sight.seen += samples.iter().map(|sample| sample.weight).sum::<f64>();
        let weights = self.by_rank.entry(process.rank()).or_default();
        for (regions, weight) in teams::fold(&samples, process.team_size(), &context.catalogue) {
            weights.add(regions, weight);
        }
        Ok(())
    }

    /// The regions of one stack, whose `addresses` start with the innermost. Each stands once, outermost first.
    fn regions_in(
        &mut self,
        addresses: &[u64],
        heading: &StackHeading,
        stacks: &SampledStacks,
        context: &Context,
    ) -> Vec<RegionId> {
        let mut regions = Vec::new();
        // This is the file that the innermost region has called into.
        let mut entered = None;
        for (depth, address) in addresses.iter().copied().map(Addr).enumerate().rev() {
            let Some(object) = stacks.object_at(address) else { continue };
            let mut here = self.symbols.regions_at(object, address).to_vec();
            let is_foreign = here.iter().all(|&region| context.is_patched(region));
            entered = if is_foreign { entered.or(Some(object)) } else { None };
            self.called.extend(here.first());
            // A function that ends in a tail call has given up its frame, and only its caller's call still names it.
            if depth > 0 && !here.is_empty() {
                let callee = self.symbols.callee_at(object, address);
                self.called.extend(callee);
                here.extend(callee);
            }
            for region in here {
                if context.catalogue.get(region).is_some() && !regions.contains(&region) {
                    regions.push(region);
                }
            }
        }
        if let Some(object) = entered.filter(|_| !regions.is_empty() && !heading.is_worker) {
            *self.elsewhere.entry(object.path.clone()).or_default() += heading.milliseconds;
        }
        regions
    }

    /// The share of the processor time that no sample stands for.
    pub fn unseen(&self) -> f64 {
        let used: f64 = self.sights.values().map(|sight| sight.used).sum();
        let seen: f64 = self.sights.values().map(|sight| sight.seen).sum();
        (used - seen).max(0.0) / used.max(1.0)
    }
}
