//! The median, and the estimates of spread that go with it.
//!
//! An interrupted call can take a hundred times as long as its neighbours. That ruins a mean and a standard deviation,
//! and hardly moves the statistics here. The crate has no dependencies, because it is also linked into the loader.

use std::cmp::Ordering;
use std::collections::BTreeMap;

/// For normally distributed values, the standard deviation is this many median absolute deviations.
const DEVIATIONS_PER_MAD: f64 = 1.4826;

/// Returns the middle value, or the midpoint of the two middle values. The median of no values is NaN.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    match middle_pair_by(values, f64::total_cmp) {
        Some((low, high)) => low.midpoint(high),
        None => f64::NAN,
    }
}

/// Returns the two middle values, the lower one first. They are the same value if the count is odd.
///
/// This is the median of whole numbers. The caller takes the midpoint, and so decides how it is rounded.
pub fn middle_pair<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<(T, T)> {
    middle_pair_by(values, T::cmp)
}

fn middle_pair_by<T: Copy>(values: impl IntoIterator<Item = T>, order: fn(&T, &T) -> Ordering) -> Option<(T, T)> {
    let mut sorted: Vec<T> = values.into_iter().collect();
    sorted.sort_unstable_by(order);
    let last = sorted.len().checked_sub(1)?;
    Some((sorted[last / 2], sorted[sorted.len() / 2]))
}

/// Returns the lower middle value of a histogram, which maps each value to the number of times that it occurs.
pub fn histogram_median(histogram: &BTreeMap<u64, u64>) -> Option<u64> {
    let total: u64 = histogram.values().sum();
    let mut seen = 0;
    for (&value, count) in histogram {
        seen += count;
        if 2 * seen >= total {
            return Some(value);
        }
    }
    None
}

/// Estimates the standard deviation from the median absolute deviation.
pub fn scatter(values: &[f64]) -> f64 {
    scatter_around(median(values.iter().copied()), values)
}

/// Does the same as [`scatter`] for values whose true centre is known.
pub fn scatter_around(centre: f64, values: &[f64]) -> f64 {
    DEVIATIONS_PER_MAD * median(values.iter().map(|value| (value - centre).abs()))
}

/// Returns the standard error of the median of `count` values that have this [`scatter`].
///
/// A median's standard error is 1.25 times a mean's. The last factor allows for the scatter being uncertain itself when
/// it comes from few values.
pub fn standard_error(scatter: f64, count: usize) -> f64 {
    1.25 * scatter / (count as f64).sqrt() * (1.0 + 1.5 / count as f64)
}

/// Says how many [`standard_error`]s a 95% interval reaches to either side of a median of five values or more.
///
/// Student's t does not apply to the median absolute deviation, so the second term was fitted to simulated normal values.
pub fn errors_for_95_percent(count: f64) -> f64 {
    1.96 * (1.0 + 1.5 / (count - 3.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_value_or_the_midpoint_of_two() {
        assert_eq!(median([900.0, 1.0, 2.0]), 2.0);
        assert_eq!(median([900.0, 1.0, 3.0, 2.0]), 2.5);
        assert_eq!(median([7.0]), 7.0);
        assert!(median([]).is_nan());
    }

    #[test]
    fn whole_numbers_are_not_rounded() {
        assert_eq!(middle_pair([u64::MAX, 1, u64::MAX - 1, 2]), Some((2, u64::MAX - 1)));
        assert_eq!(middle_pair([5, 9, 1]), Some((5, 5)));
        assert_eq!(middle_pair::<u64>([]), None);
    }

    #[test]
    fn a_histogram_gives_the_lower_of_two_middle_values() {
        assert_eq!(histogram_median(&[(1, 2), (5, 1), (9, 3)].into()), Some(5));
        assert_eq!(histogram_median(&[(1, 2), (5, 1), (9, 4)].into()), Some(9));
        assert_eq!(histogram_median(&BTreeMap::new()), None);
    }

    #[test]
    fn an_outlier_does_not_move_the_scatter() {
        assert_eq!(scatter(&[6.0, 8.0, 10.0, 12.0, 14.0]), 2.0 * 1.4826);
        assert_eq!(scatter(&[6.0, 8.0, 10.0, 12.0, 1e9]), 2.0 * 1.4826);
        assert_eq!(scatter_around(0.0, &[-6.0, 8.0, 10.0]), 8.0 * 1.4826);
    }

    #[test]
    fn few_values_widen_the_interval() {
        assert_eq!(standard_error(8.0, 16), 2.5 * 1.093_75);
        assert_eq!(errors_for_95_percent(5.0), 1.96 * 1.75);
    }
}
