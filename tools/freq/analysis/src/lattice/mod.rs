//! Counts the integer points that satisfy a set of linear inequalities, without visiting them.
//!
//! The threads that pass `blockIdx.x * 256 + threadIdx.x < n`, and the iterations of a triangular loop nest, are the
//! integer points of a polytope. A launch can have 2^60 of them, so their number must come from a formula, and it must
//! be exact. This module knows nothing of kernels. It has these parts:
//!
//! - An [`Affine`] is a linear expression, and a [`System`] is a box of variables cut by such expressions, which are
//!   called its *rows*. A quotient by a constant is a variable with two rows, so it stays linear.
//! - [`count`] and [`Sum`] sum a [`Polynomial`] over a system's points, one variable at a time. Variables that are left
//!   unsummed give a count as a formula.
//! - [`project`] and [`count_union`] count the points of a system's shadow on some of its variables, which is how
//!   lanes become warps.
//!
//! The methods split a problem into cases where its factors are awkward, so they are quick for the small factors that
//! kernels have, but can take exponential time. Every long computation therefore has a deadline, and all arithmetic is
//! checked: the result is either exact or a [`GiveUp`].

mod affine;
mod bounds;
mod give_up;
mod polynomial;
mod project;
mod sum;
mod system;
#[cfg(test)]
mod tests;

pub use affine::{Affine, Floor, Variable};
pub use bounds::Bounds;
pub use give_up::{GiveUp, OVERFLOW, Result, check_time};
pub use polynomial::Polynomial;
pub use project::{count_union, project};
pub use sum::{Piece, Sum, count};
pub use system::System;
