//! Runs a command natively, and counts what it executes.
//!
//! The translator lives in this process, and traces the command. The command's threads run only in an arena of
//! translated blocks, which both processes have mapped; each block adds one to a counter of the thread's. A thread
//! stops for the tracer when it needs a block that is missing, gets a signal, or makes one of a few system calls. The
//! kernel does the rest: it loads programs, starts threads and builds the frames of signals. When a thread ends, its
//! counters are multiplied by what each block costs.

mod cache;
mod calls;
mod counters;
mod launch;
mod shared;
mod space;
mod text;
mod thread;
mod tracee;
mod tracer;

pub use tracee::End;

use crate::Report;
use anyhow::Result;
use std::ffi::OsString;

/// Count only between two markers.
#[derive(Clone, Copy, Debug)]
pub struct Sections {
    pub start: u32,
    pub stop: u32,
    /// A marker switches all of its process's threads, and not only the one that meets it.
    pub all_threads: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    pub sections: Option<Sections>,
    /// Read the symbols of what ran, for `Report::functions`.
    pub functions: bool,
    /// Called when the command has ended and left this many processes, which must end too before counts are complete.
    pub on_waiting: Option<fn(usize)>,
}

#[derive(Debug)]
pub struct Run {
    pub report: Report,
    pub end: End,
}

/// Runs `command` with this process's files, folder and environment. The calling thread must have no other children.
/// If the command does what cannot be followed, it is killed, and there are no counts.
pub fn count(command: &[OsString], options: Options) -> Result<Run> {
    tracer::Tracer::new(launch::launch(command)?, options)?.run()
}
