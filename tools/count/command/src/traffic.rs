//! Says which data structures a region uses, and how it walks through them, for `cere explain`.

use crate::region;
use anyhow::Result;
use cere_count::options::Options;
use cere_count::report::{DataStructure, Report};
use cere_tune::weighted::WeightedCodelet;
use serde::Serialize;

/// A structure with this share of the region's bytes is worth the user's attention.
const NOTABLE_PERCENT: f64 = 3.0;

/// The fields of these are those of the JSON.
#[derive(Serialize)]
pub struct Traffic {
    pub bytes_per_invocation: u64,
    /// What `memset`, `memcpy` and `memmove` write is in no other figure.
    pub bulk_bytes_per_invocation: u64,
    pub counted_invocations: usize,
    /// This is false if the region calls code of the application that has no counters.
    pub complete: bool,
    pub data_structures: Vec<StructureTraffic>,
}

#[derive(Serialize)]
pub struct StructureTraffic {
    pub name: String,
    /// Its percentage of the bytes that the region loads and stores, and the percentage of its own that are stored.
    pub percent: f64,
    pub percent_stored: f64,
    pub strides: Option<StrideShares>,
}

/// The percentages of the accesses, by how far they are from the same instruction's last one.
#[derive(Serialize)]
pub struct StrideShares {
    /// At most one element.
    pub adjacent: f64,
    /// A power of two up to 64 elements, as an unrolled loop has too.
    pub regular: f64,
    pub other: f64,
}

fn percent(part: u64, whole: u64) -> f64 {
    (1000.0 * part as f64 / whole as f64).round() / 10.0
}

pub fn traffic(codelet: &WeightedCodelet) -> Result<Traffic> {
    let options = Options::parse(&[], &["-bf-data-structs".into(), "-bf-strides".into()])?;
    let counted = region::count_on_codelet(codelet, &options)?;
    let report = Report::of(counted.tally);
    let counts = report.totals.counts;
    let bytes = counts.bytes();
    let mut data_structures: Vec<_> =
        report.data_structures.into_iter().flatten().map(|one| shares(one, bytes)).collect();
    data_structures.retain(|one| one.percent >= NOTABLE_PERCENT);
    Ok(Traffic {
        bytes_per_invocation: bytes / codelet.invocations().max(1),
        bulk_bytes_per_invocation: (counts.memset_bytes + counts.memcpy_bytes) / codelet.invocations().max(1),
        counted_invocations: codelet.cluster_sizes.len(),
        complete: counted.is_complete,
        data_structures,
    })
}

fn shares(DataStructure { description, usage, .. }: DataStructure, all_bytes: u64) -> StructureTraffic {
    let [same, next, regular @ .., other] = usage.strides.unwrap_or_default();
    let parts = [same + next, regular.iter().sum(), other];
    let all: u64 = parts.iter().sum();
    let [adjacent, regular, other] = parts.map(|part| percent(part, all));
    StructureTraffic {
        name: description.trim_start_matches("Variable ").into(),
        percent: percent(usage.bytes(), all_bytes),
        percent_stored: percent(usage.bytes_stored, usage.bytes()),
        strides: (all > 0).then_some(StrideShares { adjacent, regular, other }),
    }
}

impl Traffic {
    pub fn text(&self) -> String {
        let row = |one: &StructureTraffic| {
            let stride = |share: fn(&StrideShares) -> f64| {
                one.strides.as_ref().map_or("-".into(), |all| format!("{:.0}", share(all)))
            };
            [
                format!("{:.1}", one.percent),
                format!("{:.0}", one.percent_stored),
                stride(|all| all.adjacent),
                stride(|all| all.regular),
                stride(|all| all.other),
                one.name.clone(),
            ]
        };
        let headings = [">bytes %", ">stored %", ">stride 0 or 1 %", ">2 to 64 %", ">other %", "data structure"];
        let table = cere_console::table::render(headings, self.data_structures.iter().map(row));
        let scope = if self.complete { "" } else { ", without its calls into other files" };
        let bulk = match self.bulk_bytes_per_invocation {
            0 => String::new(),
            bytes => format!(", and sets or copies {bytes} more"),
        };
        format!(
            "An invocation loads and stores {} bytes in the mean{bulk}{scope}. That is from {} of them, so buffers \
             that take turns may each show only one role.\n{table}",
            self.bytes_per_invocation, self.counted_invocations
        )
    }
}
