//! A plot's axis, which maps values to positions and chooses round values to label.

const ROUND_DIGITS: [f64; 3] = [1.0, 2.0, 5.0];
const MAX_TICKS: usize = 7;
/// No axis reaches beyond these powers of ten.
const LOWEST_POWER: i32 = -20;
const HIGHEST_POWER: i32 = 24;

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub low: f64,
    pub high: f64,
    pub is_logarithmic: bool,
}

impl Axis {
    /// A linear axis always starts at zero.
    pub fn linear(high: f64) -> Self {
        Self { low: 0.0, high: high.max(1.0), is_logarithmic: false }
    }

    pub fn logarithmic(low: f64, high: f64) -> Self {
        Self { low, high, is_logarithmic: true }
    }

    /// Returns where `value` lies, from 0 at the low end to 1 at the high end.
    pub fn fraction(&self, value: f64) -> f64 {
        let fraction = if self.is_logarithmic {
            (value / self.low).ln() / (self.high / self.low).ln()
        } else {
            (value - self.low) / (self.high - self.low)
        };
        fraction.clamp(0.0, 1.0)
    }

    /// Returns the values to label.
    pub fn ticks(&self) -> Vec<f64> {
        if self.is_logarithmic { self.logarithmic_ticks() } else { self.linear_ticks() }
    }

    fn linear_ticks(&self) -> Vec<f64> {
        let mut steps = round_numbers(&ROUND_DIGITS, 0);
        let step = steps.find(|step| self.high / step < MAX_TICKS as f64).unwrap_or(self.high);
        let last = (self.high / step) as u32;
        (0..=last).map(|index| f64::from(index) * step).collect()
    }

    /// A short axis has ticks at 1, 2 and 5 in each decade, and a long one only at some powers of ten.
    fn logarithmic_ticks(&self) -> Vec<f64> {
        let is_on_axis = |tick: &f64| (self.low..=self.high).contains(tick);
        let fine: Vec<_> = round_numbers(&ROUND_DIGITS, LOWEST_POWER).filter(is_on_axis).collect();
        if fine.len() <= MAX_TICKS {
            return fine;
        }
        let decades: Vec<_> = round_numbers(&[1.0], LOWEST_POWER).filter(is_on_axis).collect();
        let step = decades.len() / (MAX_TICKS + 1) + 1;
        decades.into_iter().step_by(step).collect()
    }
}

/// Returns each of `digits` times each power of ten from `first_power` on, in rising order.
fn round_numbers(digits: &[f64], first_power: i32) -> impl Iterator<Item = f64> {
    (first_power..=HIGHEST_POWER).flat_map(move |power| digits.iter().map(move |digit| digit * 10f64.powi(power)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round_and_few() {
        assert_eq!(Axis::linear(100.0).ticks(), [0.0, 20.0, 40.0, 60.0, 80.0, 100.0]);
        assert_eq!(Axis::linear(2.0).ticks(), [0.0, 1.0, 2.0]);
        assert_eq!(Axis::logarithmic(150.0, 3000.0).ticks(), [200.0, 500.0, 1000.0, 2000.0]);
        assert_eq!(Axis::logarithmic(1.0, 2e12).ticks(), [1.0, 1e2, 1e4, 1e6, 1e8, 1e10, 1e12]);
        assert!((Axis::logarithmic(10.0, 1000.0).fraction(100.0) - 0.5).abs() < 1e-12);
    }
}
