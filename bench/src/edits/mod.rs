//! Measures `cere try`: how true and how quick it is on real edits, whether it catches wrong ones, and how it does as a gate.

mod gate;
mod improvements;
mod mutations;
mod real;
mod subject;

use crate::folder::Folder;
use crate::programs::Program;
use crate::summary::Results;
use anyhow::Result;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Part {
    /// Optimising edits, against the programs that are really built with them
    Real,
    /// The time of a try, for a run and for one that is ten times as long
    Long,
    /// Seeded mutations that change the output
    Mutations,
    /// Harmless edits and slowdowns under --max-slowdown, beside a load
    Gate,
}

pub fn measure(part: Part, programs: &[&Program], root: &Folder, rounds: u32) -> Result<Results> {
    match part {
        Part::Real => real::measure(programs, root, rounds),
        Part::Long => real::measure_long_run(root),
        Part::Mutations => mutations::measure(programs, root),
        Part::Gate => gate::measure(root, rounds),
    }
}
