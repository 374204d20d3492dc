//! Made-up trials for the tests of this crate.

use crate::history::{Effort, Entry, Job, Outcome, Status};
use crate::speedup::Speedup;
use cere_dumps_format::Cycles;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::region::digest;

pub fn cells(mid_end: &str) -> Cells {
    Cells { mid_end: mid_end.into(), back_end: String::new() }
}

/// A verified speed-up, known to within about 1%.
pub fn timed(speedup: f64) -> Outcome {
    Outcome::Timed(Speedup { centre: speedup.ln(), spread: 0.01 }, Cycles(1))
}

pub fn wrong_result() -> Outcome {
    Outcome::Failed(Status::WrongResult, "a byte differs".into())
}

/// A trial that took one second. Every row has a machine code of its own.
pub fn entry(mid_end: &str, effort: Effort, outcome: Outcome) -> Entry {
    Entry { job: Job::first(cells(mid_end), effort), code: Some(digest(mid_end.as_bytes())), outcome, seconds: 1.0 }
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64) {
    assert!((found - expected).abs() < 1e-6, "{found} is not {expected}");
}
