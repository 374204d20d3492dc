use super::*;
use crate::history::Outcome;
use crate::speedup::Speedup;
use crate::testing::{assert_near, timed, wrong_result};
use cere_dumps_format::Cycles;
use cere_dumps_format::region::digest;

const SPACE: Space = Space { has_tolerance: false, fuses: false };
const SCREEN: Effort = Effort::Screen(0);
const CONFIRM: Effort = Effort::Confirm(CONFIRMING_PAIRS);
/// No opening sets this knob, which has eight settings.
const VECTORS: usize = 2;

fn guided(seconds: f64) -> Search {
    Search { space: SPACE, strategy: Strategy::Guided, seed: 1, seconds }
}

fn row(vectors: u8) -> Vec<u8> {
    let mut settings = vec![0; SPACE.sizes().len()];
    settings[VECTORS] = vectors;
    settings
}

/// Each trial takes one second.
fn finish(job: Job, outcome: Outcome) -> Entry {
    Entry { code: Some(digest(&job.settings)), job, outcome, seconds: 1.0 }
}

fn trial(vectors: u8, effort: Effort, outcome: Outcome) -> Entry {
    let settings = row(vectors);
    finish(Job { cells: SPACE.cells(&settings), effort, again: false, settings }, outcome)
}

/// The rows are numbered from 1 on.
fn screened(speedups: &[f64]) -> Vec<Entry> {
    (1..).zip(speedups).map(|(vectors, &speedup)| trial(vectors, SCREEN, timed(speedup))).collect()
}

/// Lists the jobs that time a row again, each by its row's number.
fn repeats(jobs: &[Job]) -> Vec<(u8, Effort)> {
    jobs.iter().filter(|job| job.again).map(|job| (job.settings[VECTORS], job.effort)).collect()
}

fn with_explorer<T>(search: &Search, history: &[Entry], work: impl FnOnce(&mut Explorer) -> T) -> T {
    let standings = history::standings(history);
    let ranking = history::ranking(&standings);
    work(&mut Explorer::new(search, history, &standings, &ranking))
}

/// The gain of a row on a made-up region, where most settings do nothing, many harm and a few help.
fn true_gain(region: u64, settings: &[u8]) -> f64 {
    let mut gain = 0.0;
    for (knob, &setting) in settings.iter().enumerate().filter(|&(_, &setting)| setting > 0) {
        match digest(format!("{region} {knob} {setting}").as_bytes()) % 10 {
            0 => gain += 0.06,
            1..=3 => gain -= 0.08,
            _ => {}
        }
    }
    gain
}

/// Runs a search to its end. A screening is off by up to 4%.
fn run(search: &Search, region: u64, mut history: Vec<Entry>) -> Vec<Entry> {
    loop {
        let jobs = search.next(&history, 2);
        if jobs.is_empty() {
            return history;
        }
        assert!((history.len() as f64) < search.seconds + 3.0, "the search goes on past its budget");
        for job in jobs {
            let mut centre = true_gain(region, &job.settings);
            if let Effort::Screen(_) = job.effort {
                centre += (digest(history.len().to_string().as_bytes()) % 81) as f64 / 1000.0 - 0.04;
            }
            history.push(finish(job, Outcome::Timed(Speedup { centre, spread: 0.01 }, Cycles(1))));
        }
    }
}

#[test]
fn the_guided_search_beats_random_search_at_an_equal_budget() {
    let best = |strategy, region| {
        let history = run(&Search { space: SPACE, strategy, seed: region, seconds: 60.0 }, region, Vec::new());
        assert!((60..=63).contains(&history.len()));
        let confirmed = history.iter().filter(|entry| entry.is_confirmation());
        confirmed.map(|entry| true_gain(region, &entry.job.settings)).fold(0.0, f64::max)
    };
    let wins = (0..20).filter(|&region| best(Strategy::Guided, region) > best(Strategy::Random, region));
    assert!(wins.count() >= 16);
}

#[test]
fn a_seed_and_a_history_decide_what_comes_next() {
    let whole = run(&guided(40.0), 3, Vec::new());
    assert_eq!(run(&guided(40.0), 3, whole[..2].to_vec()), whole);
    assert_eq!(run(&guided(40.0), 3, whole.clone()), whole);
    assert_ne!(run(&Search { seed: 2, ..guided(40.0) }, 3, Vec::new()), whole);
}

#[test]
fn every_seed_and_every_length_of_history_has_random_rows_of_its_own() {
    let history = screened(&[1.0; 3]);
    let mut rows = BTreeSet::new();
    for seed in [0, 1, 2, 3, u64::MAX] {
        let search = Search { strategy: Strategy::Random, seed, ..guided(99.0) };
        for length in 0..3 {
            assert!(rows.insert(search.next(&history[..length], 1).remove(0).cells));
        }
    }
}

#[test]
fn the_guided_search_opens_with_likely_rows_even_without_a_budget() {
    let first_rows = |space, width| -> Vec<_> {
        let jobs = Search { space, ..guided(0.0) }.next(&[], width);
        jobs.into_iter().map(|job| job.cells.mid_end).collect()
    };
    let exact = [
        "-O3 -march=native -ffp-contract=off",
        "-O3",
        "-O2 -march=native -mtune=generic -ffp-contract=off",
        "-Os -march=native -ffp-contract=off",
    ];
    assert_eq!(first_rows(SPACE, 4), exact);
    assert_eq!(first_rows(Space { has_tolerance: true, ..SPACE }, 3)[2], "-O3 -march=native -ffast-math");
}

