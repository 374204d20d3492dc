//! Whether the samples account for the processor time that was used.

/// Less is usual: the start and end of each thread, and time that a virtual machine's host took.
const MIN_MISSED: f64 = 0.2;

/// In milliseconds.
#[derive(Default)]
pub struct Sight {
    pub used: f64,
    pub seen: f64,
}

impl Sight {
    /// The share that no sample stands for, if chance cannot explain it. Short bursts of work meet a `tick` at random, so
    /// the number of their samples varies by its square root.
    pub fn missed(&self, tick: f64) -> Option<f64> {
        let missed = self.used - self.seen;
        (missed > (MIN_MISSED * self.used).max(3.0 * (self.used * tick).sqrt())).then(|| missed / self.used)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_gap_that_is_no_chance_counts() {
        let missed = |used, seen, tick| Sight { used, seen }.missed(tick);
        assert_eq!(missed(1000.0, 750.0, 4.0), Some(0.25));
        assert_eq!(missed(100.0, 0.0, 4.0), Some(1.0));
        for (used, seen, tick) in [(1000.0, 750.0, 10.0), (1e5, 9e4, 4.0), (20.0, 0.0, 4.0), (0.0, 4.0, 4.0)] {
            assert_eq!(missed(used, seen, tick), None, "{seen} of {used}");
        }
    }
}
