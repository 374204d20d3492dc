//! The probes that the preloaded library puts into code that the wrappers have not compiled.

use crate::RegionId;
use cere_process::Addr;
use serde::{Deserialize, Serialize};

/// The name of the file of [`Patches`] in a run's folder.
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
    /// The place may also be one call of a function. That then calls the probe, and the moved instruction jumps to the function.
    pub is_call: bool,
    pub start: MovedStart,
}

/// What lets a function run on although a jump has replaced its first instructions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MovedStart {
    /// Those instructions.
    pub original: Vec<u8>,
    /// The same instructions and a jump to the rest, encoded as if they stood at the function's own address.
    pub moved: Vec<u8>,
    /// The offsets in `moved` of the 32-bit distances that change with its address.
    pub distances: Vec<usize>,
}

impl MovedStart {
    /// Returns the moved instructions for the address `at`, unless that is too far from what the `function` refers to.
    pub fn placed(&self, function: Addr, at: Addr) -> Option<Vec<u8>> {
        let shift = i32::try_from(function.0.wrapping_sub(at.0) as i64).ok()?;
        let mut code = self.moved.clone();
        for &offset in &self.distances {
            let field = code.get_mut(offset..)?.first_chunk_mut()?;
            *field = i32::from_le_bytes(*field).checked_add(shift)?.to_le_bytes();
        }
        Some(code)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Patches {
    pub all: Vec<(RegionId, Patch)>,
    /// Otherwise only those processes are watched that hold code which the wrappers have compiled.
    pub are_for_every_process: bool,
}
crate::record!(Patches, b"CEREPTCH", "list of patches");
