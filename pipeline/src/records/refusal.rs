//! Why a region cannot be traced. Records keep these reasons in words, beside those that the plugin gives.

use cere_cluster::hot::MIN_CYCLES;
use cere_dumps_format::RegionId;
use std::collections::BTreeMap;
use std::fmt;

/// Some regions that cannot be outlined or traced, each with the reason in words.
pub type Refusals = BTreeMap<RegionId, String>;

#[derive(Debug, PartialEq)]
pub enum Refusal {
    TooShort,
    /// Control left an invocation by another way than its end.
    LeftEarly,
    EnteredBySignalHandler,
    SharesWorkWithTeam,
    /// Its only invocations were still under way when their process ended.
    NeverReturned,
    OnlyOnOtherRank {
        chosen: u32,
        other: u32,
    },
    /// `copy` names another region that the compiler made of the same loop.
    NeverEntered {
        copy: Option<String>,
    },
    /// `difference` is the first place where the outlined program's results are not the plain one's.
    OutliningChangesResults {
        is_alone: bool,
        difference: String,
    },
}

impl Refusal {
    /// What the user can do about it, where there is something.
    pub fn advice(&self) -> Option<String> {
        match self {
            Self::SharesWorkWithTeam => Some("take the parallel region around it".into()),
            Self::NeverReturned => Some("take a loop inside it".into()),
            Self::OnlyOnOtherRank { other, .. } => Some(format!("give `--rank {other}`")),
            _ => None,
        }
    }

    fn cause(&self) -> String {
        match self {
            Self::TooShort => format!(
                "an invocation takes under {MIN_CYCLES} cycles, too short to time, and nothing around it runs often \
                 enough to stand in"
            ),
            Self::LeftEarly => "an invocation never returned: an exception, `longjmp`, `fork` or `exit` left it".into(),
            Self::EnteredBySignalHandler => "a signal handler enters it, so its invocations cannot be counted".into(),
            Self::SharesWorkWithTeam => "it shares work with the other threads of its team, or waits for them".into(),
            Self::NeverReturned => "it never returned before its process ended".into(),
            Self::OnlyOnOtherRank { chosen, .. } => format!("rank {chosen} never enters it"),
            Self::NeverEntered { copy: None } => "the run never enters it".into(),
            Self::NeverEntered { copy: Some(copy) } => {
                format!("the run never enters it; the compiler made another copy of this loop, {copy}")
            }
            Self::OutliningChangesResults { is_alone, difference } => {
                let subject = if *is_alone { "it" } else { "it together with other regions" };
                format!(
                    "outlining {subject} changes the program's results ({difference}). Flags such as -ffast-math let \
                     the compiler round differently in a loop that stands alone"
                )
            }
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.advice() {
            Some(advice) => write!(f, "{}: {advice}", self.cause()),
            None => f.write_str(&self.cause()),
        }
    }
}
