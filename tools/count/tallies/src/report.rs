//! The figures that users see. As JSON, this is the documented format; what was not measured is `null`.

use crate::abi::STRIDE_BINS;
use crate::cost::{BlockLine, Counts, Detail, MemoryType, VectorKind};
use crate::options::Features;
use crate::table::{Identity, Site};
use crate::tally::{Histogram, Row, Tally, add_all};
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

#[derive(Debug, Serialize)]
pub struct Report {
    #[serde(skip)]
    pub features: Features,
    pub options: String,
    pub warnings: Vec<String>,
    pub totals: Figures,
    #[serde(serialize_with = "by_key")]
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

#[derive(Debug, Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub counts: Counts,
    pub ops: u64,
    pub unique_bytes: Option<u64>,
}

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
    /// The nearest first.
    pub callers: Option<Vec<String>>,
    pub invocations: u64,
    #[serde(flatten)]
    pub figures: Figures,
    pub vectors: Option<Vec<Counted<VectorKind>>>,
}

/// The most accessed `bytes` take `percent` of all accesses.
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
    pub key: &'static str,
    pub label: &'static str,
    pub value: Option<f64>,
}

fn by_key<S: serde::Serializer>(ratios: &[Ratio], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(ratios.iter().map(|ratio| (ratio.key, ratio.value)))
}

pub fn total<T>(lines: &[Counted<T>]) -> u64 {
    lines.iter().map(|line| line.count).sum()
}

fn lines<T: Ord>(row: &Row, pick: impl Fn(&Detail) -> Option<T>) -> Vec<Counted<T>> {
    let mut sums = BTreeMap::new();
    add_all(&mut sums, row.details.iter().filter_map(|(detail, &count)| Some((pick(detail)?, count))));
    sums.into_iter().map(|(what, count)| Counted { what, count }).collect()
}

fn falling<T>(mut lines: Vec<Counted<T>>) -> Vec<Counted<T>> {
    lines.sort_by_key(|line| Reverse(line.count));
    lines
}

/// A point whenever the coverage has grown by more than five points, and the last.
fn coverage(footprint: &Histogram) -> Vec<Coverage> {
    let accesses = |(&times, &bytes): (&u64, &u64)| u128::from(times) * u128::from(bytes);
    let all: u128 = footprint.iter().map(accesses).sum();
    let (mut points, mut bytes, mut covered, mut shown) = (Vec::new(), 0, 0, 0);
    for group in footprint.iter().rev() {
        bytes += group.1;
        covered += accesses(group);
        if 20 * (covered - shown) > all || covered == all {
            shown = covered;
            points.push(Coverage { bytes, percent: 100.0 * covered as f64 / all as f64 });
        }
    }
    points
}

/// The lower of two middle values.
fn median(histogram: &Histogram) -> Option<u64> {
    let (all, mut seen) = (histogram.values().sum::<u64>(), 0);
    histogram.iter().find_map(|(&value, count)| {
        seen += count;
        (2 * seen >= all).then_some(value)
    })
}

fn reuse(distances: &Histogram) -> Reuse {
    let (middle, mut deviations) = (median(distances), Histogram::new());
    add_all(&mut deviations, distances.iter().map(|(value, &count)| (value.abs_diff(middle.unwrap_or(0)), count)));
    Reuse { reuses: distances.values().sum(), median: middle, median_absolute_deviation: median(&deviations) }
}

