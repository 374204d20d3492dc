//! The tools of Byfl's manual. They read the text that a counting program prints, whether Byfl or we built it.
//!
//! [`reports`] picks each process's lines out of a program's output, and [`merge`] takes statistics over them.
//! [`profile`] reads their table of functions, which [`callgrind`] and [`hpctoolkit`] write for those viewers.
#![forbid(unsafe_code)]

pub mod callgrind;
pub mod hpctoolkit;
pub mod merge;
pub mod profile;
pub mod reports;
