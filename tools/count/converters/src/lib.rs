//! The tools of Byfl's manual. They read the text that a counting program prints, whether Byfl or we built it.
//!
//! [`reports`] picks each process's lines out of a program's output, and [`merge`] takes statistics over them.
//! [`profile`] reads their table of functions, which [`callgrind`] and [`hpctoolkit`] write for those viewers.
//!
//! The tables of the binary output become a profile too, or a [`csv`] file, a [`spreadsheet`] or a [`database`]. [`misses`] reads
//! the dumps of the caches' model.
#![forbid(unsafe_code)]

pub mod callgrind;
pub mod csv;
pub mod database;
pub mod hpctoolkit;
pub mod merge;
pub mod misses;
pub mod profile;
pub mod reports;
pub mod spreadsheet;
