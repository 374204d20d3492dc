//! What has been tried on a region, and what came of it.
//!
//! A history is a list of [`Entry`], one for each trial. Many rows compile to the same machine code, and one code may be
//! timed several times. [`standings`] pools all that into one [`Standing`] for each code.

use crate::speedup::Speedup;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::{Cycles, record};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// How thoroughly a variant is timed. A pair is one timed call of the baseline and one of the variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effort {
    /// A few pairs are taken, at the alignment of the code that has this number.
    Screen(u8),
    /// At least this many pairs are taken, over every alignment.
    Survey(u64),
    /// The pairs of a survey are taken afresh, for a variant that was chosen by its earlier ones.
    Confirm(u64),
}

/// An order to compile, verify and time one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub cells: Cells,
    pub effort: Effort,
    /// Whether to time it even if the same machine code has been timed.
    pub again: bool,
    /// The setting of each knob, if the search made the row.
    pub settings: Vec<u8>,
}

impl Job {
    /// Makes the first job for a row that does not come from the knobs.
    pub fn first(cells: Cells, effort: Effort) -> Self {
        Self { cells, effort, again: false, settings: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Ok,
    WrongResult,
    Inconclusive,
    CompileError,
    Crash,
    Timeout,
}

impl Status {
    /// The name is the same as in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::WrongResult => "wrong-result",
            Self::Inconclusive => "inconclusive",
            Self::CompileError => "compile-error",
            Self::Crash => "crash",
            Self::Timeout => "timeout",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// The variant is verified. The cycles are the baseline's.
    Timed(Speedup, Cycles),
    Failed(Status, String),
    /// The row gives the baseline's own machine code, which takes these cycles.
    Unchanged(Cycles),
    /// Another entry has the same machine code, and holds its result.
    Repeated,
}

/// One trial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub job: Job,
    /// A digest of the machine code, if the row compiles.
    pub code: Option<u64>,
    pub outcome: Outcome,
    /// What the trial took of the budget.
    pub seconds: f64,
}
record!(Entry, b"CERETRIA", "trial");

impl Entry {
    pub fn is_confirmation(&self) -> bool {
        matches!(self.job.effort, Effort::Confirm(_))
    }
}

/// Why a variant has no speed-up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Failure<'a> {
    pub status: Status,
    pub reason: &'a str,
}

/// All that is known of one machine code, or of one row that has none.
#[derive(Clone, Debug)]
pub struct Standing<'a> {
    /// The first entry with that code.
    pub first: &'a Entry,
    pub speedup: Result<Speedup, Failure<'a>>,
    /// If it is, the speed-up comes from the confirming pairs alone, which had no part in choosing the variant.
    pub is_confirmed: bool,
    /// How often it was timed, without the confirmations.
    pub screenings: usize,
}

impl<'a> Standing<'a> {
    /// Makes a job that times this code once more.
    pub fn again(&self, effort: Effort) -> Job {
        Job { effort, again: true, ..self.first.job.clone() }
    }

    fn of(entries: &[&'a Entry]) -> Self {
        let mut screened = Vec::new();
        let mut confirmed = Vec::new();
        let mut first_failure = None;
        let mut is_unchanged = false;
        for entry in entries {
            match &entry.outcome {
                Outcome::Timed(speedup, _) if entry.is_confirmation() => confirmed.push(*speedup),
                Outcome::Timed(speedup, _) => screened.push(*speedup),
                Outcome::Failed(status, reason) => {
                    first_failure.get_or_insert(Failure { status: *status, reason });
                }
                Outcome::Unchanged(_) => is_unchanged = true,
                Outcome::Repeated => {}
            }
        }

        let counted = if confirmed.is_empty() { &screened } else { &confirmed };
        let speedup = if let Some(failure) = first_failure {
            Err(failure)
        } else if !counted.is_empty() {
            Ok(Speedup::pooled(counted))
        } else if is_unchanged {
            Ok(Speedup::default())
        } else {
            Err(Failure { status: Status::Inconclusive, reason: "it was not timed" })
        };
        let is_confirmed = is_unchanged || !confirmed.is_empty();
        Self { first: entries[0], speedup, is_confirmed, screenings: screened.len() }
    }
}

/// The standing of each row. Rows with the same machine code have the same one.
pub type Standings<'a> = BTreeMap<&'a Cells, Standing<'a>>;

pub fn standings(history: &[Entry]) -> Standings<'_> {
    let mut by_code = BTreeMap::<_, Vec<_>>::new();
    for entry in history {
        let code_or_row = entry.code.ok_or(&entry.job.cells);
        by_code.entry(code_or_row).or_default().push(entry);
    }
    let mut standings = Standings::new();
    for entries in by_code.into_values() {
        let standing = Standing::of(&entries);
        for entry in entries {
            standings.insert(&entry.job.cells, standing.clone());
        }
    }
    standings
}

