//! The tools of Byfl's manual. They read the text that a counting program prints, from Byfl or from us.
#![forbid(unsafe_code)]

pub mod callgrind;
pub mod hpctoolkit;
pub mod merge;
pub mod profile;
pub mod reports;
