//! Plans branch fusion, which makes code smaller by keeping one copy of what the two sides of a branch share.
//!
//! This crate knows nothing of LLVM. The compiler's plugin describes one function as a [`code::Code`], and asks for a
//! [`plan::Plan`], which says what to emit and estimates the bytes that this saves. The plugin then carries the plan
//! out on a copy of the function, and keeps the copy only if it really compiles to less.
//!
//! A plan is made in these steps:
//!
//! 1. [`fork`] finds two sides, of which only one runs at a time.
//! 2. A [`Technique`] proposes which blocks of the two sides to pair. `melding` pairs regions of the same shape, and
//!    `multiple_exits` pairs similar blocks of sides that have any shape.
//! 3. `assemble` turns a set of pairs into a plan: `align` pairs the instructions of each two blocks, `partners`
//!    finds the values that can share a variable, and `estimate` sums the saving.
//! 4. `planner` leaves out the pairs that cost more than they save.
//!
//! Throughout, an array of two holds one thing for each side, and the *selector* is the truth value by which fused
//! code knows which side is running.
#![forbid(unsafe_code)]

mod align;
mod arch;
mod assemble;
pub mod code;
mod estimate;
pub mod fork;
mod melding;
mod multiple_exits;
pub mod note;
mod partners;
pub mod plan;
mod planner;
mod technique;
#[cfg(test)]
mod tests;

pub use planner::plan;
pub use technique::{FLAG, Technique};

/// The pass's name in `opt`'s pipelines. A technique may follow it, between `<` and `>`.
pub const PASS: &str = "branch-fusion";
/// The environment variable in which a wrapper names the technique to the plugin.
pub const TECHNIQUE: &str = "CERE_FUSION_TECHNIQUE";
/// The environment variable that holds `-Os` or `-Oz`, for a front end that does not mark functions so itself.
pub const SIZE_LEVEL: &str = "CERE_FUSION_LEVEL";
/// The environment variable that is set under `-flto`, so that the compiler leaves fusion to the linker.
pub const AT_LINK: &str = "CERE_FUSION_AT_LINK";
/// The environment variables by which a wrapper or `cere size` asks the plugin for something.
pub const VARIABLES: [&str; 4] = [TECHNIQUE, SIZE_LEVEL, AT_LINK, note::WANTED];
/// The environment variable by which tests have the plugin fuse whatever it can, even if the code grows.
pub const REGARDLESS: &str = "CERE_FUSION_REGARDLESS";
