//! The probes that the preloaded library puts into a program that we have not built.

use crate::RegionId;
use serde::{Deserialize, Serialize};

/// The name of the file of [`Patches`] in a run's folder. If it is there, every process of the run is watched.
pub const PATCHES_FILE: &str = "patches";

/// The most regions in a run with patches. Each takes six times as much of every thread's storage as a compiled probe.
pub const MAX_PATCHES: usize = crate::plan::MAX_REGIONS / 6;

/// Says how to lead one function through a probe. The project's list of functions stores this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Patch {
    /// The path of the executable or the library, without symbolic links.
    pub file: Vec<u8>,
    /// Where in that file the function starts.
    pub offset: u64,
    /// The function's first instructions, which a jump to the probe replaces.
    pub original: Vec<u8>,
    /// The same instructions and a jump to the rest, encoded as if they stood at the function's own address.
    pub moved: Vec<u8>,
    /// The offsets in `moved` of the 32-bit distances that change with its address.
    pub distances: Vec<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Patches(pub Vec<(RegionId, Patch)>);
crate::record!(Patches, b"CEREPTCH", "list of patches");
