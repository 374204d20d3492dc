//! Captures invocations of several regions in one run, and packs them into dumps.
//!
//! The preloaded library does the capturing, and leaves raw pages in the run's folder. This step decides what to ask for,
//! compresses what comes back into the store, and notes for each invocation that it has a dump or why it has none.

mod dispute;
mod names;
mod packing;
mod run;
mod traced;
mod untraced;

pub(super) use packing::{DumpWriter, is_portable};
pub use run::CaptureRun;
pub use traced::{Retry, capture, capture_representatives, capture_with_slices};
pub use untraced::{capture_untraced, untraced_dumps};
