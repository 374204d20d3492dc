//! Decides whether a region matches, that is, whether its codelet's time can be trusted. Every command and the report
//! ask here, so that the word has one meaning.
//!
//! A codelet can mislead in two ways. Its replay may take another time than the region takes in the outlined program,
//! which [`crate::pairs`] measures as an error with a 95% interval. And outlining may have changed the region's time, so
//! that even a perfect replay says little about the program that the user builds. [`Outlining`] estimates that.
//!
//! The two are judged in opposite directions. The error comes from times taken moments apart, and more pairs narrow its
//! interval, so a region must prove itself: its whole interval must be within the limit. The effect of outlining comes
//! from separate runs, between which the machine's speed may drift by tens of percent. The same strictness would reject
//! nearly every region there, so only the part that drift cannot explain is held against it.

/// How well a verified region's replay stands for the plain application. All figures are percentages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fit {
    /// The difference between the replay's time and the application's, as [`error_of_ratio`] gives it.
    pub error: f64,
    /// Half the width of the error's 95% interval. It is `None` when no replay could be paired with the application.
    pub noise: Option<f64>,
    /// The least amount by which outlining has changed the region's time.
    pub outlining: f64,
}

impl Fit {
    /// Returns the smallest `--max-error` at which the region matches. A region whose noise is unknown never matches.
    pub fn bound(self) -> Option<f64> {
        let worst_error = self.error + self.noise?;
        Some(worst_error.max(self.outlining))
    }

    pub fn matches(self, max_error: f64) -> bool {
        self.bound().is_some_and(|bound| bound <= max_error)
    }

    /// Says whether the limit lies inside the interval, so that more pairs could still make the region match.
    pub fn is_undecided(self, max_error: f64) -> bool {
        let may_be_within = self.noise.is_some_and(|noise| self.error - noise < max_error);
        may_be_within && !self.matches(max_error)
    }
}

/// Turns the ratio of two times into their difference, in percent of the larger one.
pub fn error_of_ratio(ratio: f64) -> f64 {
    let smaller_over_larger = ratio.min(1.0 / ratio);
    100.0 * (1.0 - smaller_over_larger)
}

/// A region's time in the plain and in the outlined program, with what is known of the drift between those runs.
pub struct Outlining {
    /// The region's cycles in the plain build, as the profile's samples give them.
    pub plain: f64,
    /// The relative half-width of the 95% interval of `plain`, which follows from the number of samples.
    pub sampling_noise: f64,
    /// The region's cycles in the traced run and in the paired run.
    pub outlined: [f64; 2],
    /// The fastest replays' time over the usual ones'. It shows how much faster this machine can be at a quiet moment.
    pub quiet_share: f64,
    /// The time outside the region in the plain run, over that in the traced run. It is `None` when there is too little
    /// such time to tell.
    pub delay_of_rest: Option<f64>,
}

impl Outlining {
    /// Where nothing shows how busy the machine was during the one plain run, it may have taken this many times too long.
    const MAX_PLAIN_DELAY: f64 = 2.0;
    /// A busy machine may have delayed the region this much more than the rest of the same run.
    const MAX_UNEVENNESS: f64 = 1.3;

    /// Returns the best estimate of the outlined time over the plain one. Noise only adds time, so it takes the faster
    /// of the outlined runs.
    pub fn ratio(&self) -> f64 {
        let faster_run = self.outlined[0].min(self.outlined[1]);
        faster_run / self.plain
    }

    /// Returns the change in percent that remains when every doubt is decided in the region's favour.
    pub fn least_change(&self) -> f64 {
        let nearest_to_no_change = 1f64.max(self.lowest_ratio()).min(self.highest_ratio());
        error_of_ratio(nearest_to_no_change)
    }

    /// The true ratio is this low if the plain run was at a quiet moment, and the outlined runs were not.
    fn lowest_ratio(&self) -> f64 {
        self.ratio() * self.quiet_share / (1.0 + self.sampling_noise)
    }

    /// The true ratio is this high if the machine was busy during the plain run only.
    fn highest_ratio(&self) -> f64 {
        let slower_run = self.outlined[0].max(self.outlined[1]);
        let plain_delay = match self.delay_of_rest {
            Some(delay) => delay.max(1.0) * Self::MAX_UNEVENNESS,
            None => Self::MAX_PLAIN_DELAY,
        };
        slower_run / self.plain * plain_delay * (1.0 + self.sampling_noise)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;

    fn fit(error: f64, noise: Option<f64>) -> Fit {
        Fit { error, noise, outlining: 0.0 }
    }

    /// The plain run takes 100 cycles, give or take a quarter, and a quiet machine is a tenth faster.
    fn outlining(outlined: [f64; 2], delay_of_rest: Option<f64>) -> Outlining {
        Outlining { plain: 100.0, sampling_noise: 0.25, outlined, quiet_share: 0.9, delay_of_rest }
    }

    #[test]
    fn a_region_matches_only_if_its_whole_interval_is_within_the_limit() {
        assert_eq!(fit(10.0, Some(5.0)).bound(), Some(15.0));
        assert!(fit(10.0, Some(5.0)).matches(15.0));
        assert!(!fit(10.0, Some(5.1)).matches(15.0));
        assert!(!fit(0.0, None).matches(100.0));
        assert!(!Fit { outlining: 16.0, ..fit(1.0, Some(1.0)) }.matches(15.0));
    }

    #[test]
    fn a_region_is_undecided_while_the_limit_lies_inside_its_interval() {
        assert!(fit(1.0, Some(90.0)).is_undecided(15.0));
        assert!(fit(19.0, Some(5.0)).is_undecided(15.0));
        assert!(!fit(10.0, Some(5.0)).is_undecided(15.0));
        assert!(!fit(20.0, Some(5.0)).is_undecided(15.0));
        assert!(!fit(30.0, Some(5.0)).is_undecided(15.0));
        assert!(!fit(15.0, None).is_undecided(15.0));
    }

    #[test]
    fn an_error_is_a_share_of_the_larger_time() {
        assert_eq!([0.25, 1.0, 4.0].map(error_of_ratio), [75.0, 0.0, 75.0]);
    }

    #[test]
    fn a_slowdown_counts_as_far_as_the_faster_run_shows_it_on_a_quiet_machine() {
        let slowed = outlining([400.0, 250.0], None);
        assert_eq!(slowed.ratio(), 2.5);
        assert_near(slowed.least_change(), error_of_ratio(1.8));
        assert_eq!(outlining([100.0, 400.0], None).least_change(), 0.0);
        assert_eq!(outlining([135.0, 135.0], None).least_change(), 0.0);
    }

    #[test]
    fn a_speed_up_counts_beyond_what_a_busy_plain_run_explains() {
        assert_near(outlining([10.0, 30.0], None).least_change(), 25.0);
        assert_eq!(outlining([45.0, 45.0], None).least_change(), 0.0);
    }

    #[test]
    fn a_speed_up_counts_when_the_rest_of_the_run_does_not_share_it() {
        let change = |delay_of_rest| outlining([40.0, 40.0], Some(delay_of_rest)).least_change();
        assert_near(change(1.0), 35.0);
        assert_near(change(0.5), 35.0);
        assert_near(change(1.2), 22.0);
        assert_eq!(change(1.9), 0.0);
    }
}