/// A machine code that is verified.
#[derive(Clone, Copy)]
pub struct Ranked<'a> {
    pub standing: &'a Standing<'a>,
    pub speedup: Speedup,
}

/// Lists each verified machine code once, the fastest first.
pub fn ranking<'a>(standings: &'a Standings) -> Vec<Ranked<'a>> {
    let mut ranking = Vec::new();
    for (&cells, standing) in standings {
        if *cells == standing.first.job.cells
            && let Ok(speedup) = standing.speedup
        {
            ranking.push(Ranked { standing, speedup });
        }
    }
    ranking.sort_by(|a, b| b.speedup.centre.total_cmp(&a.speedup.centre));
    ranking
}

/// Adds up what the trials took of the budget.
pub fn seconds(history: &[Entry]) -> f64 {
    history.iter().map(|entry| entry.seconds).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{assert_near, cells, entry, timed, wrong_result};

    const SCREEN: Effort = Effort::Screen(0);
    const CONFIRM: Effort = Effort::Confirm(12);

    #[test]
    fn screenings_are_pooled_until_a_confirmation_replaces_them() {
        let history = [entry("a", SCREEN, timed(1.0)), entry("a", SCREEN, timed(4.0)), entry("a", CONFIRM, timed(1.5))];

        let screened = &standings(&history[..2])[&cells("a")];
        assert_near(screened.speedup.unwrap().value(), 2.0);
        assert!(!screened.is_confirmed);

        let confirmed = &standings(&history)[&cells("a")];
        assert_near(confirmed.speedup.unwrap().value(), 1.5);
        assert!(confirmed.is_confirmed);
        assert_eq!(confirmed.screenings, 2);
    }

    #[test]
    fn one_failure_outweighs_every_time() {
        let history = [entry("a", SCREEN, timed(2.0)), entry("a", CONFIRM, wrong_result())];
        let failure = Failure { status: Status::WrongResult, reason: "a byte differs" };
        assert_eq!(standings(&history)[&cells("a")].speedup, Err(failure));
    }

    #[test]
    fn the_baselines_own_code_needs_no_time_and_any_other_code_does() {
        let history = [entry("a", SCREEN, Outcome::Unchanged(Cycles(1))), entry("b", SCREEN, Outcome::Repeated)];
        let standings = standings(&history);
        assert_eq!(standings[&cells("a")].speedup.unwrap().interval(), [1.0, 1.0]);
        assert!(standings[&cells("a")].is_confirmed);
        assert_eq!(standings[&cells("b")].speedup.unwrap_err().status, Status::Inconclusive);
    }

    #[test]
    fn rows_that_do_not_compile_keep_their_own_reasons() {
        let refused = |row: &str| Entry {
            code: None,
            ..entry(row, SCREEN, Outcome::Failed(Status::CompileError, format!("no {row}")))
        };
        let history = [refused("a"), refused("b")];
        assert_eq!(standings(&history)[&cells("b")].speedup.unwrap_err().reason, "no b");
    }

    #[test]
    fn each_verified_code_is_ranked_once_and_the_fastest_comes_first() {
        let slow = entry("slow", SCREEN, timed(0.5));
        let fast = entry("tuned", SCREEN, timed(2.0));
        let twin = Entry { code: fast.code, ..entry("twin", SCREEN, Outcome::Repeated) };
        let history = [slow, fast, twin, entry("wrong", SCREEN, wrong_result())];
        let standings = standings(&history);
        assert_near(standings[&cells("twin")].speedup.unwrap().value(), 2.0);

        let rows: Vec<_> = ranking(&standings).iter().map(|ranked| &ranked.standing.first.job.cells.mid_end).collect();
        assert_eq!(rows, ["tuned", "slow"]);
        assert_eq!(seconds(&history), 4.0);
    }

    #[test]
    fn a_status_has_the_name_that_it_has_in_json() {
        use Status::*;
        let names = [Ok, WrongResult, Inconclusive, CompileError, Crash, Timeout].map(Status::name);
        assert_eq!(names, ["ok", "wrong-result", "inconclusive", "compile-error", "crash", "timeout"]);
    }
}
