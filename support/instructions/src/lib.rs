//! Says what machine instructions do: their class, their floating-point operations and the bytes that they move.
//!
//! `cere flops` multiplies each instruction's [`Cost`] by how often it ran, and adds that up in a [`Tally`].
//! `cere check` uses [`list`] to compare two builds of a loop, class by class.
//! `cere extract` uses [`x86_64::entry`] to make room for a probe in a program that it has not built.
#![forbid(unsafe_code)]

mod cost;
mod tally;
pub mod x86_64;

pub use cost::{Class, Cost, Precision};
pub use tally::{Flops, Tally};
pub use x86_64::listing::{Flow, Listed, backward_jumps, list, vector_bits};
