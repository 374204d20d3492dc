//! Runs a command on the real processor, and counts every instruction that it executes.
//!
//! # The problem
//!
//! Hardware counters need privileges, and differ from one processor to the next. Single-stepping is exact, but stops
//! the program at every instruction. We want exact counts, for a program of which we have only the binary, at close to
//! its own speed, and without the program noticing: it may throw exceptions, catch signals, start threads and
//! processes, and generate code.
//!
//! # The approach
//!
//! This is a dynamic binary translator. It copies the program's code, one straight block at a time, into an *arena*.
//! Each copy also adds one to a counter that belongs to the running thread, and the command's threads run only those
//! copies. What a block costs is worked out once, when it is translated. When a thread ends, its counters are
//! multiplied by those costs.
//!
//! Most translators live inside the program, and must then stand in for its loader, its threads and its signals. This
//! one lives in our own process, and controls the command through `ptrace`. The arena and the counters are memory
//! that both processes have mapped, so we can add code while the program runs, and read the counts after it has been
//! killed. The kernel still loads programs, starts threads and builds the frames of signals.
//!
//! A stop for the tracer is slow, so translated blocks jump straight to each other. A thread stops only when it needs
//! a block that is missing, meets a marker, gets a signal, or makes a system call that a seccomp filter picks out.
//! If the program does something that would make the counts wrong, it is killed, and there are no counts.
//!
//! # Where to read on
//!
//! `launch` starts the command, and `tracer` is the loop that answers its stops. `thread` handles the stops of one
//! thread, and `counters` sums what it has done. `cache` decides what to translate, and links the translations. The
//! machine code itself is written by `crate::arch`.

mod address_space;
mod cache;
mod counters;
mod launch;
mod options;
mod program_code;
mod relay;
mod remote_calls;
mod seccomp;
mod shared_memory;
mod system_calls;
mod thread;
mod tracee;
mod tracer;

pub use options::{Options, Sections};
pub use tracee::End;
pub use tracer::Run;

use anyhow::Result;
use std::ffi::OsString;

/// Runs `command` with this process's files, folder and environment, and counts what it executes.
///
/// The calling thread must have no other children, because the tracer waits for all of them.
pub fn count(command: &[OsString], options: Options) -> Result<Run> {
    let first_thread = launch::launch(command)?;
    tracer::Tracer::new(first_thread, options)?.run()
}
