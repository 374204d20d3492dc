//! The choices that `cere` makes, as pure functions of what it has measured.
//!
//! The modules are listed in the order in which an extraction uses them.
//!
//! | Module | The question that it answers |
//! |---|---|
//! | [`teams`] | How much of the run's time do the samples of an OpenMP team stand for? |
//! | [`sight`] | Did the sampler see all of the processor time? |
//! | [`hot`] | Which regions are worth examining? |
//! | [`invocations`] | Which few invocations stand for all of a region's? |
//! | [`sampling`] | Which invocations should be timed beside a replay, and how many? |
//! | [`pairs`] | How far is the replay's time from the application's, and how sure is that? |
//! | [`fit`] | Is that close enough for the region to match? |
//! | [`select`] | Which of the matching regions stand for the run? |
//! | [`slice_steps`] | Which regions' invocations are the steps of slices? |
//! | [`strata`] | Which stretches of the run should a change be timed on? |
#![forbid(unsafe_code)]

pub mod fit;
pub mod hot;
pub mod invocations;
pub mod pairs;
pub mod sampling;
pub mod select;
pub mod sight;
pub mod slice_steps;
pub mod strata;
pub mod teams;

#[cfg(test)]
mod testing {
    #[track_caller]
    pub fn assert_near(found: f64, expected: f64) {
        assert!((found - expected).abs() <= 1e-9 * expected.abs(), "{found} in place of {expected}");
    }
}
