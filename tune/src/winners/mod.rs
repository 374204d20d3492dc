//! The file of winning flags, which `tune` and `flag` write and which a hybrid build reads.
//!
//! A row names one region and its flags. A row that we wrote also says under which tolerance the flags were verified,
//! and on which source. A row without those cells, as a user writes it, is exact and holds for any source.

pub(crate) mod update;
mod winner;

pub use crate::sheet::place;
pub use winner::Winner;

use crate::compile::Compiler;
use crate::sheet;
use anyhow::{Context, Result, anyhow, bail};
use cere_dumps_format::RegionId;
use cere_pipeline::catalogue::Catalogue;
use cere_search::flags::Flags;
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use winner::{COLUMNS, REQUIRED_COLUMNS};

/// The file has this name in the store's folder of flags.
pub const FILE_NAME: &str = "regions_flags.csv";

/// Reads the rows that give their region other flags than the application's.
pub fn read(path: &Path) -> Result<Vec<Winner>> {
    let compiler = Compiler::find()?;
    let mut winners = Vec::new();
    for row in sheet::read(path, COLUMNS, REQUIRED_COLUMNS)? {
        let winner = Winner::parse(path, row)?;
        let flags =
            compiler.parse(&winner.cells).map_err(|reason| anyhow!("{}: {reason}", place(path, winner.line)))?;
        if flags != Flags::default() {
            winners.push(winner);
        }
    }
    Ok(winners)
}

/// Works as [`read`] does, and finds the region that each row names.
pub fn of_regions(
    path: &Path,
    catalogue: &Catalogue,
    preferred: &BTreeSet<RegionId>,
) -> Result<BTreeMap<RegionId, Winner>> {
    let mut winners = BTreeMap::new();
    for winner in read(path)? {
        let place = place(path, winner.line);
        let region = winner.find_region(catalogue, preferred).with_context(|| place.clone())?;
        if winners.insert(region, winner).is_some() {
            bail!("{place}: an earlier row has this region too. Remove one of them");
        }
    }
    Ok(winners)
}

/// Returns the relative error within which a program that holds all of these must give its results.
pub fn widest_tolerance<'a>(winners: impl IntoIterator<Item = &'a Winner>) -> Option<f64> {
    winners.into_iter().filter_map(|winner| winner.tolerance).reduce(f64::max)
}
