//! What the plain build found and what it depended on, by which we tell without building whether it is still current.

use super::Outcome;
use crate::catalogue::Catalogue;
use crate::project::Project;
use crate::stamps::Stamps;
use crate::steps::key_of;
use crate::toolchain::Driver;
use crate::variables::Variables;
use crate::wrapper;
use cere_dumps_format::Problem;
use cere_dumps_format::envelope::{Record, decode};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// What makefiles and compilers read without its being written in any command.
const IMPLICIT_VARIABLES: &str =
    "$CC $CXX $FC $F77 $CPPFLAGS $CFLAGS $CXXFLAGS $FFLAGS $FCFLAGS $LDFLAGS $LDLIBS $LIBS $CPATH $LIBRARY_PATH";

#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// The same for the same commands and inputs.
    pub id: u64,
    key: u64,
    pub inputs: Stamps,
    /// What the build looked for and did not find, such as a header that would hide another.
    absent: Vec<OsString>,
    /// The source files beside those that were compiled, which a wildcard would take.
    neighbours: BTreeSet<OsString>,
    pub build_seconds: f64,
    pub catalogue: Catalogue,
    variables: Variables,
    /// The files that the build wrote and left, without symbolic links.
    pub made: BTreeSet<OsString>,
}

/// The fields up to the catalogue.
#[derive(Deserialize)]
pub struct SurveyVersion1(u64, u64, Stamps, Vec<OsString>, BTreeSet<OsString>, f64, Catalogue);

impl From<SurveyVersion1> for Survey {
    fn from(SurveyVersion1(id, key, inputs, absent, neighbours, build_seconds, catalogue): SurveyVersion1) -> Self {
        let variables = Variables::default();
        Self { id, key, inputs, absent, neighbours, build_seconds, catalogue, variables, made: BTreeSet::new() }
    }
}

impl Record for Survey {
    const MAGIC: [u8; 8] = *b"CERESURV";
    const NOUN: &'static str = "survey";
    const VERSION: u32 = 2;

    fn migrate(_version: u32, body: &[u8]) -> Result<Self, Problem> {
        decode::<SurveyVersion1>(body).map(Self::from)
    }
}

fn key(project: &Project) -> u64 {
    let compilers = Driver::ALL
        .map(|driver| driver.path().ok().map(|path| (path.metadata().and_then(|file| file.modified()).ok(), path)));
    let config = &project.config;
    let setting = format!("{compilers:?}{:?}{}", project.build_folder, wrapper::variables::setting());
    key_of(&[config.build_cmd.clone(), config.clean_cmd.clone(), IMPLICIT_VARIABLES.into(), setting])
}

fn neighbours(catalogue: &Catalogue) -> BTreeSet<OsString> {
    let kinds: BTreeSet<_> = catalogue
        .iter()
        .map(|(_, region)| Path::new(&region.unit))
        .map(|unit| (unit.parent(), unit.extension()))
        .collect();
    let of_kind = |(folder, extension): (Option<&Path>, _)| {
        let files = folder.and_then(|folder| std::fs::read_dir(folder).ok()).into_iter().flatten().flatten();
        files.map(|entry| entry.path()).filter(move |path| path.extension() == extension)
    };
    kinds.into_iter().flat_map(of_kind).map(OsString::from).collect()
}

impl Survey {
    pub(super) fn of(project: &Project, outcome: Outcome, build_seconds: f64) -> Self {
        let Outcome { units, inputs, variables, made, .. } = outcome;
        let absent = inputs.iter().filter(|path| !path.exists()).map(OsString::from).collect();
        // A source counts even if the build touches it.
        let inputs = Stamps::of(inputs.into_iter().chain(units.iter().map(|unit| unit.absolute_path.clone().into())));
        let catalogue = Catalogue::of(units);
        let sites: Vec<_> = catalogue.iter().map(|(id, _)| id).collect();
        let key = key(project);
        let id = key_of(&[format!("{key} {} {} {sites:?}", inputs.digest(), variables.digest())]);
        Self { id, key, inputs, absent, neighbours: neighbours(&catalogue), build_seconds, catalogue, variables, made }
    }

    /// Takes from a later build what a survey of version 1 lacks. Returns whether it lacked anything.
    pub(super) fn complete(&mut self, later: &Outcome) -> bool {
        let is_incomplete = self.made.is_empty();
        if is_incomplete {
            self.made = later.made.clone();
            self.variables = later.variables.clone();
        }
        is_incomplete
    }

    pub fn has_made(&self, file: &Path) -> bool {
        file.canonicalize().is_ok_and(|file| self.made.contains(file.as_os_str()))
    }

    /// The files that have changed, or have appeared where the build would take them.
    pub fn changed_files(&self) -> impl Iterator<Item = PathBuf> {
        let appeared = self.absent.iter().map(PathBuf::from).filter(|path| path.is_file());
        let added = (&neighbours(&self.catalogue) - &self.neighbours).into_iter().map(PathBuf::from);
        self.inputs.changed().map(Path::to_owned).chain(appeared).chain(added)
    }

    /// Says what has changed since the survey.
    pub fn first_change(&self, project: &Project) -> Option<String> {
        if let Some(path) = self.changed_files().next() {
            return Some(format!("{} has changed", path.strip_prefix(&project.folder).unwrap_or(&path).display()));
        }
        if self.key != key(project) {
            return Some("the commands, the flags, the compiler or the folder have changed".into());
        }
        self.variables.first_changed().map(|name| format!("the variable {name} has changed"))
    }
}
