//! Builds the hybrid, checks its results against the plain build's, and times the two.
//!
//! A *hybrid* is the application built with each region's winning flags. It stays only if it has the plain results and is not
//! slower. After any other outcome, an error included, the plain program is built again.

mod builds;
mod race;
mod sides;
mod trial;

pub use builds::Tunings;
pub use trial::{Demands, Trial, try_hybrid};
