//! The commands that count bytes and operations as Byfl does.
//!
//! They are reached in two ways. [`run`] serves `cere count` and the converters as commands of `cere`. And the same
//! executable is `bf-clang`, `bf-inst`, `bfmerge` and their kin when it is called by one of those [`names`], which
//! [`run_by_name`] finds out.
//!
//! The other crates in this folder do the work: `pass` adds the counters, `runtime` is linked into the program,
//! `tallies` makes the report, and `converters` read reports.
#![forbid(unsafe_code)]

mod aliases;
mod application;
mod arguments;
mod binary_tools;
mod bitcode;
mod byfl_options;
mod commands;
mod compilers;
mod converters;
mod embedded;
mod printing;
mod region;
mod traffic;

pub use aliases::{names, run_by_name};
pub use arguments::Command;
pub use commands::run;
pub use region::flops_in_ir;
pub use traffic::{Traffic, traffic};
