//! The plan of a build in which regions keep CERE's names. `cere instrument` and the builds that `CERE_MODE` steers use
//! it.

use crate::RegionId;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    /// Each of these regions becomes a function of that name.
    pub regions: BTreeMap<RegionId, String>,
    pub around: Around,
}

/// What stands around each region's call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Around {
    Nothing,
    /// The region gets the probes of an outlined build. The object also holds the [`tag`] and the region's id.
    Probes,
    /// The region's call stands between calls of [`ENTER`] and [`LEAVE`].
    Markers(Markers),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Markers {
    /// The arguments by which the linker finds the four [`MARKERS`]. If there are none, the built-in timer stands in.
    pub library: Vec<OsString>,
    /// The invocation to time, or zero for all.
    pub invocation: u32,
    /// Whether the whole run is timed as one region, `main`.
    pub whole_run: bool,
}

/// This and [`LEAVE`] are weak symbols of the executable. It takes a word for its own use, the region's name, and room
/// for [`VISIT_WORDS`] words, which last until `LEAVE` gets them.
pub const ENTER: &str = "__cere_region_enter";
pub const LEAVE: &str = "__cere_region_leave";
pub const VISIT_WORDS: usize = 3;

/// The functions that a timing library exports.
pub const MARKERS: [&str; 4] =
    ["cere_markerInit", "cere_markerClose", "cere_markerStartRegion", "cere_markerStopRegion"];

/// Returns the text that stands before a region's id in an object, by which the id is found from the region's name.
pub fn tag(name: &str) -> String {
    format!("cere captures {name} as ")
}
