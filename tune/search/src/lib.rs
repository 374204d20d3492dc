//! The decisions of tuning, as pure functions. Nothing here compiles or runs anything: `cere-tune` does that.
//!
//! A *row* is a set of flags, and a *variant* is a region compiled with a row.
//!
//! - [`flags`] says what the words of a row mean, and [`knobs`] lists the flags that the search combines.
//! - [`speedup`] turns paired times into a speed-up with its interval.
//! - [`history`] holds what has been tried, and pools the trials of each machine code.
//! - [`search`], [`smallest`] and [`list`] each read a history and say what to try next.
//! - [`from_slices`] says what the times of slices mean for the whole application. For a codelet alone, [`from_regions`] works
//!   that out from the regions' speed-ups.
//! - [`recipes`] chooses the flags of the whole program. [`climb`] chooses those of each file, from among the [`moves`].
#![forbid(unsafe_code)]

pub mod climb;
pub mod flags;
pub mod from_regions;
pub mod from_slices;
pub mod fusion;
pub mod history;
pub mod knobs;
pub mod list;
mod model;
pub mod moves;
mod old_passes;
pub mod recipes;
pub mod search;
pub mod smallest;
pub mod speedup;
#[cfg(test)]
mod testing;
