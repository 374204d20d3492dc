//! Says how far a region's codelet can be trusted, in a word and in a sentence.

use crate::model::{Region, Replay, Verdict};
use maud::{Markup, html};

/// The variants are in the order in which the table sorts them, from the most trusted to the least known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Matching,
    WrongTime,
    WrongResult,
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
            (_, Some(Replay { verified: false, .. })) => Self::WrongResult,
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
        if verdict.is_matching() {
            return Self::Matching;
        }
        if verdict.verified {
            return Self::WrongTime;
        }
        match verdict.status.as_str() {
            "mismatch" => Self::WrongResult,
            "io" => Self::Io,
            _ => Self::Refused,
        }
    }

    /// Returns the class that gives it its colour in the style sheet.
    pub fn class(self) -> &'static str {
        match self {
            Self::Matching => "good",
            Self::WrongTime => "poor",
            Self::WrongResult => "bad",
            Self::Io | Self::Refused => "none",
            Self::Verified | Self::Captured | Self::Traced => "begun",
            Self::Sampled => "plain",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Matching => "✓ matching",
            Self::WrongTime => "≠ mismatch",
            Self::WrongResult => "✗ not verified",
            Self::Io => "io",
            Self::Refused => "refused",
            Self::Verified => "verified",
            Self::Captured => "captured",
            Self::Traced => "traced",
            Self::Sampled => "sampled",
        }
    }

    pub fn meaning(self) -> &'static str {
        match self {
            Self::Matching => "right result, right time",
            Self::WrongTime => "right result, wrong or uncertain time",
            Self::WrongResult => "the result was not reproduced",
            Self::Io => "does input, output or another system call, so has no codelet",
            Self::Refused => "has no codelet",
            Self::Verified => "right result, time not compared yet",
            Self::Captured => "not replayed yet",
            Self::Traced => "timed; its representatives are not captured yet",
            Self::Sampled => "not examined",
        }
    }

    pub fn badge(self) -> Markup {
        html! { span.badge.(self.class()) title=(self.meaning()) { (self.name()) } }
    }
}

/// Tells the reader what to make of the region. Commands stand between backquotes.
pub fn explain(region: &Region) -> String {
    let name = &region.name;
    let reason = region.reason().unwrap_or("the noise could hide a wrong one").trim_end_matches('.');
    let limit = region.verdict.as_ref().map_or(0.0, |verdict| verdict.max_error);
    let next = format!("`cere check-matching --region {name}` tells whether its codelet can be trusted.");
    match Standing::of(region) {
        Standing::Matching => format!(
            "The codelet computes what the application computed, and its time is within {limit}% of the application's. \
             `cere export --region {name} -o codelet` writes it."
        ),
        Standing::WrongTime => format!("The codelet computes the right result, but do not trust its time: {reason}."),
        Standing::WrongResult => format!("Do not use this codelet: {reason}."),
        Standing::Io | Standing::Refused => format!("It has no codelet: {reason}."),
        Standing::Verified => format!("Its replay computed the right result. {next}"),
        Standing::Captured | Standing::Traced | Standing::Sampled => next,
    }
}
