//! Times whole programs against each other on a machine whose speed drifts.
//!
//! Two runs of one program, taken one after the other, can differ by tens of percent, because the machine's other users
//! come and go. So the programs run together, and take short turns: one computes while the others are stopped. Every
//! drift then slows them all alike, and cancels in the ratio of their times. Bulej and others call the idea duet
//! benchmarking.
//!
//! Turns give a false time for some programs, such as one that mostly waits: its waiting goes on while it is stopped.
//! [`Habits`] finds those in an ordinary run, and they are timed in whole runs that alternate.
#![forbid(unsafe_code)]

mod comparison;
mod family;
mod habits;
mod interval;
mod programs;
mod round;
mod scripts;

pub use comparison::{Timing, compare};
pub use habits::Habits;
pub use interval::{Precision, Speedup};
pub use programs::Programs;
pub use scripts::Scripts;
