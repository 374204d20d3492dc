//! The figures that users see. As JSON, a [`Report`] is the documented format, and what was not measured is `null`.

use crate::abi::STRIDE_BINS;
use crate::blocks::Lines;
use crate::cache::Caches;
use crate::cost::{BasicBlock, Counts, Dependency, Detail, MemoryType, VectorKind};
use crate::histogram::{Histogram, add_all};
use crate::options::Features;
use crate::structures::{Structure, Usage};
use crate::table::{FunctionId, Identity, Site};
use crate::tally::{CallPath, Row, Tally};
use cere_statistics::histogram_median;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(skip)]
    pub features: Features,
    pub options: String,
    pub warnings: Vec<String>,
    pub totals: Figures,
    #[serde(serialize_with = "serialize_by_key")]
    pub ratios: Vec<Ratio>,
    pub types: Option<Vec<Counted<MemoryType>>>,
    pub instruction_mix: Option<Vec<Counted<Opcode>>>,
    pub vectors: Option<Vec<Counted<VectorKind>>>,
    pub footprint: Option<Vec<Coverage>>,
    pub reuse_distance: Option<Reuse>,
    pub functions: Option<Vec<Function>>,
    pub callees: Option<Vec<Counted<Callee>>>,
    pub strides: Option<Vec<Strides>>,
    pub dependencies: Option<Vec<Counted<Dependency>>>,
    pub data_structures: Option<Vec<DataStructure>>,
    pub caches: Option<Caches>,
    #[serde(serialize_with = "serialize_columns")]
    pub blocks: Option<Lines>,
    pub categories: Option<BTreeMap<String, Figures>>,
    /// Only the binary output has the fields from here on.
    #[serde(skip)]
    pub identities: BTreeMap<FunctionId, Identity>,
    /// The functions that are called with a handler for exceptions.
    #[serde(skip)]
    pub invoked: BTreeSet<String>,
    #[serde(skip)]
    pub block_runs: Vec<BlockRuns>,
    #[serde(skip)]
    pub footprint_histogram: Histogram,
    #[serde(skip)]
    pub reuse_histogram: Histogram,
}

/// How often a basic block has run.
#[derive(Debug)]
pub struct BlockRuns {
    pub function: FunctionId,
    pub block: BasicBlock,
    pub count: u64,
}

#[derive(Debug, Serialize)]
pub struct DataStructure {
    pub description: String,
    #[serde(flatten)]
    pub structure: Structure,
    #[serde(flatten)]
    pub usage: Usage,
}

/// The totals of the whole program, or of one function.
#[derive(Debug, Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub counts: Counts,
    pub ops: u64,
    pub unique_bytes: Option<u64>,
}

