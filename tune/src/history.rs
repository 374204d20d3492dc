//! What has been tried on a region, and what came of it.

use crate::speedup::Speedup;
use cere_dumps_format::plan::Cells;
use cere_dumps_format::{Cycles, record};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effort {
    /// A few pairs at one alignment, this many 16ths of a cache line on.
    Screen(u8),
    /// At least this many pairs, over every alignment.
    Survey(u64),
    /// The same again, for a variant that was chosen by its earlier pairs.
    Confirm(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub cells: Cells,
    pub effort: Effort,
    /// Time it even if the same machine code has been timed.
    pub again: bool,
    /// Each knob's setting, if the search made it.
    pub genes: Vec<u8>,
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
    pub fn name(self) -> &'static str {
        ["ok", "wrong-result", "inconclusive", "compile-error", "crash", "timeout"][self as usize]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// Verified. The cycles are the baseline's.
    Timed(Speedup, Cycles),
    Failed(Status, String),
    /// The baseline's own machine code.
    Unchanged(Cycles),
    /// Another entry has the same machine code, and its result.
    Repeated,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub job: Job,
    /// A digest of the machine code.
    pub code: Option<u64>,
    pub outcome: Outcome,
    /// What it took of the budget.
    pub seconds: f64,
}
record!(Entry, b"CERETRIA", "trial");

/// All that is known of one machine code, or of one row that has none.
#[derive(Clone, Debug)]
pub struct Standing<'a> {
    /// The first entry with that code.
    pub first: &'a Entry,
    pub speedup: Result<Speedup, (Status, &'a str)>,
    /// The speed-up is then from the confirming pairs alone, which did not choose the variant.
    pub is_confirmed: bool,
    pub screenings: usize,
}

impl<'a> Standing<'a> {
    pub fn again(&self, effort: Effort) -> Job {
        Job { effort, again: true, ..self.first.job.clone() }
    }

    fn of(entries: &[&'a Entry]) -> Self {
        let timed = |confirming: bool| -> Vec<_> {
            let chosen = entries.iter().filter(|entry| matches!(entry.job.effort, Effort::Confirm(_)) == confirming);
            chosen
                .filter_map(|entry| if let Outcome::Timed(speedup, _) = entry.outcome { Some(speedup) } else { None })
                .collect()
        };
        let (screened, confirmed) = (timed(false), timed(true));
        let is_unchanged = entries.iter().any(|entry| matches!(entry.outcome, Outcome::Unchanged(_)));
        let failure = entries.iter().find_map(|entry| match &entry.outcome {
            Outcome::Failed(status, reason) => Some((*status, reason.as_str())),
            _ => None,
        });
        let counted = if confirmed.is_empty() { &screened } else { &confirmed };
        let count = counted.len().max(1) as f64;
        let pooled = Speedup {
            centre: counted.iter().map(|one| one.centre).sum::<f64>() / count,
            spread: counted.iter().map(|one| one.spread.powi(2)).sum::<f64>().sqrt() / count,
        };
        let untimed = (counted.is_empty() && !is_unchanged).then_some((Status::Inconclusive, "it was not timed"));
        Self {
            first: entries[0],
            speedup: failure.or(untimed).map_or(Ok(pooled), Err),
            is_confirmed: is_unchanged || !confirmed.is_empty(),
            screenings: screened.len(),
        }
    }
}

/// The standing of each row of flags.
pub fn standings<'a>(history: &'a [Entry]) -> BTreeMap<&'a Cells, Standing<'a>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    history.iter().for_each(|entry| groups.entry(entry.code.ok_or(&entry.job.cells)).or_default().push(entry));
    let of_group = |entries: Vec<&'a Entry>| {
        let standing = Standing::of(&entries);
        entries.into_iter().map(move |entry| (&entry.job.cells, standing.clone()))
    };
    groups.into_values().flat_map(of_group).collect()
}

/// The distinct machine codes that are verified, the fastest first.
pub fn ranking<'a>(standings: &'a BTreeMap<&Cells, Standing>) -> Vec<(&'a Standing<'a>, Speedup)> {
    let firsts = standings.iter().filter(|(cells, one)| ***cells == one.first.job.cells);
    let mut ranking: Vec<_> = firsts.filter_map(|(_, one)| Some((one, one.speedup.ok()?))).collect();
    ranking.sort_by(|a, b| b.1.centre.total_cmp(&a.1.centre));
    ranking
}

pub fn seconds(history: &[Entry]) -> f64 {
    history.iter().map(|entry| entry.seconds).sum()
}
