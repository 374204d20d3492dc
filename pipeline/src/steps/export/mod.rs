//! Writes a codelet as one file that can be passed on.

mod destination;
mod file;
pub mod variables;

pub use destination::{check_is_regular, check_is_replaceable, check_not_owned};
pub use file::{Exported, export, install, needed_glibc};
