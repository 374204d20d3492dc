//! One row of the file of winners.

use crate::rows::DEFAULT_ID;
use crate::{LOG_NAME, sheet};
use anyhow::{Context, Result, anyhow, ensure};
use cere_console::log;
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::{Cells, Tuning};
use cere_dumps_format::replay::fraction;
use cere_dumps_format::source::Fingerprint;
use cere_pipeline::catalogue::Catalogue;
use std::collections::BTreeSet;
use std::path::Path;

/// The columns are written in this order.
pub const HEADER: &str = "Region,Id,Mid_end,Back_end,Cycles,Original_cycles,Tolerance,Source";
/// The columns are read in this order, in which those that every file must have come first.
pub const COLUMNS: [&str; 8] =
    ["Region", "Mid_end", "Back_end", "Id", "Cycles", "Original_cycles", "Tolerance", "Source"];
pub const REQUIRED_COLUMNS: usize = 3;
const DEFAULT_FLAGS: &str = "default";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Winner {
    /// Its line in the file that it was read from.
    pub line: u64,
    /// A full name, or `FILE:LINE`.
    pub region: String,
    pub id: String,
    pub cells: Cells,
    pub cycles: Option<f64>,
    pub original_cycles: Option<f64>,
    /// The relative error that its floating-point results were allowed.
    pub tolerance: Option<f64>,
    /// The sources that it was verified on, if those are known.
    pub verified: Vec<Fingerprint>,
}

impl Winner {
    pub fn keeping_default_flags(region: String, cycles: Option<f64>) -> Self {
        let cells = Cells { mid_end: DEFAULT_FLAGS.into(), back_end: DEFAULT_FLAGS.into() };
        Self { region, id: DEFAULT_ID.into(), cells, cycles, original_cycles: cycles, ..Self::default() }
    }

    /// Returns `None` for flags that have not been timed, such as those that were typed over the default row.
    pub fn speedup(&self) -> Option<f64> {
        // A spreadsheet may write the id as -1.0.
        if self.id.parse::<f64>().ok() == DEFAULT_ID.parse().ok() {
            return None;
        }
        Some(self.original_cycles? / self.cycles?)
    }

    pub fn tuning(&self) -> Tuning {
        Tuning { cells: self.cells.clone(), verified: self.verified.clone() }
    }

    /// Returns the file of a row that names its region as `FILE:LINE`.
    pub fn file(&self) -> Option<&Path> {
        let (file, line) = self.region.rsplit_once(':')?;
        line.parse::<u32>().is_ok().then_some(Path::new(file))
    }

    /// Where `FILE:LINE` fits several regions, one that is `preferred` wins. A part of a name is not enough.
    pub fn find_region(&self, catalogue: &Catalogue, preferred: &BTreeSet<RegionId>) -> Result<RegionId> {
        let region = catalogue.find(&self.region, preferred)?;
        let name = &catalogue[region].name;
        ensure!(
            self.file().is_some() || *name == self.region,
            "no region is called `{}`. Give a full name, such as {name}, or FILE:LINE",
            self.region
        );
        Ok(region)
    }

    pub(super) fn has_flags(&self) -> bool {
        let Cells { mid_end, back_end } = &self.cells;
        mid_end.split_whitespace().chain(back_end.split_whitespace()).any(|word| word != DEFAULT_FLAGS)
    }

    /// The row's cells are in the order of [`COLUMNS`].
    pub(super) fn parse(path: &Path, (line, cells): sheet::Row<8>) -> Result<Self> {
        let [region, mid_end, back_end, id, cycles, original_cycles, tolerance, source] = cells;
        let place = sheet::place(path, line);
        ensure!(!region.is_empty(), "{place}: the row names no region");
        let tolerance = parse_tolerance(&tolerance, &place)?;
        let verified: Option<_> = source.split_whitespace().map(Fingerprint::parse).collect();
        let verified = verified.with_context(|| {
            format!("{place}: `{source}` under Source is not what cere wrote there. Tune again, or empty that cell")
        })?;
        Ok(Self {
            line,
            region,
            id,
            cells: Cells { mid_end, back_end },
            cycles: parse_cycles(&cycles, &place),
            original_cycles: parse_cycles(&original_cycles, &place),
            tolerance,
            verified,
        })
    }

    /// The cells are in the order of [`HEADER`].
    pub(super) fn into_cells(self) -> Vec<String> {
        let number = |value: Option<f64>| value.map(|value| format!("{value:?}")).unwrap_or_default();
        let sources: BTreeSet<_> = self.verified.iter().map(Fingerprint::to_string).collect();
        vec![
            self.region,
            self.id,
            self.cells.mid_end,
            self.cells.back_end,
            number(self.cycles),
            number(self.original_cycles),
            number(self.tolerance),
            Vec::from_iter(sources).join(" "),
        ]
    }
}

fn parse_tolerance(cell: &str, place: &str) -> Result<Option<f64>> {
    if cell.is_empty() {
        return Ok(None);
    }
    let tolerance = fraction(cell).map_err(|advice| anyhow!("{place}: `{cell}` is no tolerance: {advice}"))?;
    Ok((tolerance > 0.0).then_some(tolerance))
}

/// Cycles only serve the prediction, so a cell that a spreadsheet has spoilt is no error.
fn parse_cycles(cell: &str, place: &str) -> Option<f64> {
    let cycles = cell.parse::<f64>().ok().filter(|value| value.is_normal() && *value > 0.0);
    if cycles.is_none() && !cell.is_empty() {
        log::warn(LOG_NAME, format_args!("{place}: `{cell}` is no plain number of cycles, so nothing is predicted"));
    }
    cycles
}
