//! Turns the times of slices into a speed-up of the whole run, and its interval.
//!
//! Each slice stands for a share of the run, which the change speeds up as much as it does the slice. What no slice stands for is
//! taken to stay as it is. Four things make that uncertain, and all go into the interval:
//!
//! - The times scatter.
//! - A slice is only a sample of its share. Neighbouring slices of one region show how much such samples differ.
//! - A region's share of the run differs from one run to the next.
//! - A build gets one alignment of its code, and not the average of those that were timed.

use crate::speedup::{Series, Speedup};
use cere_dumps_format::Cycles;
use cere_statistics::{median, scatter_around};
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// With this many degrees of freedom, Student's t is the normal distribution.
const KNOWN_EXACTLY: usize = 1000;

/// The timed pairs of one slice.
#[derive(Clone)]
pub struct SliceTimes {
    /// Slices of one region have the same number here, and come in the order of the run.
    pub region: u64,
    pub share: f64,
    /// The relative standard error of the share. The slices of one region have it in common.
    pub share_error: f64,
    /// There is one series for each pairing of the two sides' alignments.
    pub series: Vec<Series>,
}

impl SliceTimes {
    pub fn speedup(&self) -> f64 {
        (-log_ratio(&self.series)).exp()
    }
}

/// Returns the logarithm of the variant's time over the baseline's.
fn log_ratio<'a>(pairs: impl IntoIterator<Item = &'a Series>) -> f64 {
    median(pairs.into_iter().flatten().map(|(baseline, variant)| (variant.float() / baseline.float()).ln()))
}

/// An estimate of a variance, with its degrees of freedom.
#[derive(Clone, Copy)]
struct Variance {
    value: f64,
    freedom: usize,
}

/// There must be at least one slice, and at least two alignments.
pub fn speedup(slices: &[SliceTimes]) -> Speedup {
    estimate(slices, Aim::AnyLink)
}

/// Does the same where the link is expected to give the first alignment. The interval allows for the others all the same.
pub fn speedup_at_first_alignment(slices: &[SliceTimes]) -> Speedup {
    estimate(slices, Aim::FirstAlignment)
}

#[derive(PartialEq)]
enum Aim {
    MeanOfSlices,
    AnyLink,
    FirstAlignment,
}

/// Returns the speed-up of the slices themselves, as the mean over all alignments. Its interval is for the scatter of the times alone.
/// With one pair at each alignment, the scatter cannot be told from the rest, so the interval is then the whole one.
pub fn mean_speedup(slices: &[SliceTimes]) -> Speedup {
    estimate(slices, if slices[0].series[0].len() < 2 { Aim::AnyLink } else { Aim::MeanOfSlices })
}

fn estimate(slices: &[SliceTimes], aim: Aim) -> Speedup {
    let unseen = (1.0 - slices.iter().map(|slice| slice.share).sum::<f64>()).max(0.0);
    let time_with = |log_ratio_of: &dyn Fn(&SliceTimes) -> f64| {
        unseen + slices.iter().map(|slice| slice.share * log_ratio_of(slice).exp()).sum::<f64>()
    };
    let time = time_with(&|slice| log_ratio(&slice.series));

    let weight = |slice: &SliceTimes| slice.share * log_ratio(&slice.series).exp() / time;

    // The alignments disagree partly because the times scatter. That part averages out over our alignments. The rest
    // does not, since a build gets one of them. We have timed every place that code can have in a cache line,
    // and no mere sample of them, so that part needs no allowance for its few values.
    let alignments = slices[0].series.len();
    let at_alignment = |alignment: usize| time_with(&|slice| log_ratio([&slice.series[alignment]])).ln();
    let among_alignments = (0..alignments).map(at_alignment).variance();
    let of_one_series: f64 = slices.iter().map(|slice| weight(slice).powi(2) * variance_of_a_series(slice)).sum();
    let of_alignment = Variance { value: (among_alignments - of_one_series).max(0.0), freedom: KNOWN_EXACTLY };
    let of_scatter = Variance { value: of_one_series / alignments as f64, freedom: slices.len() * alignments };
    if aim == Aim::MeanOfSlices {
        return Speedup { centre: -time.ln(), spread: half_width(&[of_scatter]) };
    }

    let mut of_sampling = variance_between(slices);
    of_sampling.value *= slices.iter().map(|slice| weight(slice).powi(2)).sum::<f64>();
    let mut log_time = time.ln();
    if aim == Aim::FirstAlignment && of_alignment.value > 0.0 {
        // One alignment has few pairs, so it counts as far as the alignments differ by more than their scatter.
        log_time += of_alignment.value / among_alignments * (at_alignment(0) - log_time);
    }
    Speedup {
        centre: -log_time,
        spread: half_width(&[of_alignment, of_scatter, of_sampling, variance_of_shares(slices, time)]),
    }
}

