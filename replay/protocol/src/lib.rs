//! How `cere`, or a codelet's own `main`, talks to the loader.
//!
//! A *worker* is a process of the loader that holds one captured invocation in memory. Its parent starts it through
//! [`Worker`], sends it one [`Request`] at a time, and gets a [`Reply`] to each. A worker that has been asked to try
//! variants takes an [`Order`] in place of each request. Every message is a framed record on the worker's standard
//! input or output.
//!
//! An exported codelet keeps the loader that it was exported with, so requests and replies only ever gain variants at
//! the end. Orders always go to the loader of the `cere` that sends them, and may change freely.
#![deny(unsafe_code)]

mod fault;
mod orders;
mod requests;
mod sampling;
mod slices;
pub mod watch;
mod worker;

pub use fault::Fault;
pub use orders::{CounterOffsets, CounterRuntime, Finding, Order, Series, Setup};
pub use requests::{Blanked, Reply, Request, Threads, Timing, Turn};
pub use sampling::Sampling;
pub use slices::{
    CapturedSymbol, Check, Comparison, Conditions, DEBUGGED_UNITS, DebuggedUnits, GDB_COMMANDS, Leniency, UnitObject,
};
pub use worker::{MARKERS, Worker};
