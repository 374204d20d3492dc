//! The results of the steps, as plain data with a version.
//!
//! Each record has a function `slot` that gives its place in the store. Records are written with bincode, which keeps no
//! names, so the order and the types of their fields are their format. A new field needs a new version and a migration.

mod captures;
mod census;
mod choice;
mod functions;
mod hot_spots;
mod measured;
mod outlining;
mod profile;
mod rank;
mod refusal;
mod slices;
mod sources;
mod trace;

pub use captures::{CaptureVersion, Captures, Representative, Request};
pub use census::Census;
pub use choice::{Choice, Refused};
pub use functions::{Functions, SampledFunction};
pub use hot_spots::{HotSpots, Line, MachineLoop, Spot};
pub use measured::{Match, Measured};
pub use outlining::OutliningFindings;
pub use profile::Profile;
pub use rank::ChosenRank;
pub use refusal::{Refusal, Refusals};
pub use slices::{ObjectSymbols, PlannedSlice, SliceMember, SlicePlan, SliceUnit, SliceUnits, Slices, Symbol};
pub use sources::{SourceFile, Sources};
pub use trace::{Trace, Traces};