/// Estimates how much the median of one of the slice's series varies from scatter alone. It is 0 with one pair in each.
fn variance_of_a_series(slice: &SliceTimes) -> f64 {
    let log_of = |(baseline, variant): (Cycles, Cycles)| (variant.float() / baseline.float()).ln();
    let successive = slice.series.iter().flat_map(|series| series.windows(2));
    let differences: Vec<_> = successive.map(|pairs| log_of(pairs[0]) - log_of(pairs[1])).collect();
    if differences.is_empty() {
        return 0.0;
    }
    // A difference has twice the variance of one pair. A median varies somewhat more than a mean, so this errs low,
    // which leaves more to the alignments and widens the interval.
    let of_one_pair = scatter_around(0.0, &differences).powi(2) / 2.0;
    slice.series.iter().map(|series| of_one_pair / series.len() as f64).mean()
}

/// A region's share matters as far as the change does something else to that region than to the whole run, whose time
/// it multiplies by `time`.
fn variance_of_shares(slices: &[SliceTimes], time: f64) -> Variance {
    let effect = |slice: &SliceTimes| slice.share * slice.share_error * (log_ratio(&slice.series).exp() / time - 1.0);
    let regions = slices.chunk_by(|one, next| one.region == next.region);
    let effects: Vec<f64> = regions.map(|region| region.iter().map(effect).sum()).collect();
    Variance { value: effects.iter().map(|effect| effect * effect).sum(), freedom: effects.len() }
}

/// Estimates how much the logarithm of a slice's ratio varies within the part of the run that it stands for.
fn variance_between(slices: &[SliceTimes]) -> Variance {
    let neighbours = slices.windows(2).filter(|pair| pair[0].region == pair[1].region);
    let halved_square = |pair: &[SliceTimes]| (log_ratio(&pair[0].series) - log_ratio(&pair[1].series)).powi(2) / 2.0;
    let estimates: Vec<_> = neighbours.map(halved_square).collect();
    let freedom = estimates.len();
    Variance { value: if freedom == 0 { 0.0 } else { estimates.mean() }, freedom }
}

