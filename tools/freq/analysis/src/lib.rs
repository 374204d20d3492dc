//! Counts how often each block of a CUDA kernel runs in one launch, without running the kernel.
//!
//! Most branches of a kernel depend only on the thread's indices, the launch's shape, the scalar arguments and the
//! counters of loops. We call those *static*, and their outcome is known before the kernel runs. [`Flow::of`] sets
//! aside the other branches, which depend on data, and [`count`] counts what remains by one of two exact methods:
//!
//! - `closed` turns the conditions into sets of integer points, which `lattice` sums by formula. Its time does not grow
//!   with the launch, but it gives up on conditions that are far from linear. It also gives [`formulas`].
//! - `enumerate` evaluates the conditions for one warp after another. It takes any condition, but not any size.
//!
//! Nothing is estimated: a launch that neither method finishes in time is an error.
#![forbid(unsafe_code)]

mod closed;
mod conditions;
mod count;
mod cuts;
mod enumerate;
mod error;
mod flow;
mod interpreter;
mod lattice;
mod launch;
mod nest;
mod scalar;
mod tally;

pub use closed::{Formulas, formulas};
pub use conditions::{ConditionGraphs, condition_graphs};
pub use count::{Counts, Method, Options, count};
pub use cuts::Cause;
pub use error::Error;
pub use flow::{Dependence, Flow};
pub use launch::{Launch, Shape, parse_argument, show_argument};
pub use nest::runs_no_more_than;
pub use tally::Warps;
