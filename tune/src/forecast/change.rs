//! What a forecast is made for.

use crate::hybrid::Tunings;
use cere_dumps_format::RegionId;
use std::collections::BTreeSet;

pub enum Change<'a> {
    /// The compiler gets more flags for the units that hold these regions. With `None`, it does for every hot unit.
    Flags { flags: &'a [&'a str], regions: Option<&'a BTreeSet<RegionId>> },
    /// Some regions have flags of their own, as `cere hybrid` builds them.
    Regions(&'a Tunings),
}

impl Change<'_> {
    pub(super) fn regions(&self) -> Option<BTreeSet<RegionId>> {
        match self {
            Self::Flags { regions, .. } => regions.cloned(),
            Self::Regions(tunings) => Some(tunings.keys().copied().collect()),
        }
    }
}
