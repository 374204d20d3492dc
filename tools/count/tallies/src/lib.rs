//! Counts of bytes and operations in optimised IR, by Byfl's rules.
//!
//! The plugin cuts each function into straight *segments*, prices each one, and saves the prices in a [`table::Unit`].
//! The program only counts how often some segments and edges run. [`tally::Tally`] derives the others, and multiplies.
//! Nothing here needs the linked runtime: a unit and its slots are enough to make a [`report::Report`].
#![deny(unsafe_code)]

pub mod abi;
pub mod cost;
pub mod flow;
pub mod numbers;
pub mod options;
pub mod report;
pub mod table;
pub mod tally;
pub mod text;

/// The wrappers' options for the plugin, one a line. The plugin counts when this is set.
pub const PLUGIN_OPTIONS: &str = "CERE_COUNT_OPTIONS";
/// Where each process saves its [`tally::Tally`], in place of printing a report.
pub const TALLY_FOLDER: &str = "CERE_COUNT_FOLDER";
/// The extension of those files. An empty one belongs to a process that has not reported.
pub const TALLY_EXTENSION: &str = "counts";
/// In a region's variant, what the table of calls has for those through a pointer.
pub const INDIRECT_CALLEE: &str = "functions called through a pointer";