/// A line of a table.
#[derive(Debug, Serialize)]
pub struct Counted<T> {
    #[serde(flatten)]
    pub what: T,
    pub count: u64,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Opcode {
    pub opcode: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Callee {
    pub name: String,
    pub demangled: String,
    pub instrumented: bool,
}

#[derive(Debug, Serialize)]
pub struct Function {
    #[serde(flatten)]
    pub identity: Identity,
    /// With `-bf-call-stack`, these are the function's callers, the nearest first.
    pub callers: Option<Vec<String>>,
    pub invocations: u64,
    #[serde(flatten)]
    pub figures: Figures,
    pub vectors: Option<Vec<Counted<VectorKind>>>,
}

/// A point of the footprint: the most accessed `bytes` take `percent` of all accesses.
#[derive(Debug, PartialEq, Serialize)]
pub struct Coverage {
    pub bytes: u64,
    pub percent: f64,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Reuse {
    pub reuses: u64,
    pub median: Option<u64>,
    pub median_absolute_deviation: Option<u64>,
}

#[derive(Debug, Serialize)]
pub struct Strides {
    pub function: String,
    #[serde(flatten)]
    pub site: Site,
    pub bins: [u64; STRIDE_BINS],
}

/// The parts of the summary that hold ratios.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    Vectors,
    Operations,
    Bytes,
    UniqueBytes,
}

#[derive(Debug)]
pub struct Ratio {
    pub section: Section,
    /// Its name in the JSON.
    pub key: &'static str,
    /// Its name in the text.
    pub label: &'static str,
    /// This is `None` if a term was not measured, or if the divisor is zero.
    pub value: Option<f64>,
}

fn serialize_by_key<S: serde::Serializer>(ratios: &[Ratio], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(ratios.iter().map(|ratio| (ratio.key, ratio.value)))
}

fn serialize_columns<S: serde::Serializer>(lines: &Option<Lines>, serializer: S) -> Result<S::Ok, S::Error> {
    match lines {
        Some(lines) => serializer.collect_seq(lines.iter().map(|line| line.counts.columns())),
        None => serializer.serialize_none(),
    }
}

pub fn total<T>(lines: &[Counted<T>]) -> u64 {
    lines.iter().map(|line| line.count).sum()
}

impl Report {
    pub fn of(tally: Tally) -> Self {
        let features = tally.features.unwrap_or_default();
        let functions = features.by_func.then(|| functions(&tally.rows, &tally.identities, features));
        let block_runs = block_runs(&tally.rows);
        let has_blocks = features.blocks_per_line.is_some();
        let categories =
            tally.categories.into_iter().map(|(name, counts)| (name, figures(counts, 0, Features::default())));
        let mut whole = Row::default();
        for row in tally.rows.into_values() {
            whole.add(row);
        }
        let mut report = Self {
            features,
            options: Vec::from_iter(tally.command_lines).join(" | "),
            warnings: tally.warnings.into_iter().collect(),
            totals: figures(whole.counts, tally.unique_bytes, features),
            ratios: Vec::new(),
            types: features.types.then(|| types(&whole)),
            instruction_mix: features.inst_mix.then(|| instruction_mix(&whole)),
            vectors: features.vectors.then(|| vectors(&whole)),
            footprint: features.footprint.then(|| coverage(&tally.footprint)),
            reuse_distance: features.reuse().then(|| reuse(&tally.reuse_distances)),
            functions,
            callees: features.by_func.then(|| callees(&whole, &tally.instrumented)),
            strides: features.strides.then(|| strides(tally.strides, &tally.identities)),
            dependencies: features.inst_deps.then(|| dependencies(&whole)),
            data_structures: features.data_structs.then(|| data_structures(tally.structures)),
            caches: features.cache.is_some().then_some(tally.caches),
            blocks: has_blocks.then_some(tally.blocks),
            categories: has_blocks.then(|| categories.collect()),
            identities: tally.identities,
            invoked: invoked(&whole),
            block_runs,
            footprint_histogram: tally.footprint,
            reuse_histogram: tally.reuse_distances,
        };
        report.ratios = report.work_out_ratios();
        report
    }

    /// Returns a report that has only these totals.
    pub fn of_counts(counts: Counts) -> Self {
        Self::of(Tally { rows: [(Vec::new(), Row { counts, ..Row::default() })].into(), ..Tally::default() })
    }

    fn work_out_ratios(&self) -> Vec<Ratio> {
        use Section::*;
        let counts = &self.totals.counts;
        let loaded = Some(counts.bytes_loaded);
        let stored = Some(counts.bytes_stored);
        let bytes = Some(counts.bytes());
        let bits = Some(8 * counts.bytes());
        let loads = Some(counts.loads);
        let memory_ops = Some(counts.memory_ops());
        let flops = Some(counts.flops);
        let flop_bits = Some(counts.flop_bits);
        let ops = Some(counts.ops());
        let op_bits = Some(counts.op_bits);
        let branches = Some(counts.conditional_branches);
        let instructions = self.instruction_mix.as_deref().map(total);
        let unique = self.totals.unique_bytes;
        let unique_bits = unique.map(|bytes| 8 * bytes);
        let vectors = self.sum_over_vectors(|_| 1);
        let elements = self.sum_over_vectors(|kind| kind.elements);
        let element_bits = self.sum_over_vectors(|kind| kind.elements * kind.element_bits);

        #[rustfmt::skip]
        let ratios = vec![
            ratio(Vectors, "elements_per_vector", "elements per vector", elements, vectors),
            ratio(Vectors, "bits_per_element", "bits per element", element_bits, elements),
            ratio(Operations, "bytes_loaded_per_byte_stored", "bytes loaded per byte stored", loaded, stored),
            ratio(Operations, "ops_per_load", "ops per load instruction", ops, loads),
            ratio(Operations, "bits_per_memory_op", "bits loaded/stored per memory op", bits, memory_ops),
            ratio(Operations, "flops_per_branch", "flops per conditional/indirect branch", flops, branches),
            ratio(Operations, "ops_per_branch", "ops per conditional/indirect branch", ops, branches),
            ratio(Operations, "vector_ops_per_branch", "vector ops (FP & int) per conditional/indirect branch", vectors, branches),
            ratio(Operations, "vector_ops_per_flop", "vector ops (FP & int) per flop", vectors, flops),
            ratio(Operations, "vector_ops_per_op", "vector ops (FP & int) per op", vectors, ops),
            ratio(Operations, "ops_per_instruction", "ops per instruction", ops, instructions),
            ratio(Bytes, "bytes_per_flop", "bytes per flop", bytes, flops),
            ratio(Bytes, "bits_per_flop_bit", "bits per flop bit", bits, flop_bits),
            ratio(Bytes, "bytes_per_op", "bytes per op", bytes, ops),
            ratio(Bytes, "bits_per_op_bit", "bits per (non-memory) op bit", bits, op_bits),
            ratio(UniqueBytes, "unique_bytes_per_flop", "unique bytes per flop", unique, flops),
            ratio(UniqueBytes, "unique_bits_per_flop_bit", "unique bits per flop bit", unique_bits, flop_bits),
            ratio(UniqueBytes, "unique_bytes_per_op", "unique bytes per op", unique, ops),
            ratio(UniqueBytes, "unique_bits_per_op_bit", "unique bits per (non-memory) op bit", unique_bits, op_bits),
            ratio(UniqueBytes, "bytes_per_unique_byte", "bytes per unique byte", bytes, unique),
        ];
        ratios
    }

    pub(crate) fn sum_over_vectors(&self, weight: fn(&VectorKind) -> u64) -> Option<u64> {
        let lines = self.vectors.as_ref()?;
        Some(lines.iter().map(|line| weight(&line.what) * line.count).sum())
    }
}

fn ratio(section: Section, key: &'static str, label: &'static str, above: Option<u64>, below: Option<u64>) -> Ratio {
    let value = match (above, below) {
        (Some(above), Some(below)) if below > 0 => Some(above as f64 / below as f64),
        _ => None,
    };
    Ratio { section, key, label, value }
}

fn figures(counts: Counts, unique_bytes: u64, features: Features) -> Figures {
    Figures { counts, ops: counts.ops(), unique_bytes: features.unique_bytes.then_some(unique_bytes) }
}

fn functions(
    rows: &BTreeMap<CallPath, Row>,
    identities: &BTreeMap<FunctionId, Identity>,
    features: Features,
) -> Vec<Function> {
    let mut functions = Vec::new();
    for (path, row) in rows {
        let callers = path[1..].iter().filter_map(|id| identities.get(id)).map(|caller| caller.name.clone());
        functions.push(Function {
            identity: identities[&path[0]].clone(),
            callers: features.call_stack.then(|| callers.collect()),
            invocations: row.invocations,
            figures: figures(row.counts, row.unique_bytes, features),
            vectors: features.vectors.then(|| vectors(row)),
        });
    }
    functions.sort_by(|one, other| (&one.identity, &one.callers).cmp(&(&other.identity, &other.callers)));
    functions
}

/// Lists the sites with the most accesses first.
fn strides(
    sites: BTreeMap<(FunctionId, Site), [u64; STRIDE_BINS]>,
    identities: &BTreeMap<FunctionId, Identity>,
) -> Vec<Strides> {
    let mut strides = Vec::new();
    for ((id, site), bins) in sites {
        strides.push(Strides { function: identities[&id].name.clone(), site, bins });
    }
    strides.sort_by_cached_key(|one| {
        // The last bin holds the backward strides, which are in the other bins too.
        let accesses: u64 = one.bins[..STRIDE_BINS - 1].iter().sum();
        (Reverse(accesses), one.function.clone(), one.site.number)
    });
    strides
}

/// Makes a table of those of a row's details that `pick` takes, sorted by what it makes of them.
fn table<T: Ord>(row: &Row, pick: impl Fn(&Detail) -> Option<T>) -> Vec<Counted<T>> {
    let mut sums = BTreeMap::new();
    add_all(&mut sums, row.details.iter().filter_map(|(detail, &count)| Some((pick(detail)?, count))));
    sums.into_iter().map(|(what, count)| Counted { what, count }).collect()
}

fn most_frequent_first<T>(mut lines: Vec<Counted<T>>) -> Vec<Counted<T>> {
    lines.sort_by_key(|line| Reverse(line.count));
    lines
}

fn types(row: &Row) -> Vec<Counted<MemoryType>> {
    table(row, |detail| match detail {
        Detail::Type(memory_type) => Some(*memory_type),
        _ => None,
    })
}

fn vectors(row: &Row) -> Vec<Counted<VectorKind>> {
    table(row, |detail| match detail {
        Detail::Vector(kind) => Some(*kind),
        _ => None,
    })
}

fn instruction_mix(row: &Row) -> Vec<Counted<Opcode>> {
    most_frequent_first(table(row, |detail| match detail {
        Detail::Opcode(name) => Some(Opcode { opcode: name.clone() }),
        _ => None,
    }))
}

fn callees(row: &Row, instrumented_names: &BTreeSet<String>) -> Vec<Counted<Callee>> {
    most_frequent_first(table(row, |detail| {
        let Detail::Call(callee) = detail else { return None };
        let instrumented = callee.private.unwrap_or_else(|| instrumented_names.contains(&callee.name));
        Some(Callee { name: callee.name.clone(), demangled: callee.demangled.clone(), instrumented })
    }))
}

fn invoked(row: &Row) -> BTreeSet<String> {
    let name = |detail: &Detail| match detail {
        Detail::Call(callee) if callee.is_invoked => Some(callee.name.clone()),
        _ => None,
    };
    row.details.keys().filter_map(name).collect()
}

fn dependencies(row: &Row) -> Vec<Counted<Dependency>> {
    most_frequent_first(table(row, |detail| match detail {
        Detail::Dependency(dependency) => Some(dependency.clone()),
        _ => None,
    }))
}

/// Lists the blocks that have run most often first.
fn block_runs(rows: &BTreeMap<CallPath, Row>) -> Vec<BlockRuns> {
    let mut sums = BTreeMap::new();
    for (path, row) in rows {
        for (detail, &count) in &row.details {
            if let Detail::Block(block) = detail {
                *sums.entry((path[0], *block)).or_default() += count;
            }
        }
    }
    let mut runs: Vec<_> =
        sums.into_iter().map(|((function, block), count)| BlockRuns { function, block, count }).collect();
    runs.sort_by_key(|one| Reverse(one.count));
    runs
}

/// Lists those that were accessed, with the most bytes first.
fn data_structures(structures: BTreeMap<Structure, Usage>) -> Vec<DataStructure> {
    let mut used = Vec::new();
    for (structure, usage) in structures.into_iter().filter(|(_, usage)| usage.bytes() > 0) {
        used.push(DataStructure { description: structure.to_string(), structure, usage });
    }
    used.sort_by_key(|one| Reverse(one.usage.bytes()));
    used
}

/// Takes the most accessed bytes first, and lists the bytes so far with their accesses.
pub(crate) fn running_coverage(footprint: &Histogram) -> impl Iterator<Item = (u64, u128)> {
    footprint.iter().rev().scan((0, 0), |so_far: &mut (u64, u128), (&times, &bytes)| {
        *so_far = (so_far.0 + bytes, so_far.1 + u128::from(times) * u128::from(bytes));
        Some(*so_far)
    })
}

/// Keeps a point of that list whenever the accesses have grown by more than one of so many `steps`, and the last one.
pub(crate) fn coverage_in_steps(footprint: &Histogram, steps: u128) -> Vec<(u64, u128)> {
    let all_accesses = running_coverage(footprint).last().map_or(0, |(_, accesses)| accesses);
    let mut points = Vec::new();
    let mut at_last_point = 0;
    for (bytes, accesses) in running_coverage(footprint) {
        if steps * (accesses - at_last_point) > all_accesses || accesses == all_accesses {
            at_last_point = accesses;
            points.push((bytes, accesses));
        }
    }
    points
}

/// There is a point for about every five percent of the accesses.
fn coverage(footprint: &Histogram) -> Vec<Coverage> {
    let points = coverage_in_steps(footprint, 20);
    let all_accesses = points.last().map_or(0, |&(_, accesses)| accesses) as f64;
    points
        .iter()
        .map(|&(bytes, accesses)| Coverage { bytes, percent: 100.0 * accesses as f64 / all_accesses })
        .collect()
}

fn reuse(distances: &Histogram) -> Reuse {
    let median = histogram_median(distances);
    let mut deviations = Histogram::new();
    if let Some(median) = median {
        add_all(&mut deviations, distances.iter().map(|(distance, &count)| (distance.abs_diff(median), count)));
    }
    Reuse { reuses: distances.values().sum(), median, median_absolute_deviation: histogram_median(&deviations) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn coverage_skips_steps_of_five_points_or_less_but_not_the_last() {
        let points = coverage(&Histogram::from([(90, 1), (5, 1), (2, 2), (1, 1)]));
        let points: Vec<_> = points.iter().map(|point| (point.bytes, point.percent)).collect();
        assert_eq!(points, [(1, 90.0), (4, 99.0), (5, 100.0)]);
    }

    #[test]
    fn reuse_has_a_median_and_a_deviation_unless_nothing_is_reused() {
        let found = reuse(&Histogram::from([(0, 1), (7, 1), (10, 1), (14, 1), (100, 1)]));
        assert_eq!(found, Reuse { reuses: 5, median: Some(10), median_absolute_deviation: Some(4) });
        assert_eq!(reuse(&Histogram::new()), Reuse { reuses: 0, median: None, median_absolute_deviation: None });
    }
}
