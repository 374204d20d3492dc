//! The ways in which a replay can go wrong.

use cere_dumps_format::Invocation;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Why a replay has no verified result. Each text but that of `Failed` completes the sentence "the replay ...".
///
/// The record of a region's matching stores a fault, so new variants go at the end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Fault {
    /// The replay did not do what the application did.
    Wrong(String),
    /// The loader could not do its work, which says nothing about the region.
    Failed(String),
    /// The replay used memory that the application did not. A correct program may do so when it is compiled
    /// differently.
    Strayed(String),
    /// The replayed code crashed.
    Crashed(String),
    /// The worker did not answer in time.
    Late,
    /// With another number of threads, only a few words of the result are wrong. The times that the worker gave still
    /// hold.
    NearMiss(String),
}

impl Fault {
    /// Whether the replayed code is to blame, rather than the loader or the machine.
    pub fn is_wrong(&self) -> bool {
        !matches!(self, Self::Failed(_) | Self::Late)
    }

    /// Returns the message with the invocation named in it.
    pub fn about(&self, invocation: Invocation) -> String {
        self.describe(&format!("the replay of invocation {invocation}"))
    }

    fn describe(&self, subject: &str) -> String {
        match self {
            Self::Wrong(how) | Self::Strayed(how) | Self::Crashed(how) | Self::NearMiss(how) => {
                format!("{subject} {how}")
            }
            Self::Late => format!("{subject} did not end in time"),
            Self::Failed(why) => why.clone(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.describe("the replay"))
    }
}

impl std::error::Error for Fault {}
