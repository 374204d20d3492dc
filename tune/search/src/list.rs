//! Decides what to try next of a list of rows that the user gave.
//!
//! Every row is timed once. Among many rows one wins by luck, so the best is then timed again, on fresh pairs. If it
//! loses its lead there, the new best is timed again too.

use crate::history::{Effort, Entry, Job, ranking, standings};
use cere_dumps_format::plan::Cells;
use std::collections::BTreeSet;

/// Returns no job when the list is done. Each row gets at least `pairs` pairs.
pub fn next(rows: &[&Cells], pairs: u64, history: &[Entry]) -> Vec<Job> {
    let standings = standings(history);
    let mut tried: BTreeSet<_> = standings.keys().copied().collect();
    let mut jobs = Vec::new();
    for &cells in rows {
        if tried.insert(cells) {
            jobs.push(Job::first(cells.clone(), Effort::Survey(pairs)));
        }
    }
    if !jobs.is_empty() {
        return jobs;
    }

    // The history may hold rows of another list.
    let listed_codes: BTreeSet<_> = rows.iter().map(|cells| standings[cells].first.code).collect();
    let best = ranking(&standings)
        .into_iter()
        .find(|ranked| listed_codes.contains(&ranked.standing.first.code) && ranked.speedup.gains_beyond_noise());
    match best {
        Some(best) if !best.standing.is_confirmed => vec![best.standing.again(Effort::Confirm(pairs))],
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cells, entry, timed};

    const SURVEY: Effort = Effort::Survey(7);
    const CONFIRM: Effort = Effort::Confirm(7);

    fn next_of(rows: &[&str], history: &[Entry]) -> Vec<Job> {
        let rows: Vec<_> = rows.iter().map(|row| cells(row)).collect();
        next(&Vec::from_iter(&rows), 7, history)
    }

    fn confirmation(row: &str) -> Job {
        Job { again: true, ..Job::first(cells(row), CONFIRM) }
    }

    #[test]
    fn each_row_that_has_not_been_tried_is_tried_once() {
        let jobs = next_of(&["a", "b", "c", "b"], &[entry("a", SURVEY, timed(2.0))]);
        assert_eq!(jobs, [Job::first(cells("b"), SURVEY), Job::first(cells("c"), SURVEY)]);
    }

    #[test]
    fn the_best_row_is_confirmed_until_one_keeps_its_lead() {
        let mut history = vec![entry("a", SURVEY, timed(1.2)), entry("b", SURVEY, timed(1.5))];
        assert_eq!(next_of(&["a", "b"], &history), [confirmation("b")]);
        history.push(entry("b", CONFIRM, timed(1.1)));
        assert_eq!(next_of(&["a", "b"], &history), [confirmation("a")]);
        history.push(entry("a", CONFIRM, timed(1.2)));
        assert_eq!(next_of(&["a", "b"], &history), []);
    }

    #[test]
    fn neither_a_gain_within_the_noise_nor_a_row_of_another_list_is_confirmed() {
        let history = [entry("a", SURVEY, timed(1.015)), entry("other", SURVEY, timed(2.0))];
        assert_eq!(next_of(&["a"], &history), []);
    }
}
