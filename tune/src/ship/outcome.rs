//! What has come of shipping.

use crate::duel::Duel;
use serde::Serialize;
use std::path::PathBuf;

/// The fields are those of the JSON.
#[derive(Default, Serialize)]
pub struct Outcome {
    /// The files that were written. There are none if the build from them has failed its check.
    pub files: Vec<PathBuf>,
    /// The speed-up that `tune` has measured.
    pub tuned_speedup: f64,
    /// The build from the shipped files against the plain one. It is `None` if they add no flag.
    pub measured: Option<Duel>,
    /// The same under the second workload.
    pub check: Option<Duel>,
    pub check_command: Option<String>,
    /// Why the project's build command does not take the files. The figures are then of a build with the same flags.
    pub files_unused: Option<String>,
    pub tolerance: Option<f64>,
    /// Whether another input may show other rounding than the plain build's.
    pub may_round_differently: bool,
    pub processor: String,
    pub compiler: String,
}

impl Outcome {
    /// Returns the duel that has kept the files from being written.
    pub fn lost_duel(&self) -> Option<&Duel> {
        self.measured.iter().chain(&self.check).find(|duel| !duel.is_right_and_no_slower())
    }
}
