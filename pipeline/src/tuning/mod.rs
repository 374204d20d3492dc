//! Tries rows of flags on a codelet: compiles its region's IR with each, and has workers verify and time the result.
//!
//! All of it starts from a codelet file, so an exported one serves as well as a project, here or on a cluster's node.

pub mod compile;
pub mod journal;
pub mod local;
pub mod report;
pub mod sizes;
pub mod slurm;
pub mod subject;
pub mod winners;

use anyhow::Result;
use cere_tune::history::{Entry, Job};
use std::collections::BTreeSet;

pub const MODULE: &str = "Tune";

/// Where a region's variants are tried.
pub trait Executor {
    /// How many jobs keep it busy.
    fn width(&self) -> usize;

    /// Hands `record` each job's entry as soon as it is known. The machine codes in `timed` are not timed again.
    fn run(&mut self, jobs: &[Job], timed: &BTreeSet<u64>, record: &mut dyn FnMut(Entry) -> Result<()>) -> Result<()>;
}
