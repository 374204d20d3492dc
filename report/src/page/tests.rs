//! Tests of what the page concludes from a report. The end-to-end tests read whole pages.

use super::roofline::Placement;
use super::standing::Standing;
use super::{html, nesting, roofline};
use crate::model::*;
use crate::scatter::Scatter;
use cere_cluster::invocations::cluster;
use cere_dumps_format::Cycles;

fn trace(times: &[Cycles]) -> Trace {
    let clusters = cluster(times);
    let scatter = Some(Scatter::for_page(times, &clusters));
    Trace { invocations: times.len() as u64, total: times.iter().copied().sum(), clusters, scatter }
}

fn verdict(status: &str, verified: bool, error: f64, noise: Option<f64>) -> Option<Verdict> {
    Some(Verdict { status: status.into(), verified, error: Some(error), noise, max_error: 15.0, ..Verdict::default() })
}

fn stacks(all: &[(&[usize], f64)]) -> Vec<Stack> {
    all.iter().map(|&(regions, percent)| Stack { regions: regions.into(), percent }).collect()
}

#[test]
fn only_a_verified_region_whose_whole_interval_is_tolerated_is_matching() {
    let of = |verdict| Standing::of(&Region { verdict, ..Region::default() });
    assert_eq!(of(verdict("matching", true, 10.0, Some(5.0))), Standing::Matching);
    assert_eq!(of(verdict("matching", true, 10.0, Some(5.1))), Standing::WrongTime);
    assert_eq!(of(verdict("matching", true, 0.0, None)), Standing::WrongTime);
    assert_eq!(of(verdict("mismatch", true, 20.0, None)), Standing::WrongTime);
    assert_eq!(of(verdict("mismatch", false, 0.0, None)), Standing::WrongResult);
    let replay = Some(Replay { verified: false, reason: None, predicted_cycles: None, warmup: String::new() });
    let since_failed = Region { verdict: verdict("matching", true, 1.0, Some(1.0)), replay, ..Region::default() };
    assert_eq!(Standing::of(&since_failed), Standing::WrongResult);
}

#[test]
fn a_region_has_a_bar_under_each_caller_and_a_hidden_one_passes_its_inner_regions_up() {
    let taking = |cycles| Region { trace: Some(trace(&[Cycles(cycles)])), ..Region::default() };
    let mut report = Report {
        regions: [5000, 999, 1000].map(taking).into(),
        stacks: stacks(&[(&[0], 10.0), (&[0, 1, 2], 20.0), (&[0, 2], 30.0), (&[2], 5.0), (&[], 35.0)]),
        ..Report::default()
    };
    let bars = |report: &Report| {
        Vec::from_iter(nesting::bars(report).into_iter().map(|bar| (bar.region, bar.depth, bar.left, bar.percent)))
    };
    let all = [(0, 0, 0.0, 60.0), (2, 1, 0.0, 30.0), (1, 1, 30.0, 20.0), (2, 2, 30.0, 20.0), (2, 0, 60.0, 5.0)];
    assert_eq!(bars(&report), all);
    report.hide_shorter_than(1000);
    assert_eq!(bars(&report), [(0, 0, 0.0, 60.0), (1, 1, 0.0, 50.0), (1, 0, 60.0, 5.0)]);
    assert!(report.notes[0].contains("leaves out 1 region with"));
}

#[test]
fn the_roofline_prefers_the_machine_s_counts_and_takes_no_time_that_is_not_one_core_s_here() {
    let place = |kind: &str, under_roofs, seconds| {
        let totals = Totals { flops: 4_000_000_000, bytes_loaded: 1_000_000_000, ..Totals::default() };
        let sum =
            Executed { flops: 6_000_000_000, bytes_read: 8_000_000_000, bytes_written: 4_000_000_000, instructions: 1 };
        let counts = Some(Counts { totals, warnings: vec![], seconds });
        let flops = Some(Flops { sum, warnings: vec![], seconds: 2.0, under_roofs });
        match roofline::place(&Region { kind: kind.into(), counts, flops, ..Region::default() }) {
            Placement::At(point) => Some((point.flops_per_byte, point.gflops)),
            Placement::LeftOut(_) => None,
            Placement::NotCounted => panic!("the region has counts"),
        }
    };
    assert_eq!(place("loop", true, Some(0.5)), Some((0.5, 3.0)));
    assert_eq!(place("loop", false, Some(0.5)), Some((4.0, 8.0)));
    assert_eq!([place("loop", false, None), place("openmp", true, Some(0.5))], [None, None]);
    let counts = Some(Counts { totals: Totals::default(), warnings: vec![], seconds: Some(1.0) });
    let mismatch = Region { verdict: verdict("mismatch", true, 40.0, None), counts, ..Region::default() };
    assert_eq!(roofline::place(&mismatch), Placement::LeftOut("its replay does not match"));
}

#[test]
fn the_page_denies_a_gain_only_if_some_variant_worked() {
    let page_with = |statuses: &[&str]| {
        let variant = |status: &&str| Variant {
            id: "1".into(),
            mid_end: "-O3".into(),
            back_end: String::new(),
            status: status.to_string(),
            reason: None,
            speedup: None,
            interval: None,
            confirmed: false,
            same_code_as: None,
        };
        let variants = statuses.iter().map(variant).collect();
        let tuning = Some(Tuning { reason: None, best_id: "-1".into(), tolerance: None, variants });
        html(&Report { regions: vec![Region { tuning, ..Region::default() }], ..Report::default() })
    };
    let one_worked = page_with(&["crash", "ok"]);
    assert!(one_worked.contains("Nothing beats") && one_worked.contains("no gain"));
    let all_failed = page_with(&["crash", "crash"]);
    assert!(!all_failed.contains("Nothing beats") && !all_failed.contains("no gain"));
    assert!(all_failed.contains("No variant worked") && all_failed.contains("not timed"));
}

#[test]
fn five_hundred_regions_of_scattered_invocations_make_a_small_page() {
    let times: Vec<_> = (0..20_000u64).map(|index| Cycles(1000 + (index * index % 9973).pow(2) / 100)).collect();
    let clusters = cluster(&times);
    let region = |_| {
        let scatter = Some(Scatter::for_page(&times, &clusters));
        let trace =
            Trace { invocations: 20_000, total: times.iter().copied().sum(), clusters: clusters.clone(), scatter };
        Region { trace: Some(trace), ..Region::default() }
    };
    let page = html(&Report { regions: (0..500).map(region).collect(), ..Report::default() });
    assert_eq!(page.matches("<details").count(), 500);
    assert!(page.len() < 16 << 20 && !page.contains("NaN"), "{} bytes", page.len());
}
