//! The search for the smallest variant that is fast enough.
//!
//! A size costs only a compilation, and has no noise. So every row is compiled first, and they are timed from the
//! smallest up, until one is verified and fresh pairs confirm that it is within the slowdown.

use crate::fusion;
use crate::history::{self, Effort, Entry, Job, standings};
use cere_dumps_format::plan::Cells;

const SURVEY_PAIRS: u64 = 12;
const CONFIRMING_PAIRS: u64 = 24;

/// Lists the rows that may shrink a region. None of them changes how a result is rounded.
pub fn rows() -> Vec<Cells> {
    let mut rows = Vec::new();
    for inlining in ["", "-mllvm -inline-threshold=0"] {
        for fusing in ["", fusion::FLAG] {
            for level in ["-Oz", "-Os", "-fno-unroll-loops -fno-vectorize", "-fno-unroll-loops", ""] {
                let flags: Vec<_> = [level, inlining, fusing].into_iter().filter(|flag| !flag.is_empty()).collect();
                if !flags.is_empty() {
                    rows.push(Cells { mid_end: flags.join(" "), back_end: String::new() });
                }
            }
        }
    }
    rows
}

#[derive(Debug, PartialEq)]
pub enum Progress<'a> {
    Try(Job),
    /// The search is over. It has found the smallest row that is fast enough, if the time allowed it to reach one.
    Done(Option<&'a Cells>),
}

/// `rows` are in the order of their sizes, `slowdown` is a fraction of the baseline's time, and `seconds` is the budget.
pub fn next<'a>(rows: &'a [Cells], slowdown: f64, seconds: f64, history: &[Entry]) -> Progress<'a> {
    let standings = standings(history);
    let least_speedup = 1.0 / (1.0 + slowdown);
    let has_time = history.is_empty() || history::seconds(history) < seconds;
    for cells in rows {
        let Some(standing) = standings.get(cells) else {
            if has_time {
                return Progress::Try(Job::first(cells.clone(), Effort::Survey(SURVEY_PAIRS)));
            }
            continue;
        };
        let Ok(speedup) = standing.speedup else { continue };
        if standing.is_confirmed {
            let [lowest, _] = speedup.interval();
            if lowest >= least_speedup {
                return Progress::Done(Some(cells));
            }
        } else if speedup.value() >= least_speedup {
            return Progress::Try(standing.again(Effort::Confirm(CONFIRMING_PAIRS)));
        }
    }
    Progress::Done(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{entry, timed, wrong_result};
    use std::collections::BTreeSet;

    /// A row has a speed-up at first and another on fresh pairs, or it fails.
    type Behaviour = Option<[f64; 2]>;

    const BEHAVIOURS: [Behaviour; 6] =
        [None, Some([0.5; 2]), Some([1.0, 0.8]), Some([0.912; 2]), Some([0.97; 2]), Some([1.2; 2])];

    /// Returns the position of the chosen row, and the number of trials that it took.
    fn search(behaviours: &[Behaviour], slowdown: f64, seconds: f64) -> (Option<usize>, usize) {
        let rows = &rows()[..behaviours.len()];
        let position = |cells: &Cells| rows.iter().position(|row| row == cells).unwrap();
        let mut history = Vec::new();
        while history.len() <= 2 * rows.len() {
            let job = match next(rows, slowdown, seconds, &history) {
                Progress::Try(job) => job,
                Progress::Done(best) => return (best.map(position), history.len()),
            };
            let outcome = match behaviours[position(&job.cells)] {
                Some([_, fresh]) if job.again => timed(fresh),
                Some([first, _]) => timed(first),
                None => wrong_result(),
            };
            history.push(entry(&job.cells.mid_end, job.effort, outcome));
        }
        panic!("a row was timed more than twice");
    }

    #[test]
    fn the_smallest_row_wins_that_is_verified_and_confirmed_to_be_fast_enough() {
        assert_eq!(search(&BEHAVIOURS, 0.1, 99.0), (Some(4), 8));
        assert_eq!(search(&BEHAVIOURS, 1.5, 99.0), (Some(1), 3));
        assert_eq!(search(&BEHAVIOURS[..5], 0.0, 99.0).0, None);
    }

    #[test]
    fn no_new_row_is_tried_once_the_budget_is_spent_unless_it_is_the_first() {
        assert_eq!(search(&BEHAVIOURS, 0.1, 2.0), (None, 2));
        assert_eq!(search(&BEHAVIOURS[5..], 0.1, 0.0), (Some(0), 2));
    }

    #[test]
    fn the_rows_are_every_combination_but_the_applications_own() {
        let rows: Vec<_> = rows().into_iter().map(|cells| cells.mid_end).collect();
        assert_eq!(BTreeSet::from_iter(&rows).len(), 19);
        assert_eq!(rows[0], "-Oz");
        assert_eq!(rows[18], "-mllvm -inline-threshold=0 --branch-fusion");
    }
}
