//! Counts in closed form, in a time that does not grow with the launch.
//!
//! A block runs once for each pair of a thread and some iteration numbers, one for each loop around it, for which the
//! branches before it go the right way. If those branches test linear expressions, the pairs are the integer points
//! of a few polytopes, and [`lattice`](crate::lattice) counts them by formula. But a kernel computes with integers
//! that wrap, and with quotients, masks and `?:`, none of which is linear. The work here is to get from that
//! arithmetic to polytopes without losing exactness. It has three stages:
//!
//! 1. `unfold` goes through the kernel once, for all threads together. Each value becomes a *term* (`terms`): an
//!    expression in the thread's indices and the iteration numbers. Each block gets the *scopes* in which it runs: a
//!    scope is all threads, narrowed by conditions and multiplied by the iterations of loops.
//! 2. `scopes` turns a scope into disjoint *cells* (`cell`), which are polytopes. The `evaluator` tries to make a term
//!    linear on a cell. If the term wraps or tests something within the cell, the cell is split there, and both
//!    parts are tried again. `operations` has the rule for each operation, and `trips` the rule for loops.
//! 3. `counts` adds the sizes of each block's cells, `warps` counts the warps that have a lane in them, and `formula`
//!    leaves some arguments unsummed, to give each count as an expression.
//!
//! Whatever does not fit, such as a hash of the index, ends in a [`GiveUp`](crate::lattice::GiveUp), and never in an
//! approximation.

mod cases;
mod cell;
mod counts;
mod evaluator;
mod formula;
mod formula_text;
mod induction;
mod operations;
mod scopes;
mod terms;
mod threshold;
mod trips;
mod unfold;
mod warps;

pub use counts::tally;
pub use formula::{Formulas, formulas};
