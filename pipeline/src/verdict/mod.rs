//! Decides whether a region's codelet can stand for the application, and says why not.
//!
//! A codelet is *verified* when each of its replays leaves the very memory that the application left. That is not enough
//! for a number that users will believe: the replay must also take the time that the application takes. A replay meets other
//! caches and another branch history, and on a shared machine two runs differ by more than the error that we look for. So
//! each replay is timed right after an invocation in the application, on the same core, and the verdict rests on such pairs.
//!
//! A region *matches* when the error and its noise together are within the limit, and when outlining alone has not changed
//! its time by more than that. [`judge`] is the one place that says so. It is a pure function of the [`Evidence`] that the
//! steps have gathered.

mod judge;
mod outcome;
mod reason;
#[cfg(test)]
mod tests;

pub use judge::{Evidence, PlainRun, judge, representatives};
pub use outcome::{Verdict, error, hundredths};
pub use reason::{Cause, Reason, Status, TimingMismatch};
