//! Tells, without building, whether a result of a build and a run of their own, outside the steps, is still of the
//! application as it stands.

use super::survey::SurveyVersion1;
use super::{Outcome, Survey};
use crate::project::Project;
use crate::stamps::Stamps;
use crate::steps::inputs::Inputs;
use crate::steps::key_of;
use crate::steps::run::run_to_a_good_end;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

/// What that build and that run were made from.
#[derive(Serialize, Deserialize)]
pub struct Grounds {
    build: Survey,
    run: Inputs,
}

/// The survey, the key of the run, its files, and all that it named.
#[derive(Deserialize)]
pub struct GroundsVersion1(SurveyVersion1, u64, Stamps, BTreeSet<OsString>);

impl From<GroundsVersion1> for Grounds {
    fn from(GroundsVersion1(build, key, files, named): GroundsVersion1) -> Self {
        Self { build: build.into(), run: Inputs::of_version_1(key, files, named) }
    }
}

fn run_key(project: &Project) -> u64 {
    key_of(&[project.config.run_cmd.clone(), format!("{:?}", project.run_folder)])
}

impl Grounds {
    pub fn before_run(project: &Project, outcome: Outcome) -> Self {
        let build = Survey::of(project, outcome, 0.0);
        Self { run: Inputs::new(project, run_key(project), &build), build }
    }

    /// Runs `command`, which is the run command, and adds what it reads.
    pub fn run(&mut self, project: &Project, command: &mut Command, log: &Path) -> Result<()> {
        run_to_a_good_end(project, &mut self.run, &self.build.made, command, log)
    }

    pub fn hold(&self, project: &Project) -> bool {
        self.build.first_change(project).is_none()
            && self.run.key == run_key(project)
            && self.run.first_change(project).is_none()
    }
}
