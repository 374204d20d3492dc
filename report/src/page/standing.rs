//! How far a region's codelet can be trusted, in a word and in a sentence.

use crate::model::{Region, Replay, Verdict};
use maud::{Markup, html};

/// From the most trusted to the least known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Matching,
    Mismatch,
    Wrong,
    Io,
    Refused,
    Verified,
    Captured,
    Traced,
    Sampled,
}

impl Standing {
    pub fn of(region: &Region) -> Self {
        match (&region.verdict, &region.replay) {
            (_, Some(Replay { verified: false, .. })) => Self::Wrong,
            (Some(verdict), _) => Self::of_verdict(verdict),
            (None, Some(_)) => Self::Verified,
            _ if region.refusal.is_some() => Self::Refused,
            _ if region.io.is_some() => Self::Io,
            _ if region.captured => Self::Captured,
            _ if region.trace.is_some() => Self::Traced,
            _ => Self::Sampled,
        }
    }

    fn of_verdict(verdict: &Verdict) -> Self {
        match verdict.status.as_str() {
            _ if verdict.is_matching() => Self::Matching,
            _ if verdict.verified => Self::Mismatch,
            "mismatch" => Self::Wrong,
            "io" => Self::Io,
            _ => Self::Refused,
        }
    }

    /// Its class in the style sheet, its name and its meaning.
    fn words(self) -> [&'static str; 3] {
        match self {
            Self::Matching => ["good", "✓ matching", "right result, right time"],
            Self::Mismatch => ["poor", "≠ mismatch", "right result, wrong or uncertain time"],
            Self::Wrong => ["bad", "✗ not verified", "the result was not reproduced"],
            Self::Io => ["none", "io", "does input, output or another system call, so has no codelet"],
            Self::Refused => ["none", "refused", "has no codelet"],
            Self::Verified => ["begun", "verified", "right result, time not compared yet"],
            Self::Captured => ["begun", "captured", "not replayed yet"],
            Self::Traced => ["begun", "traced", "timed; its representatives are not captured yet"],
            Self::Sampled => ["plain", "sampled", "not examined"],
        }
    }

    pub fn class(self) -> &'static str {
        self.words()[0]
    }

    pub fn name(self) -> &'static str {
        self.words()[1]
    }

    pub fn meaning(self) -> &'static str {
        self.words()[2]
    }

    pub fn badge(self) -> Markup {
        html! { span.badge.(self.class()) title=(self.meaning()) { (self.name()) } }
    }
}

/// What to make of the region, with commands between backquotes.
pub fn explain(region: &Region) -> String {
    let (standing, name) = (Standing::of(region), &region.name);
    let reason = region.reason().unwrap_or("the noise could hide a wrong one").trim_end_matches('.');
    let limit = region.verdict.as_ref().map_or(0.0, |verdict| verdict.max_error);
    let next = format!("`cere check-matching --region {name}` tells whether its codelet can be trusted.");
    match standing {
        Standing::Matching => format!(
            "The codelet computes what the application computed, and its time is within {limit}% of the application's. \
             `cere export --region {name} -o codelet` writes it."
        ),
        Standing::Mismatch => format!("The codelet computes the right result, but do not trust its time: {reason}."),
        Standing::Wrong => format!("Do not use this codelet: {reason}."),
        Standing::Io | Standing::Refused => format!("It has no codelet: {reason}."),
        Standing::Verified => format!("Its replay computed the right result. {next}"),
        Standing::Captured | Standing::Traced | Standing::Sampled => next,
    }
}
