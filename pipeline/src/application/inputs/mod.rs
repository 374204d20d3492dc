//! What a run depends on: files, their absence, the names in folders, and variables.
//!
//! The inputs are known only after a run, so the basis that results are made on cannot be a hash of them. It is a number
//! that is drawn anew whenever the known inputs have changed, and each run adds what it has read to the record that carries
//! that number.

mod named;
mod observed;
mod record;
mod unlisted;

pub use record::{ChangedMeanwhile, RunInputs};
