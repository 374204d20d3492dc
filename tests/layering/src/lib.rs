//! Tests that crates depend only on lower layers, and that no modules form a cycle.
//!
//! The tests read the sources, and build none of them. They have a crate of their own, so that
//! `cargo test -p cere-layering` takes seconds.
#![cfg(test)]

mod crates;
mod cycles;
mod modules;
mod workspace;
