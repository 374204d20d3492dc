//! Checks that the profile's samples account for the processor time that a run used.

/// A smaller share is always missed: the start and end of each thread, and time that a virtual machine's host took.
const MIN_MISSED: f64 = 0.2;
/// A gap is put down to chance unless it is this many standard deviations wide.
const MIN_DEVIATIONS: f64 = 3.0;

/// How much of a run the sampler saw.
#[derive(Default)]
pub struct Sight {
    /// The milliseconds of processor time that the kernel counted.
    pub used: f64,
    /// The milliseconds that the samples stand for.
    pub seen: f64,
}

impl Sight {
    /// Returns the share of the time that no sample stands for, if it is large and chance cannot explain it. The kernel
    /// takes a sample every `tick` milliseconds.
    pub fn missed(&self, tick: f64) -> Option<f64> {
        let missed = self.used - self.seen;
        // Short bursts of work meet a tick at random, so the number of their samples varies by its square root.
        let by_chance = MIN_DEVIATIONS * (self.used * tick).sqrt();
        let usual = MIN_MISSED * self.used;
        if missed > usual.max(by_chance) { Some(missed / self.used) } else { None }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missed(used: f64, seen: f64, tick: f64) -> Option<f64> {
        Sight { used, seen }.missed(tick)
    }

    #[test]
    fn a_gap_of_up_to_a_fifth_is_usual() {
        assert_eq!(missed(1e5, 7.5e4, 4.0), Some(0.25));
        assert_eq!(missed(1e5, 8e4, 4.0), None);
        assert_eq!(missed(0.0, 4.0, 4.0), None);
    }

    #[test]
    fn a_gap_that_chance_explains_does_not_count() {
        assert_eq!(missed(100.0, 39.0, 4.0), Some(0.61));
        assert_eq!(missed(100.0, 40.0, 4.0), None);
        assert_eq!(missed(20.0, 0.0, 4.0), None);
    }
}
