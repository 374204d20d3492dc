//! Exact counts of the floating-point operations, instructions and bytes that a processor executes.
//!
//! [`count`] runs a command under the translator, and [`sde::read`] takes the same figures from Intel SDE's files.

mod arch;
mod engine;
mod report;
pub mod sde;
mod symbols;
mod tally;

pub use arch::listing::{Flow, Listed, list};
pub use engine::{End, Options, Run, Sections, count};
pub use report::{ClassCount, Function, Report, Thread};
pub use tally::{Class, Flops, Precision, Tally};

/// The sources with which a program marks its sections: each file's name and text.
pub const MARKER_SOURCES: [(&str, &str); 4] = [
    ("cere_markers.h", include_str!("../markers/cere_markers.h")),
    ("cere_markers.c", include_str!("../markers/cere_markers.c")),
    ("cere_markers.f90", include_str!("../markers/cere_markers.f90")),
    ("cere_markers.py", include_str!("../markers/cere_markers.py")),
];
