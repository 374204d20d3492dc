//! What a user sees of branch fusion: the wrappers' flag `--branch-fusion`, and the command `cere size`.
//!
//! The fusion itself happens in the compiler's plugin, which follows the plans of [`cere_fuse`].
#![forbid(unsafe_code)]

mod embedded;
mod size;
mod wrapper;

pub use embedded::PLUGIN;
pub use size::{Arguments, run};
pub use wrapper::extend_compilation;
