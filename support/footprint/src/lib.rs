//! Keeps account of what a command reads and writes, and puts back the inputs that it changed.
//!
//! A result is reused only while its inputs stay the same, so we must know them all, and a command names only a few of
//! them. We also run a program several times, so a checkpoint that it reads and then rewrites must be as it was before each
//! run, and after the last.
//!
//! A preloaded library (the crate `cere-reads`) tells the [`Ledger`] about each operation on a file just before it happens.
//! The ledger is a folder, so the processes of a command need no server, may be on other nodes of a cluster, and leave a
//! usable account if they are killed. Before the first change to a file whose content may matter, the ledger saves a copy.
//! Afterwards it gives the command's [`Footprint`], and can undo a run that has changed its own input.
//!
//! Seccomp's notifications would see static programs too. They were rejected because they change what a program does:
//! a signal can then make any `open` fail, and set-user-ID launchers stop working. Nor do they follow `srun`.
//!
//! `ledger` stores facts and `copies` saves files. `notes` and `cost` use those two inside the watched processes, and `undo` and
//! `summary` use them afterwards.
#![forbid(unsafe_code)]

mod copies;
mod cost;
mod ledger;
mod notes;
mod paths;
mod summary;
#[cfg(test)]
mod tests;
mod tripwire;
mod undo;

pub use cost::{COST_UNIT, Costs};
pub use ledger::{Ledger, hash};
pub use notes::Access;
pub use summary::Footprint;
pub use tripwire::Tripwire;
pub use undo::starts_with;

/// The variable that names the ledger's folder to the preloaded library.
pub const LEDGER_VARIABLE: &std::ffi::CStr = c"CERE_LEDGER";
/// This variable names a program that is started in the place of each compiler. Its first argument is the compiler's path.
pub const COMPILER_WATCHER_VARIABLE: &str = "CERE_COMPILER_WATCHER";
/// That program is started under this name.
pub const COMPILER_WATCHER_NAME: &str = "cere-watch-compiler";
/// This variable names a file, to which a process adds each path that it opens for reading, and a NUL.
pub const READ_LIST_VARIABLE: &str = "CERE_READ_LIST";
