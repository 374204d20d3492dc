//! The folder `.cere`, in which a project's results are kept.
//!
//! [`Store`] knows every path in it, and hands out a [`Slot`] for each record. [`Origin`] holds the one rule that says
//! whether a stored result is still true of the application.

mod layout;
mod slot;
mod staleness;
mod usage;

pub use layout::{DumpCompanion, Folder, RecordName, RegionRecord, SliceFiles, Store, Topic};
pub use slot::{Slot, Stored};
pub use staleness::{Basis, Freshness, Origin};
pub use usage::Usage;
