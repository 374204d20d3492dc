//! Turns the times of slices into a speed-up of the whole run, and its interval.
//!
//! Each slice stands for a share of the run, which the change speeds up as much as it does the slice. What no slice stands for is
//! taken to stay as it is. Three things make that uncertain, and all go into the interval:
//!
//! - The times scatter.
//! - A slice is only a sample of its share. Neighbouring slices of one region show how much such samples differ.
//! - A build gets one alignment of its code, and not the average of those that were timed.

use crate::speedup::{Series, Speedup};
use cere_statistics::{errors_for_95_percent, median};

/// The timed pairs of one slice.
pub struct SliceTimes {
    /// Slices of one region have the same number here, and come in the order of the run.
    pub region: u64,
    pub share: f64,
    /// There is one series for each alignment.
    pub series: Vec<Series>,
}

/// Returns the logarithm of the variant's time over the baseline's.
fn log_ratio<'a>(pairs: impl IntoIterator<Item = &'a Series>) -> f64 {
    median(pairs.into_iter().flatten().map(|(baseline, variant)| (variant.float() / baseline.float()).ln()))
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// There must be at least one slice, and at least two alignments.
pub fn speedup(slices: &[SliceTimes]) -> Speedup {
    let unseen = (1.0 - slices.iter().map(|slice| slice.share).sum::<f64>()).max(0.0);
    let time_with = |log_ratio_of: &dyn Fn(&SliceTimes) -> f64| {
        unseen + slices.iter().map(|slice| slice.share * log_ratio_of(slice).exp()).sum::<f64>()
    };
    let time = time_with(&|slice| log_ratio(&slice.series));

    // The scatter of the times is a part of how far the alignments disagree.
    let alignments = slices[0].series.len();
    let at_alignment = |alignment: usize| time_with(&|slice| log_ratio([&slice.series[alignment]])).ln();
    let by_alignment: Vec<_> = (0..alignments).map(at_alignment).collect();
    let centre = mean(&by_alignment);
    let count = alignments as f64;
    let alignment_variance = by_alignment.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / (count - 1.0);

    let weights = slices.iter().map(|slice| slice.share * log_ratio(&slice.series).exp() / time);
    let sampling_variance = variance_between(slices) * weights.map(|weight| weight * weight).sum::<f64>();
    let error = (alignment_variance * (1.0 + 1.0 / count) + sampling_variance).sqrt();
    Speedup { centre: -time.ln(), spread: errors_for_95_percent(count + slices.len() as f64 - 1.0) * error }
}

/// Estimates how much the logarithm of a slice's ratio varies within the part of the run that it stands for.
fn variance_between(slices: &[SliceTimes]) -> f64 {
    let neighbours = slices.windows(2).filter(|pair| pair[0].region == pair[1].region);
    let halved_square = |pair: &[SliceTimes]| (log_ratio(&pair[0].series) - log_ratio(&pair[1].series)).powi(2) / 2.0;
    let estimates: Vec<_> = neighbours.map(halved_square).collect();
    if estimates.is_empty() { 0.0 } else { mean(&estimates) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;
    use cere_dumps_format::Cycles;

    /// The baseline always takes 1000 cycles, and the variant takes one of `cycles` at each alignment.
    fn slice(region: u64, share: f64, cycles: [u64; 2]) -> SliceTimes {
        SliceTimes { region, share, series: cycles.map(|cycles| vec![(Cycles(1000), Cycles(cycles))]).into() }
    }

    #[test]
    fn what_no_slice_stands_for_keeps_its_time() {
        let whole = speedup(&[slice(1, 0.5, [500; 2]), slice(2, 0.25, [2000; 2])]);
        assert_near(whole.value(), 1.0 / (0.25 + 0.5 + 0.25));
        assert_near(speedup(&[slice(1, 0.9, [100; 2])]).value(), 1.0 / 0.19);
        assert_eq!(whole.spread, 0.0);
    }

    #[test]
    fn the_interval_holds_what_each_alignment_would_give() {
        let [low, high] = speedup(&[slice(1, 1.0, [800, 1000])]).interval();
        assert!(low < 1.0 && high > 1.25, "{low} {high}");
    }

    #[test]
    fn slices_of_one_region_that_disagree_widen_the_interval() {
        let alike = speedup(&[slice(1, 0.5, [900; 2]), slice(1, 0.5, [900; 2])]);
        let unlike = speedup(&[slice(1, 0.5, [800; 2]), slice(1, 0.5, [1000; 2])]);
        assert_near(alike.value(), unlike.value());
        let [low, high] = unlike.interval();
        assert!(alike.spread == 0.0 && low < 1.0 && high > 1.25, "{low} {high}");
    }
}