#[test]
fn no_row_is_new_twice() {
    for strategy in [Strategy::Guided, Strategy::Random] {
        let history = run(&Search { strategy, ..guided(60.0) }, 5, Vec::new());
        let new: Vec<_> = history.iter().filter(|entry| !entry.job.again).map(|entry| &entry.job.cells).collect();
        assert!(new.len() > 20);
        assert_eq!(BTreeSet::from_iter(&new).len(), new.len());
    }
}

#[test]
fn a_leader_is_screened_at_three_alignments() {
    let mut history = screened(&[1.1, 1.3]);
    for alignment in [1, 2] {
        let jobs = guided(99.0).next(&history, 2);
        assert_eq!(repeats(&jobs), [(2, Effort::Screen(alignment))]);
        assert_eq!(jobs.len(), 3);
        history.push(trial(2, Effort::Screen(alignment), timed(1.3)));
    }
    assert_eq!(repeats(&guided(99.0).next(&history, 2)), []);
}

#[test]
fn a_leader_is_not_screened_again_if_it_gains_nothing_or_is_confirmed_or_the_search_is_random() {
    assert_eq!(repeats(&guided(99.0).next(&screened(&[1.005]), 2)), []);
    assert_eq!(repeats(&guided(99.0).next(&[trial(1, CONFIRM, timed(1.3))], 2)), []);
    let random = Search { strategy: Strategy::Random, ..guided(99.0) };
    assert_eq!(repeats(&random.next(&screened(&[1.3]), 2)), []);
}

#[test]
fn the_best_three_are_confirmed_in_the_last_fifth_of_the_budget() {
    let history = screened(&[1.1, 1.4, 1.3, 1.2]);
    assert_eq!(repeats(&guided(5.1).next(&history, 12)), [(2, Effort::Screen(1))]);

    let jobs = guided(5.0).next(&history, 12);
    assert_eq!(repeats(&jobs), [(2, CONFIRM), (3, CONFIRM), (4, CONFIRM)]);
    assert_eq!(jobs.len(), 3);
    assert_eq!(repeats(&guided(5.0).next(&history, 3)), [(2, CONFIRM)]);
}

#[test]
fn time_that_no_finalist_needs_goes_to_new_rows() {
    let mut history = screened(&[1.3, 1.005, 0.9]);
    history.push(trial(1, CONFIRM, timed(1.3)));
    let jobs = guided(4.5).next(&history, 9);
    assert_eq!(jobs.len(), 9);
    assert_eq!(repeats(&jobs), []);
}

#[test]
fn a_search_that_has_spent_its_budget_confirms_once_and_ends() {
    let mut history = screened(&[1.3, 1.2]);
    assert_eq!(repeats(&guided(2.0).next(&history, 1)), [(1, CONFIRM)]);
    history.push(trial(1, CONFIRM, timed(1.3)));
    assert_eq!(guided(3.0).next(&history, 1), []);
    assert_eq!(repeats(&guided(3.5).next(&history, 1)), [(2, CONFIRM)]);
    assert_eq!(guided(2.0).next(&screened(&[1.0, 0.9]), 1), []);
}

#[test]
fn a_failure_counts_as_a_loss_and_no_loss_counts_for_more() {
    let history = [trial(1, SCREEN, wrong_result()), trial(2, SCREEN, timed(0.01)), trial(3, SCREEN, timed(1.0))];
    let promises = with_explorer(&guided(99.0), &history, |explorer| {
        [1, 2, 3].map(|vectors| explorer.model.promise(&row(vectors)))
    });
    assert_near(promises[0], promises[1]);
    assert_near(promises[2] - promises[0], 0.15);
}

#[test]
fn each_place_in_the_ranking_breeds_half_as_often_and_a_row_without_a_gain_never() {
    let mut picks = [0; 5];
    with_explorer(&guided(99.0), &screened(&[1.1, 1.3, 1.0, 0.9]), |explorer| {
        for _ in 0..1000 {
            picks[usize::from(explorer.parent()[VECTORS])] += 1;
        }
    });
    let [own, second, leader, even, slower] = picks;
    assert!((450..550).contains(&leader), "{picks:?}");
    assert!((200..300).contains(&second) && (200..300).contains(&own), "{picks:?}");
    assert_eq!([even, slower], [0, 0]);
}

#[test]
fn a_child_differs_from_its_parent_in_up_to_three_knobs() {
    let changes: BTreeSet<_> = with_explorer(&guided(99.0), &[], |explorer| {
        (0..200).map(|_| explorer.child().iter().filter(|&&setting| setting != 0).count()).collect()
    });
    assert_eq!(changes, [0, 1, 2, 3].into());
}

#[test]
fn the_child_that_is_tried_has_the_setting_that_gained() {
    let history = screened(&[1.0, 2.0, 0.8]);
    with_explorer(&guided(99.0), &history, |explorer| {
        for _ in 0..20 {
            let child = explorer.most_promising_child().unwrap();
            assert_eq!(child[VECTORS], 2);
            assert_ne!(child, row(2));
        }
    });
}