impl Report {
    pub fn of(tally: Tally) -> Self {
        let Tally { command_lines, identities, instrumented, rows, .. } = tally;
        let features = tally.features.unwrap_or_default();
        let figures = |counts: Counts, unique_bytes| Figures {
            counts,
            ops: counts.ops(),
            unique_bytes: features.unique_bytes.then_some(unique_bytes),
        };
        let vectors = |row: &Row| {
            features.vectors.then(|| lines(row, |one| if let Detail::Vector(kind) = one { Some(*kind) } else { None }))
        };

        let (mut whole, mut functions) = (Row::default(), Vec::new());
        for (path, row) in rows {
            let callers = path[1..].iter().filter_map(|id| Some(identities.get(id)?.name.clone()));
            functions.push(Function {
                identity: identities[&path[0]].clone(),
                callers: features.call_stack.then(|| callers.collect()),
                invocations: row.invocations,
                figures: figures(row.counts, row.unique_bytes),
                vectors: vectors(&row),
            });
            whole.add(row);
        }
        functions.sort_by(|one, other| (&one.identity, &one.callers).cmp(&(&other.identity, &other.callers)));

        let name_site = |((id, site), bins)| Strides { function: identities[&id].name.clone(), site, bins };
        let mut strides: Vec<_> = tally.strides.into_iter().map(name_site).collect();
        strides.sort_by_cached_key(|one| {
            (Reverse(one.bins[..STRIDE_BINS - 1].iter().sum::<u64>()), one.function.clone(), one.site.number)
        });

        let types = lines(&whole, |one| if let Detail::Type(kind) = one { Some(*kind) } else { None });
        let mix =
            lines(
                &whole,
                |one| if let Detail::Opcode(name) = one { Some(Opcode { opcode: name.clone() }) } else { None },
            );
        let callees = lines(&whole, |one| {
            let Detail::Call(callee) = one else { return None };
            let instrumented = callee.private.unwrap_or_else(|| instrumented.contains(&callee.name));
            Some(Callee { name: callee.name.clone(), demangled: callee.demangled.clone(), instrumented })
        });
        let mut report = Self {
            features,
            options: Vec::from_iter(command_lines).join(" | "),
            warnings: tally.warnings.into_iter().collect(),
            totals: figures(whole.counts, tally.unique_bytes),
            ratios: Vec::new(),
            types: features.types.then_some(types),
            instruction_mix: features.inst_mix.then(|| falling(mix)),
            vectors: vectors(&whole),
            footprint: features.footprint.then(|| coverage(&tally.footprint)),
            reuse_distance: features.reuse().then(|| reuse(&tally.reuse_distances)),
            functions: features.by_func.then_some(functions),
            callees: features.by_func.then(|| falling(callees)),
            strides: features.strides.then_some(strides),
            blocks: features.blocks_per_line.map(|_| tally.blocks),
        };
        report.ratios = report.work_out_ratios();
        report
    }

    #[rustfmt::skip]
    fn work_out_ratios(&self) -> Vec<Ratio> {
        use Section::*;
        let counts = &self.totals.counts;
        let [loaded, stored, bytes, loads, memory_ops, flops, flop_bits, ops, op_bits, branches] = [
            counts.bytes_loaded, counts.bytes_stored, counts.bytes(), counts.loads, counts.memory_ops(), counts.flops,
            counts.flop_bits, counts.ops(), counts.op_bits, counts.conditional_branches,
        ].map(Some);
        let over_vectors = |weight: fn(&VectorKind) -> u64| {
            Some(self.vectors.as_ref()?.iter().map(|line| weight(&line.what) * line.count).sum::<u64>())
        };
        let (vectors, elements) = (over_vectors(|_| 1), over_vectors(|kind| kind.elements));
        let element_bits = over_vectors(|kind| kind.elements * kind.element_bits);
        let (instructions, unique) = (self.instruction_mix.as_deref().map(total), self.totals.unique_bytes);
        let (bits, unique_bits) = (bytes.map(|bytes| 8 * bytes), unique.map(|bytes| 8 * bytes));
        [
            (Vectors, "elements_per_vector", "elements per vector", elements, vectors),
            (Vectors, "bits_per_element", "bits per element", element_bits, elements),
            (Operations, "bytes_loaded_per_byte_stored", "bytes loaded per byte stored", loaded, stored),
            (Operations, "ops_per_load", "ops per load instruction", ops, loads),
            (Operations, "bits_per_memory_op", "bits loaded/stored per memory op", bits, memory_ops),
            (Operations, "flops_per_branch", "flops per conditional/indirect branch", flops, branches),
            (Operations, "ops_per_branch", "ops per conditional/indirect branch", ops, branches),
            (Operations, "vector_ops_per_branch", "vector ops (FP & int) per conditional/indirect branch", vectors, branches),
            (Operations, "vector_ops_per_flop", "vector ops (FP & int) per flop", vectors, flops),
            (Operations, "vector_ops_per_op", "vector ops (FP & int) per op", vectors, ops),
            (Operations, "ops_per_instruction", "ops per instruction", ops, instructions),
            (Bytes, "bytes_per_flop", "bytes per flop", bytes, flops),
            (Bytes, "bits_per_flop_bit", "bits per flop bit", bits, flop_bits),
            (Bytes, "bytes_per_op", "bytes per op", bytes, ops),
            (Bytes, "bits_per_op_bit", "bits per (non-memory) op bit", bits, op_bits),
            (UniqueBytes, "unique_bytes_per_flop", "unique bytes per flop", unique, flops),
            (UniqueBytes, "unique_bits_per_flop_bit", "unique bits per flop bit", unique_bits, flop_bits),
            (UniqueBytes, "unique_bytes_per_op", "unique bytes per op", unique, ops),
            (UniqueBytes, "unique_bits_per_op_bit", "unique bits per (non-memory) op bit", unique_bits, op_bits),
            (UniqueBytes, "bytes_per_unique_byte", "bytes per unique byte", bytes, unique),
        ].into_iter().map(|(section, key, label, above, below)| {
            let value = above.zip(below.filter(|&below| below > 0)).map(|(above, below)| above as f64 / below as f64);
            Ratio { section, key, label, value }
        }).collect()
    }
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