/// Returns half the width of the 95% interval of a sum of independent errors. Their variances come from few values, so
/// this takes Student's t, with the degrees of freedom that Welch and Satterthwaite give for such a sum.
fn half_width(parts: &[Variance]) -> f64 {
    let total: f64 = parts.iter().map(|part| part.value).sum();
    if total == 0.0 {
        return 0.0;
    }
    let present = parts.iter().filter(|part| part.value > 0.0);
    let freedom = 1.0 / present.map(|part| (part.value / total).powi(2) / part.freedom as f64).sum::<f64>();
    let student = StudentsT::new(0.0, 1.0, freedom).expect("a variance above zero has a degree of freedom");
    student.inverse_cdf(0.975) * total.sqrt()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::assert_near;
    use rand::{Rng, SeedableRng};
    use rand_xoshiro::Xoshiro256Plus;

    /// The baseline always takes 1000 cycles, and the variant takes one of `cycles` at each alignment.
    fn slice(region: u64, share: f64, cycles: [u64; 2]) -> SliceTimes {
        SliceTimes {
            region,
            share,
            share_error: 0.0,
            series: cycles.map(|cycles| vec![(Cycles(1000), Cycles(cycles))]).into(),
        }
    }

    #[test]
    fn what_no_slice_stands_for_keeps_its_time() {
        let whole = speedup(&[slice(1, 0.5, [500; 2]), slice(2, 0.25, [2000; 2])]);
        assert_near(whole.value(), 1.0 / (0.25 + 0.5 + 0.25));
        assert_near(speedup(&[slice(1, 0.9, [100; 2])]).value(), 1.0 / 0.19);
        assert_eq!(whole.spread, 0.0);
    }

    #[test]
    fn a_known_alignment_decides_between_two_speeds_and_the_interval_holds_both() {
        let found = speedup_at_first_alignment(&[slice(1, 1.0, [250, 1000])]);
        assert_near(found.value(), 4.0);
        assert!(found.interval()[0] < 1.0);
    }

    #[test]
    fn one_slice_s_speedup_is_the_median_of_its_pairs() {
        assert_near(slice(1, 0.1, [250, 1000]).speedup(), 2.0);
    }

    #[test]
    fn the_mean_s_interval_is_the_scatter_of_successive_pairs_as_far_as_the_slice_counts_in_the_run() {
        let series = vec![(Cycles(1000), Cycles(400)), (Cycles(1000), Cycles(625))];
        let one = SliceTimes { series: vec![series; 2], ..slice(1, 0.5, [0; 2]) };
        let of_one_pair = scatter_around(0.0, &[(625.0f64 / 400.0).ln(); 2]).powi(2) / 2.0;
        assert_near(variance_of_a_series(&one), of_one_pair / 2.0);

        // The slice's half of the run takes half the time, and is then a third of the run. It has four pairs in all.
        let found = mean_speedup(&[one]);
        assert_near(found.value(), 1.0 / 0.75);
        assert_near(found.spread, half_width(&[Variance { value: of_one_pair / 4.0 / 9.0, freedom: 2 }]));
    }

    #[test]
    fn series_of_unlike_lengths_scatter_by_the_mean_of_what_each_does() {
        let two_pairs = vec![(Cycles(1000), Cycles(400)), (Cycles(1000), Cycles(625))];
        let with = |first: Series| SliceTimes { series: vec![first, two_pairs.clone()], ..slice(1, 0.5, [0; 2]) };
        let of_long_ones = variance_of_a_series(&with(two_pairs.clone()));
        assert_near(variance_of_a_series(&with(two_pairs[..1].to_vec())), 1.5 * of_long_ones);
    }

    #[test]
    fn a_width_is_students_for_the_degrees_of_freedom_that_its_parts_have_together() {
        let part = |value, freedom| Variance { value, freedom };
        // Tables give 3.182 for three degrees of freedom, and 2.447 for six.
        assert!((half_width(&[part(4.0, 3), part(0.0, 0)]) - 2.0 * 3.182).abs() < 0.01);
        assert!((half_width(&[part(2.0, 3), part(2.0, 3)]) - 2.0 * 2.447).abs() < 0.01);
    }

    #[test]
    fn uncertain_shares_widen_the_interval_only_where_regions_gain_unequally() {
        let spread = |cycles: [u64; 2]| {
            let uncertain =
                |region: usize| SliceTimes { share_error: 0.1, ..slice(region as u64, 0.5, [cycles[region]; 2]) };
            speedup(&[uncertain(0), uncertain(1)]).spread
        };
        assert_near(spread([500, 500]), 0.0);
        // Each region's error moves the time by 2.5%, and Student's t for two degrees of freedom is 4.303.
        assert!((spread([500, 1500]) - 4.303 * 0.025 * 2f64.sqrt()).abs() < 1e-3);
    }

    #[test]
    fn under_scatter_the_interval_holds_a_build_s_speedup_and_narrows_with_more_pairs() {
        let try_out = |pairs: usize, alignment_effect: f64| {
            let mut random = Xoshiro256Plus::seed_from_u64(1);
            let mut noise = move |size: f64| (size * (0..3).map(|_| random.gen_range(-1.0..1.0)).sum::<f64>()).exp();
            let mut held = 0;
            let mut spreads = Vec::new();
            for _ in 0..500 {
                let timed = [(); 4].map(|()| noise(alignment_effect));
                let in_build = timed[0];
                let mut slices = Vec::new();
                for _ in 0..10 {
                    let mut pair = |effect: f64| (Cycles(1_000_000), Cycles((1e6 * effect * noise(0.1)) as u64));
                    let series = timed.map(|effect| (0..pairs).map(|_| pair(effect)).collect()).into();
                    slices.push(SliceTimes { region: 1, share: 0.1, share_error: 0.0, series });
                }
                let found = speedup(&slices);
                held += u32::from((found.centre + in_build.ln()).abs() <= found.spread);
                spreads.push(found.spread);
            }
            assert!(held >= 450, "{held} with {pairs} pairs and an effect of {alignment_effect}");
            median(spreads)
        };
        assert!(try_out(3, 0.0) < 0.7 * try_out(1, 0.0));
        assert!(try_out(3, 0.05) > 2.0 * try_out(3, 0.0));
    }

    #[test]
    fn the_interval_holds_what_each_alignment_would_give() {
        let [low, high] = speedup(&[slice(1, 1.0, [800, 1000])]).interval();
        assert!(low < 1.0 && high > 1.25, "{low} {high}");
    }

    #[test]
    fn the_mean_over_alignments_is_certain_once_repeated_pairs_agree() {
        let mut one = slice(1, 1.0, [800, 1000]);
        assert!(mean_speedup(std::slice::from_ref(&one)).spread > 0.1);
        one.series.iter_mut().for_each(|series| series.push(series[0]));
        assert_eq!(mean_speedup(&[one]).spread, 0.0);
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
