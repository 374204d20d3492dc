//! What a session asks of the place where variants are tried.

use anyhow::Result;
use cere_search::history::{Entry, Job};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::PathBuf;

/// Takes the entry of a trial that has ended.
pub type Recorder<'a> = &'a mut dyn FnMut(Entry) -> Result<()>;

/// Compiles, verifies and times the variants of one region.
pub trait Executor {
    /// Tells how many jobs keep it busy.
    fn width(&self) -> usize;

    /// Hands `record` each job's entry as soon as it is known. The machine codes in `timed` are not timed again.
    fn run(&mut self, jobs: &[Job], timed: &BTreeSet<u64>, record: Recorder) -> Result<()>;
}

/// What holds for every variant of one command.
#[derive(Clone, Serialize, Deserialize)]
pub struct Conditions {
    /// The relative error that floating-point results may have.
    pub tolerance: Option<f64>,
    /// The user's edit of the IR, which variants are compiled from. The baseline keeps the application's IR.
    pub edited_ir: Option<Vec<u8>>,
    /// The folder of compiled variants.
    pub cache: PathBuf,
}
