//! Shares the time of one search out among its regions.

/// Each region gets time in proportion to its share of the run, and what it leaves goes to those after it.
pub struct Budget {
    seconds_left: f64,
    shares_left: f64,
}

impl Budget {
    pub fn new(seconds: f64, sum_of_shares: f64) -> Self {
        Self { seconds_left: seconds, shares_left: sum_of_shares }
    }

    /// Returns the seconds that the next region may spend.
    pub fn allot(&mut self, share: f64) -> f64 {
        let seconds = self.seconds_left.max(0.0) * share / self.shares_left.max(share);
        self.shares_left -= share;
        seconds
    }

    pub fn spend(&mut self, seconds: f64) {
        self.seconds_left -= seconds;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_regions_get_what_earlier_ones_leave_and_nothing_after_an_overrun() {
        let mut budget = Budget::new(100.0, 50.0);
        assert_eq!(budget.allot(10.0), 20.0);
        budget.spend(4.0);
        assert_eq!(budget.allot(10.0), 24.0);
        budget.spend(200.0);
        assert_eq!(budget.allot(30.0), 0.0);
    }
}
