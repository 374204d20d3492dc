//! Cuts the hot parts out of a program as *codelets*: executables that replay them from captured memory, and prove that they
//! compute the same result.
//!
//! A *region* is a loop, a function or an OpenMP parallel region. Each time that the program enters one is an *invocation*.
//! A *dump* holds the memory that one invocation touches. A region's codelet holds the dumps of a few *representatives*,
//! each of which stands for the invocations that take about as long.
//!
//! [`open`] turns a [`project::Project`] into two values. The [`Context`] is what every step reads: the project, the
//! catalogue of its regions, and the [`Options`]. The [`Application`] builds and runs. Each of the [`steps`] is a function
//! from those and earlier results to its own result, and [`extract::extract`] takes them in order.
//! `examples/extract.rs` is a whole program that does so.
//!
//! A module uses only those above it in this table.
//!
//! | Modules | Job |
//! |---|---|
//! | [`system`] | Files, child processes and the machine |
//! | [`config`], [`catalogue`], [`toolchain`], [`payloads`] | The user's commands, the regions' names, the compilers, and the parts that travel inside the executable |
//! | [`store`] | Every path in `.cere`, and the rule for staleness |
//! | [`project`], [`wrapper`] | A locked project; the compiler wrapper |
//! | [`records`] | The steps' results, as stored |
//! | [`verdict`] | The pure function that says whether a region matches |
//! | [`options`], [`Context`] | What the steps read |
//! | [`application`] | Building and running, and learning what those depend on |
//! | [`steps`] | The steps |
//! | [`extract`], [`open`] | The steps in order; the ways in |
#![deny(unsafe_code)]

pub mod application;
pub mod catalogue;
pub mod config;
mod context;
mod entry;
pub mod extract;
mod keeper;
mod open;
pub mod options;
pub mod payloads;
pub mod project;
pub mod records;
pub mod steps;
pub mod store;
pub mod system;
pub mod toolchain;
pub mod verdict;
pub mod wrapper;

pub use application::Application;
pub use context::Context;
pub use entry::{run_by_name, run_by_name_with};
pub use open::{LastKnown, open, open_configured, open_last_known, open_traced, open_with_known_inputs};
pub use options::{Options, Reuse};
