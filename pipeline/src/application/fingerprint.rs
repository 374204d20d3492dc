//! Tells, without building, whether the result of a side tool's own build and run is still of the application as it stands.

use super::build::Outcome;
use super::inputs::RunInputs;
use super::launch::Launcher;
use super::survey::{Survey, SurveyVersion1};
use super::variables::key_of;
use crate::project::Project;
use crate::system::stamps::Stamps;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::process::Command;

/// Everything that one build and one run depended on.
#[derive(Serialize, Deserialize)]
pub struct InputFingerprint {
    build: Survey,
    run: RunInputs,
}

/// Version 1 has the survey, the key of the run, its files, and all that it named.
#[derive(Deserialize)]
pub struct InputFingerprintVersion1(SurveyVersion1, u64, Stamps, BTreeSet<OsString>);

impl From<InputFingerprintVersion1> for InputFingerprint {
    fn from(InputFingerprintVersion1(build, key, files, named): InputFingerprintVersion1) -> Self {
        Self { build: build.into(), run: RunInputs::of_version_1(key, files, named) }
    }
}

fn run_key(project: &Project) -> u64 {
    key_of(&[project.config.run_cmd.clone(), format!("{:?}", project.run_folder)])
}

impl InputFingerprint {
    pub fn before_run(project: &Project, outcome: Outcome) -> Self {
        let build = Survey::of(project, outcome, None);
        Self { run: RunInputs::new(project, run_key(project), &build), build }
    }

    /// Runs `command`, which is the run command, and adds what it reads.
    pub fn run(&mut self, project: &Project, command: &mut Command, log: &Path) -> Result<()> {
        Launcher { project, inputs: &mut self.run, made_by_build: &self.build.made }.run_to_a_good_end(command, log)
    }

    pub fn is_current(&self, project: &Project) -> bool {
        self.build.first_change(project).is_none()
            && self.run.key == run_key(project)
            && self.run.first_change(project).is_none()
    }
}
