//! What a search has found for some of the hot files.

use super::outcome::FileOutcome;
use cere_search::climb::Winners;
use std::collections::BTreeMap;

/// A file is known by its position among the hot files.
#[derive(Default)]
pub struct Searched {
    pub winners: Winners,
    pub outcomes: BTreeMap<usize, FileOutcome>,
}

impl Searched {
    /// A file that has been searched again gets the later outcome, and keeps the reason why the first search has failed.
    pub fn add(&mut self, later: Self) {
        self.winners.extend(later.winners);
        for (file, outcome) in later.outcomes {
            let reason = self.outcomes.remove(&file).and_then(|earlier| earlier.reason);
            self.outcomes.insert(file, FileOutcome { reason, ..outcome });
        }
    }
}
