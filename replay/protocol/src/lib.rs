//! How `cere`, or a codelet's own `main`, talks to the loader.
//!
//! A *worker* is a process of the loader that holds one captured invocation in memory. Its parent starts it through
//! [`Worker`], sends it one [`Request`] at a time, and gets a [`Reply`] to each. A worker that has been asked to try
//! variants takes an [`Order`] in place of each request. Every message is a framed record on the worker's standard
//! input or output.
//!
//! Both sides are always of one release, so the messages may change freely: `cere` opens an exported codelet's dumps with its
//! own loader. Only [`Fault`] is stored, so it gains variants at the end alone.
#![deny(unsafe_code)]

mod fault;
mod orders;
mod requests;
mod sampling;
mod slices;
pub mod watch;
mod worker;

pub use fault::Fault;
pub use orders::{CounterOffsets, CounterRuntime, Finding, Holder, Order, Series, Setup, TRAFFIC_CLASSES, Traffic};
pub use requests::{Blanked, Reply, Request, Threads, Timing, Turn};
pub use sampling::Sampling;
pub use slices::{
    CapturedSymbol, Check, Comparison, Conditions, DEBUGGED_UNITS, DebuggedUnits, GDB_COMMANDS, Leniency, UnitObject,
};
pub use worker::{MARKERS, Starting, Worker};
