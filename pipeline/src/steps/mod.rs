//! The steps from sources to matched codelets. Each runs the earlier ones that it needs, and reuses what still holds.
//!
//! ```text
//! build 1, run 1   survey, profile   every loop; where the time goes
//! build 2, run 2   choose            invocations of the hot loops; the regions to examine
//! build 3, run 3   trace             cycles of every invocation; clusters
//!          run 4   capture           dumps of the representatives
//!          run 5   pairing, matching verified replays, timed in pairs with the application
//! ```
//!
//! A result names the *basis* that it was made on. The basis stays the same for as long as the commands, the compilers, and
//! the files and variables that the build and the run depend on do and, from the trace on, the MPI rank. A time also names
//! its processor.

pub mod build;
pub mod by_hand;
pub mod capture;
pub mod choose;
mod ending;
pub mod findings;
pub mod hybrid;
mod inputs;
pub mod instrument;
pub mod io;
mod matching;
pub mod objects;
mod outlining;
mod pairing;
pub mod profile;
pub mod rank;
mod records;
pub mod replay;
mod results;
pub mod run;
mod shares;
pub mod status;
mod survivors;
mod symbols;
pub mod trace;
mod unwatched;
pub mod verdict;

use crate::catalogue::Catalogue;
use crate::machine::CPU;
use crate::project::Project;
use crate::stamps::Stamps;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;

/// A project whose sources have been surveyed.
pub struct Steps {
    pub project: Project,
    pub catalogue: Catalogue,
    survey_id: u64,
    sources: Stamps,
    /// The files that the build writes.
    made_by_build: BTreeSet<OsString>,
    build_seconds: f64,
    inputs: inputs::Inputs,
    /// Whether times taken on another processor will do. They do for choosing what to replay, and not for comparing.
    pub any_processor: bool,
    /// Whether a capture run ends after its last dump.
    pub stops_early: bool,
    pub routines: capture::Routines,
    pub rank: u32,
    /// The one that was chosen before this command.
    former_rank: u32,
}

/// Where a measurement comes from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    basis: u64,
    processor: String,
}

impl Steps {
    /// `afresh` builds again even if nothing seems to have changed.
    pub fn start(project: Project, afresh: bool) -> Result<Self> {
        // Before any build, which may rewrite files that the run command names.
        let known_inputs = inputs::Inputs::recall(&project)?;
        let survey = build::survey(&project, afresh)?;
        let steps = Self::of(project, survey, known_inputs)?;
        if steps.inputs.may_be_edited(&steps.project, &steps.sources) { steps.with_known_inputs() } else { Ok(steps) }
    }

    fn of(project: Project, survey: build::Survey, known_inputs: Option<inputs::Inputs>) -> Result<Self> {
        let former_rank = rank::chosen(&project)?;
        let rank = rank::settle(&project, former_rank)?;
        let inputs = inputs::Inputs::settle(&project, known_inputs, &survey)?;
        Ok(Self {
            project,
            catalogue: survey.catalogue,
            survey_id: survey.id,
            sources: survey.inputs,
            made_by_build: survey.made,
            build_seconds: survey.build_seconds,
            inputs,
            any_processor: false,
            stops_early: false,
            routines: capture::Routines::AsCaptured,
            rank,
            former_rank,
        })
    }

    fn basis(&self) -> u64 {
        rank::basis(self.inputs.basis, self.rank)
    }

    fn origin(&self) -> Origin {
        Origin { basis: self.basis(), processor: CPU.clone() }
    }

    fn origin_of_all_ranks(&self) -> Origin {
        Origin { basis: self.inputs.basis, ..self.origin() }
    }

    fn still_holds(&self, origin: &Origin) -> bool {
        self.is_as_good(origin, &self.origin())
    }

    fn still_holds_of_all_ranks(&self, origin: &Origin) -> bool {
        self.is_as_good(origin, &self.origin_of_all_ranks())
    }

    fn is_as_good(&self, known: &Origin, now: &Origin) -> bool {
        known.basis == now.basis && (self.any_processor || known.processor == now.processor)
    }
}

/// A hash of `parts` and of the values of the environment variables that they mention.
fn key_of(parts: &[String]) -> u64 {
    let mentioned = parts.iter().flat_map(|part| part.split('$').skip(1)).map(|rest| {
        let name = rest
            .trim_start_matches(['{', '('])
            .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
            .next();
        name.filter(|name| !name.is_empty()).and_then(std::env::var_os)
    });
    cere_dumps_format::region::digest(format!("{parts:?}{:?}", mentioned.collect::<Vec<_>>()).as_bytes())
}
