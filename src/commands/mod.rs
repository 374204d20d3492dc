//! One module for each command, or for a few that belong together. Each declares its arguments, calls a library, and prints.

pub mod by_hand;
pub mod capture;
pub mod check;
pub mod compare;
pub mod configure;
pub mod doctor;
pub mod explain;
pub mod export;
pub mod extract;
pub mod hybrid;
pub mod inspect;
pub mod instrument;
pub mod io_checker;
pub mod manuals;
mod portable;
pub mod regions;
pub mod replay;
pub mod report;
pub mod scale;
pub mod ship;
mod stages;
pub mod status;
pub mod trace;
pub mod try_edit;
pub mod tune;
