//! Counts of bytes and operations in optimised LLVM IR, by the rules of Byfl's manual.
//!
//! Counting each instruction as it runs would be slow, so most of the work is done before and after the run:
//!
//! 1. The plugin cuts each function into straight *segments*, and works out what one execution of each costs. It saves
//!    those prices in the compiled file, as a [`table::Unit`].
//! 2. The program only counts how often some of the segments and edges run, in 64-bit counters that we call *slots*.
//! 3. A [`tally::Tally`] derives how often the others ran (see [`flow`]), and multiplies by the prices.
//! 4. A [`report::Report`] holds the figures that users see, and [`text`] and [`binary`] write it as Byfl does.
//!
//! The plugin, the runtime and the command all use this crate. Nothing here needs the linked runtime: a unit and its
//! slots are enough to make a report.
#![deny(unsafe_code)]

pub mod abi;
pub mod binary;
pub mod blocks;
pub mod cache;
pub mod cost;
pub mod flow;
pub mod histogram;
pub mod numbers;
pub mod options;
pub mod report;
pub mod structures;
pub mod table;
pub mod tally;
pub mod text;

/// The variable in which the wrappers give the plugin its options, one a line. The plugin counts only if it is set.
pub const PLUGIN_OPTIONS: &str = "CERE_COUNT_OPTIONS";
/// The variable that names a folder. If it is set, each process saves its [`tally::Tally`] there, and prints no report.
pub const TALLY_FOLDER: &str = "CERE_COUNT_FOLDER";
/// The extension of the files in that folder. An empty one belongs to a process that has not reported.
pub const TALLY_EXTENSION: &str = "counts";
/// When a region is counted on its codelet, the table of calls has the calls through a pointer under this name.
pub const INDIRECT_CALLEE: &str = "functions called through a pointer";
