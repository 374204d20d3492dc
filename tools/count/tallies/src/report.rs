//! The figures that users see. As JSON, a [`Report`] is the documented format, and what was not measured is `null`.

use crate::abi::STRIDE_BINS;
use crate::cost::{BlockLine, Counts, Detail, MemoryType, VectorKind};
use crate::options::Features;
use crate::table::{FunctionId, Identity, Site};
use crate::tally::{CallPath, Histogram, Row, Tally, add_all};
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
    pub blocks: Option<Vec<BlockLine>>,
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

pub fn total<T>(lines: &[Counted<T>]) -> u64 {
    lines.iter().map(|line| line.count).sum()
}

impl Report {
    pub fn of(tally: Tally) -> Self {
        let features = tally.features.unwrap_or_default();
        let functions = features.by_func.then(|| functions(&tally.rows, &tally.identities, features));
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
            blocks: features.blocks_per_line.is_some().then_some(tally.blocks),
        };
        report.ratios = report.work_out_ratios();
        report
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

    fn sum_over_vectors(&self, weight: fn(&VectorKind) -> u64) -> Option<u64> {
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

/// Takes the most accessed bytes first. There is a point whenever their share has grown by more than five percent of all
/// accesses, and one at the end.
fn coverage(footprint: &Histogram) -> Vec<Coverage> {
    let accesses = |times: u64, bytes: u64| u128::from(times) * u128::from(bytes);
    let all_accesses: u128 = footprint.iter().map(|(&times, &bytes)| accesses(times, bytes)).sum();
    let mut points = Vec::new();
    let mut bytes_so_far = 0;
    let mut covered = 0;
    let mut covered_at_last_point = 0;
    for (&times, &bytes) in footprint.iter().rev() {
        bytes_so_far += bytes;
        covered += accesses(times, bytes);
        if 20 * (covered - covered_at_last_point) > all_accesses || covered == all_accesses {
            covered_at_last_point = covered;
            points.push(Coverage { bytes: bytes_so_far, percent: 100.0 * covered as f64 / all_accesses as f64 });
        }
    }
    points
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
