//! What `matching` means. Every command and the report ask here.

/// How well a verified region's replay stands for the plain application. All figures are percentages.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Fit {
    pub error: f64,
    /// Half the width of the error's 95% interval. It is `None` when no replay could be paired with the application.
    pub noise: Option<f64>,
    /// How much outlining has changed the region's time, at the least.
    pub outlining: f64,
}

impl Fit {
    /// The smallest `--max-error` at which the region matches. One whose noise is unknown never does.
    pub fn bound(self) -> Option<f64> {
        Some((self.error + self.noise?).max(self.outlining))
    }

    pub fn matches(self, max_error: f64) -> bool {
        self.bound().is_some_and(|bound| bound <= max_error)
    }

    /// Whether the limit lies inside the interval, so that more pairs could still make the region match.
    pub fn is_undecided(self, max_error: f64) -> bool {
        self.noise.is_some_and(|noise| self.error - noise < max_error) && !self.matches(max_error)
    }
}

/// The difference between two times, in percent of the larger one.
pub fn error_of_ratio(ratio: f64) -> f64 {
    100.0 * (1.0 - ratio.min(1.0 / ratio))
}

/// A region's time in the plain and in the outlined program. The two come from separate runs, between which the
/// machine's speed may have drifted, so only a difference that drift cannot explain is held against the region.
pub struct Outlining {
    /// The region's cycles in the plain build, as the samples give them.
    pub plain: f64,
    /// The relative half-width of the 95% interval of that, from the number of samples.
    pub sampling_noise: f64,
    /// The region's cycles in the traced run and in the paired one.
    pub outlined: [f64; 2],
    /// The fastest replays over the usual ones, which shows how much faster this machine can be at a quiet moment.
    pub quiet_share: f64,
    /// The time outside the region in the plain run over that in the traced one, where there is enough of it to tell.
    pub delay_of_rest: Option<f64>,
}

impl Outlining {
    /// Where nothing shows how busy the machine was during the one plain run, that may have taken this many times too long.
    const MAX_PLAIN_DELAY: f64 = 2.0;
    /// A busy machine may have delayed the region this much more than the rest of the same run.
    const MAX_UNEVENNESS: f64 = 1.3;

    /// Noise only adds time, so the faster of the outlined runs is the better estimate.
    pub fn ratio(&self) -> f64 {
        self.outlined[0].min(self.outlined[1]) / self.plain
    }

    pub fn least_change(&self) -> f64 {
        let least_ratio = self.ratio() * self.quiet_share / (1.0 + self.sampling_noise);
        let slower_run = self.outlined[0].max(self.outlined[1]);
        let plain_delay = self.delay_of_rest.map_or(Self::MAX_PLAIN_DELAY, |rest| rest.max(1.0) * Self::MAX_UNEVENNESS);
        let most_ratio = slower_run / self.plain * plain_delay * (1.0 + self.sampling_noise);
        error_of_ratio(1f64.max(least_ratio).min(most_ratio))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_region_matches_only_if_its_whole_interval_is_within_the_limit() {
        let fit = |error, noise| Fit { error, noise, outlining: 0.0 };
        assert!(fit(10.0, Some(5.0)).matches(15.0));
        assert!(!fit(10.0, Some(5.1)).matches(15.0));
        assert!(!fit(0.0, None).matches(100.0));
        assert!(!Fit { outlining: 16.0, ..fit(1.0, Some(1.0)) }.matches(15.0));

        assert!(fit(1.0, Some(90.0)).is_undecided(15.0));
        assert!(!fit(10.0, Some(5.0)).is_undecided(15.0));
        assert!(!fit(30.0, Some(5.0)).is_undecided(15.0));
    }

    #[test]
    fn outlining_is_blamed_for_what_drift_cannot_explain() {
        let change = |outlined, quiet_share| {
            Outlining { plain: 1.0, sampling_noise: 0.02, outlined, quiet_share, delay_of_rest: None }.least_change()
        };
        assert!(change([1.9, 2.0], 0.9) > 35.0);
        assert!(change([1.3, 1.3], 0.98) > 15.0);
        assert!(change([0.2, 0.25], 0.98) > 45.0);
        // One slow run, a machine that is seen to be faster at times, and a slow plain run prove nothing.
        assert_eq!(change([1.0, 2.0], 0.98), 0.0);
        assert_eq!(change([1.3, 1.3], 0.75), 0.0);
        assert_eq!(change([0.6, 0.6], 0.98), 0.0);
    }

    #[test]
    fn a_speed_up_by_outlining_counts_when_the_rest_of_the_run_does_not_share_it() {
        let change = |rest| {
            let delay_of_rest = Some(rest);
            Outlining { plain: 1.0, sampling_noise: 0.02, outlined: [0.5; 2], quiet_share: 0.98, delay_of_rest }
                .least_change()
        };
        assert!(change(1.0) > 30.0);
        assert_eq!(change(1.9), 0.0);
    }
}
