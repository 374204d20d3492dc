//! What the caller provides, so that programs can be started and timed.

use anyhow::Result;
use std::process::{Child, ExitStatus};

/// The programs that are compared. They are numbered from 0, which is the baseline.
pub trait Programs {
    fn count(&self) -> usize;

    /// Runs a program with no other beside it, and returns the seconds that it took.
    fn run_alone(&mut self, program: usize) -> Result<f64>;

    /// This is called before the programs start together.
    fn begin_round(&mut self) -> Result<()> {
        Ok(())
    }

    /// This is called before each of a program's turns, while the others are stopped.
    fn begin_turn(&mut self, _program: usize) -> Result<()> {
        Ok(())
    }

    /// Starts a process that runs the program as its child, and ends when the program has. It is never stopped itself.
    fn start(&mut self, program: usize) -> Result<Child>;

    /// Fails if the program did not end well. The status is that of the process from [`Programs::start`].
    fn conclude(&mut self, program: usize, status: ExitStatus) -> Result<()>;

    /// This is called when all programs of a round have ended, or have been killed because one failed.
    fn end_round(&mut self) -> Result<()> {
        Ok(())
    }
}
