//! Turns slots into totals, and sums those over threads and processes.

use crate::abi::STRIDE_BINS;
use crate::blocks::Lines;
use crate::cache::Caches;
use crate::cost::{Counts, Detail};
use crate::flow;
use crate::histogram::{Histogram, add_all};
use crate::options::Features;
use crate::structures::{Structure, Usage};
use crate::table::{Function, FunctionId, Identity, Segment, Site, Unit};
use cere_dumps_format::record;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A function. With `-bf-call-stack` its callers follow, the nearest first.
pub type CallPath = Vec<FunctionId>;

/// The counts of one function, or of one call path.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Row {
    pub counts: Counts,
    pub details: BTreeMap<Detail, u64>,
    pub invocations: u64,
    pub unique_bytes: u64,
}

/// All that was counted, in a form that can still be added to.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub command_lines: BTreeSet<String>,
    /// What every one of the units measured. This is `None` until a unit has been added.
    pub features: Option<Features>,
    pub warnings: BTreeSet<String>,
    pub identities: BTreeMap<FunctionId, Identity>,
    /// The public names of the instrumented functions.
    pub instrumented: BTreeSet<String>,
    pub rows: BTreeMap<CallPath, Row>,
    pub strides: BTreeMap<(FunctionId, Site), [u64; STRIDE_BINS]>,
    pub unique_bytes: u64,
    /// For each number of accesses, how many bytes had it.
    pub footprint: Histogram,
    pub reuse_distances: Histogram,
    pub blocks: Lines,
    /// The blocks' counts, by what `bf_categorize_counters` has returned for them.
    pub categories: BTreeMap<String, Counts>,
    pub structures: BTreeMap<Structure, Usage>,
    pub caches: Caches,
}
record!(Tally, b"CERETALY", "tally");

impl Row {
    pub fn add(&mut self, other: Self) {
        self.counts.add(&other.counts, 1);
        add_all(&mut self.details, other.details);
        self.invocations += other.invocations;
        self.unique_bytes += other.unique_bytes;
    }

    fn add_segment(&mut self, segment: &Segment, times: u64) {
        self.counts.add(&segment.counts, times);
        for (detail, count) in &segment.details {
            // The runtime never frees small allocations, so a key is cloned only if it is new.
            if let Some(sum) = self.details.get_mut(detail) {
                *sum += count * times;
            } else {
                self.details.insert(detail.clone(), count * times);
            }
        }
    }
}

impl Tally {
    /// Adds a unit's functions from all of its slots, which may be differences between two readings.
    pub fn add_unit(&mut self, unit: &Unit, slots: &[u64]) {
        self.command_lines.insert(unit.command_line.clone());
        self.narrow_features_to(unit.features);
        for function in &unit.functions {
            self.identities.entry(function.id).or_insert_with(|| function.identity.clone());
            self.instrumented.extend(function.public_names.iter().cloned());
            let own_slots = &slots[function.first_slot as usize..][..function.slots as usize];
            self.add_function(vec![function.id], function, own_slots);
        }
    }

    /// Adds one function from slots of its own. Its unit must have been added.
    pub fn add_function(&mut self, path: CallPath, function: &Function, slots: &[u64]) {
        let has_run = function.edges.iter().filter_map(|edge| edge.slot).any(|slot| slots[slot as usize] != 0);
        if !has_run {
            return;
        }
        // The first edges are the segments, and the first segment is the function's entry.
        let taken = flow::solve(&function.edges, slots);
        let row = self.rows.entry(path).or_default();
        row.invocations += taken[0];
        for (segment, &times) in function.segments.iter().zip(&taken) {
            if times > 0 {
                row.add_segment(segment, times);
            }
        }
        row.counts.taken_branches += function.taken_edges.iter().map(|&edge| taken[edge as usize]).sum::<u64>();
        for &(amount, slot) in &function.amounts {
            *amount.of(&mut row.counts) += slots[slot as usize];
        }
        for (site, first_slot) in &function.sites {
            self.add_strides((function.id, site.clone()), &slots[*first_slot as usize..][..STRIDE_BINS]);
        }
    }

    /// Adds another process. Its addresses are its own, so unique bytes add up too.
    pub fn add_process(&mut self, other: Self) {
        self.command_lines.extend(other.command_lines);
        if let Some(features) = other.features {
            self.narrow_features_to(features);
        }
        self.warnings.extend(other.warnings);
        self.identities.extend(other.identities);
        self.instrumented.extend(other.instrumented);
        for (path, row) in other.rows {
            self.rows.entry(path).or_default().add(row);
        }
        for (site, bins) in other.strides {
            self.add_strides(site, &bins);
        }
        self.unique_bytes += other.unique_bytes;
        add_all(&mut self.footprint, other.footprint);
        add_all(&mut self.reuse_distances, other.reuse_distances);
        self.blocks.append(other.blocks);
        self.add_categories(other.categories);
        for (structure, usage) in other.structures {
            self.structures.entry(structure).or_default().add(usage);
        }
        self.caches.add(other.caches);
    }

    pub fn add_categories(&mut self, categories: BTreeMap<String, Counts>) {
        for (name, counts) in categories {
            self.categories.entry(name).or_default().add(&counts, 1);
        }
    }

    fn add_strides(&mut self, site: (FunctionId, Site), bins: &[u64]) {
        if bins.iter().all(|&count| count == 0) {
            return;
        }
        for (sum, count) in self.strides.entry(site).or_default().iter_mut().zip(bins) {
            *sum += count;
        }
    }

    fn narrow_features_to(&mut self, features: Features) {
        let known = self.features.unwrap_or(features);
        if known != features {
            let warning = "The files were compiled with different -bf- options. What only some measured is left out.";
            self.warnings.insert(warning.into());
        }
        self.features = Some(known.shared_with(features));
    }
}
