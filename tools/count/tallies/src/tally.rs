//! Sums slots into totals, over threads and processes.

use crate::abi::STRIDE_BINS;
use crate::cost::{BlockLine, Counts, Detail};
use crate::flow;
use crate::options::Features;
use crate::table::{Function, FunctionId, Identity, Site, Unit};
use cere_dumps_format::record;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A function, and with `-bf-call-stack` its callers, the nearest first.
pub type CallPath = Vec<FunctionId>;
/// How often each value occurred.
pub type Histogram = BTreeMap<u64, u64>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Row {
    pub counts: Counts,
    pub details: BTreeMap<Detail, u64>,
    pub invocations: u64,
    pub unique_bytes: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub command_lines: BTreeSet<String>,
    /// What all the units measured. `None` before the first.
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
    pub blocks: Vec<BlockLine>,
}
record!(Tally, b"CERETALY", "tally");

pub fn add_all<K: Ord>(sums: &mut BTreeMap<K, u64>, more: impl IntoIterator<Item = (K, u64)>) {
    more.into_iter().for_each(|(key, count)| *sums.entry(key).or_default() += count);
}

impl Row {
    pub fn add(&mut self, other: Self) {
        self.counts.add(&other.counts, 1);
        add_all(&mut self.details, other.details);
        self.invocations += other.invocations;
        self.unique_bytes += other.unique_bytes;
    }
}

impl Tally {
    /// Adds a unit's functions from all of its slots, which may be differences between two readings.
    pub fn add_unit(&mut self, unit: &Unit, slots: &[u64]) {
        self.command_lines.insert(unit.command_line.clone());
        self.narrow_to(unit.features);
        for function in &unit.functions {
            self.identities.entry(function.id).or_insert_with(|| function.identity.clone());
            self.instrumented.extend(function.public_names.iter().cloned());
            let own = &slots[function.first_slot as usize..][..function.slots as usize];
            self.add_function(vec![function.id], function, own);
        }
    }

    /// Adds a function of a unit that has been added, from slots of its own.
    pub fn add_function(&mut self, path: CallPath, function: &Function, slots: &[u64]) {
        if function.edges.iter().filter_map(|edge| edge.slot).all(|slot| slots[slot as usize] == 0) {
            return;
        }
        let (taken, row) = (flow::solve(&function.edges, slots), self.rows.entry(path).or_default());
        row.invocations += taken[0];
        for (segment, &times) in function.segments.iter().zip(&taken).filter(|(_, times)| **times > 0) {
            row.counts.add(&segment.counts, times);
            for (detail, count) in &segment.details {
                match row.details.get_mut(detail) {
                    Some(sum) => *sum += count * times,
                    None => drop(row.details.insert(detail.clone(), count * times)),
                }
            }
        }
        for &(amount, slot) in &function.amounts {
            *amount.of(&mut row.counts) += slots[slot as usize];
        }
        for (site, slot) in &function.sites {
            self.add_strides((function.id, site.clone()), &slots[*slot as usize..][..STRIDE_BINS]);
        }
    }

    fn add_strides(&mut self, site: (FunctionId, Site), bins: &[u64]) {
        if bins.iter().any(|&count| count > 0) {
            self.strides.entry(site).or_default().iter_mut().zip(bins).for_each(|(sum, count)| *sum += count);
        }
    }

    fn narrow_to(&mut self, features: Features) {
        let known = self.features.unwrap_or(features);
        if known != features {
            let warning = "The files were compiled with different -bf- options. What only some measured is left out.";
            self.warnings.insert(warning.into());
        }
        self.features = Some(known.shared_with(features));
    }

    /// Adds another process. Its addresses are its own, so unique bytes add up too.
    pub fn add_process(&mut self, other: Self) {
        self.command_lines.extend(other.command_lines);
        other.features.into_iter().for_each(|features| self.narrow_to(features));
        self.warnings.extend(other.warnings);
        self.identities.extend(other.identities);
        self.instrumented.extend(other.instrumented);
        other.rows.into_iter().for_each(|(path, row)| self.rows.entry(path).or_default().add(row));
        other.strides.into_iter().for_each(|(site, bins)| self.add_strides(site, &bins));
        self.unique_bytes += other.unique_bytes;
        add_all(&mut self.footprint, other.footprint);
        add_all(&mut self.reuse_distances, other.reuse_distances);
        self.blocks.extend(other.blocks);
    }
}
