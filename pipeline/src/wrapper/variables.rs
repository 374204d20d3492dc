//! The variables by which CERE's users add flags to every compilation.
//!
//! The library only notices when they change, since that makes earlier results stale. The `cere` command's own wrapper
//! turns them into flags.

use cere_dumps_format::plan::Cells;

/// The two variables, as a message names them.
pub const NAMES: &str = "CERE_MIDEND_FLAGS and CERE_BACKEND_FLAGS";

/// Returns the variables' values as a row of flags, or `None` if both are empty.
pub fn cells() -> Option<Cells> {
    let read = |name| std::env::var(name).unwrap_or_default().trim().to_owned();
    let cells = Cells { mid_end: read("CERE_MIDEND_FLAGS"), back_end: read("CERE_BACKEND_FLAGS") };
    (cells != Cells::default()).then_some(cells)
}

/// Returns the variables' part of a build's fingerprint, which is empty unless one is set. Stored results hold a hash
/// of this text, so it must not change.
pub fn setting() -> String {
    cells().map(|cells| format!("{cells:?}")).unwrap_or_default()
}
