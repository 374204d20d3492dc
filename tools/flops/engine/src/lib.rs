//! Exact counts of the floating-point operations, instructions and bytes that a processor executes.
//!
//! [`count`] runs a command under a binary translator, and [`sde::read`] takes the same figures from the files of
//! Intel's emulator. Both give a [`Report`]. What each instruction counts for is decided in `cere_instructions`.

mod arch;
mod report;
pub mod sde;
mod symbols;
mod translator;

pub use cere_instructions::Tally;
pub use report::{ClassCount, Function, Report, Thread};
pub use translator::{End, Options, Run, Sections, count};

/// The name and the text of each source file with which a program can mark its sections.
pub const MARKER_SOURCES: [(&str, &str); 4] = [
    ("cere_markers.h", include_str!("../markers/cere_markers.h")),
    ("cere_markers.c", include_str!("../markers/cere_markers.c")),
    ("cere_markers.f90", include_str!("../markers/cere_markers.f90")),
    ("cere_markers.py", include_str!("../markers/cere_markers.py")),
];
