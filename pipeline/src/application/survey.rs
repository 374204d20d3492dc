//! The survey: what the plain build found, and what it depended on. By that we tell without building whether it is current.

use super::build::{LOG_NAME, LastBuild, Outcome, build_with};
use super::variables::{Variables, key_of};
use crate::catalogue::Catalogue;
use crate::options::Reuse;
use crate::project::Project;
use crate::store::{RecordName, Slot, Store};
use crate::system::stamps::Stamps;
use crate::system::{files, shell};
use crate::toolchain::Driver;
use crate::wrapper;
use anyhow::{Result, ensure};
use cere_console::log;
use cere_dumps_format::Problem;
use cere_dumps_format::envelope::{Record, decode};
use cere_dumps_format::plan::BuildPlan;
use cere_dumps_format::region::digest;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Makefiles and compilers read these without their being written in any command.
const IMPLICIT_VARIABLES: &str =
    "$CC $CXX $FC $F77 $CPPFLAGS $CFLAGS $CXXFLAGS $FFLAGS $FCFLAGS $LDFLAGS $LDLIBS $LIBS $CPATH $LIBRARY_PATH";
/// The programs by which `configure` and CMake try the compiler have one of these in their paths.
const MARKS_OF_TRIALS: [&str; 5] = ["/conftest.", "/CMakeScratch/", "/CMakeTmp/", "CompilerId", "CompilerABI"];

/// The key and the id of a survey without a build.
const NO_BUILD: u64 = 0;

#[derive(Serialize, Deserialize)]
pub struct Survey {
    /// It is the same for the same commands and inputs.
    pub id: u64,
    /// A hash of the commands, the compilers and the folder.
    key: u64,
    /// The files that the build read.
    pub inputs: Stamps,
    /// What the build looked for and did not find, such as a header that would hide another.
    pub absent: Vec<OsString>,
    /// The source files beside those that were compiled, which a wildcard would take.
    neighbours: BTreeSet<OsString>,
    pub catalogue: Catalogue,
    variables: Variables,
    /// The files that the build wrote and left, without symbolic links.
    pub made: BTreeSet<OsString>,
}

/// Version 1 has the fields up to the catalogue, and before that one the seconds that the build took.
#[derive(Deserialize)]
pub struct SurveyVersion1(u64, u64, Stamps, Vec<OsString>, BTreeSet<OsString>, #[expect(dead_code)] f64, Catalogue);

impl From<SurveyVersion1> for Survey {
    fn from(SurveyVersion1(id, key, inputs, absent, neighbours, _, catalogue): SurveyVersion1) -> Self {
        let variables = Variables::default();
        Self { id, key, inputs, absent, neighbours, catalogue, variables, made: BTreeSet::new() }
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

/// Returns the stored survey if that is current, and otherwise makes one by a plain build.
pub(crate) fn survey(project: &Project, reuse: Reuse) -> Result<Survey> {
    let store = &project.store;
    if let Some(known) = Survey::slot(store).load()?.filter(|_| reuse.is_allowed()) {
        match known.first_change(project) {
            None => return Ok(known),
            Some(change) => log::info(LOG_NAME, format_args!("Starting again, since {change}")),
        }
    }

    let mut outcome = build_with(project, &BuildPlan::Survey, "Building the plain application", &[])?;
    outcome.units.retain(|unit| !MARKS_OF_TRIALS.iter().any(|mark| unit.absolute_path.contains(mark)));
    ensure!(
        !outcome.units.is_empty(),
        "the build compiled nothing with cerec, cerec++ or ceref. Name them as its compilers, as in `make CC=cerec` or \
         `cmake -DCMAKE_C_COMPILER=cerec`, and give a --clean-cmd that removes what is already built. \
         `cere extract -- COMMAND` takes a program of any compiler as it is. {}",
        shell::tail(&store.log("build"))
    );
    let products = outcome.products.clone();
    let survey = Survey::of(project, outcome);
    Survey::slot(store).save(&survey)?;
    LastBuild::slot(store).save(&LastBuild::finished(survey.id, BuildPlan::Survey, products))?;
    Ok(survey)
}

/// Stored surveys hold this hash, so the text that goes into it must stay as it is.
fn key(project: &Project) -> u64 {
    if !project.config.has_build() {
        return NO_BUILD;
    }
    let compilers = Driver::ALL.map(|driver| driver.path().ok().map(|path| (files::modified(&path), path)));
    let setting = format!("{compilers:?}{:?}{}", project.build_folder, wrapper::variables::setting());
    key_of(&[project.config.build_cmd.clone(), project.config.clean_cmd.clone(), IMPLICIT_VARIABLES.into(), setting])
}

/// Hashes a build command with the compilers' flags in the environment. It is the same in another checkout.
pub fn hash_of_command(build_cmd: &str) -> u64 {
    digest(format!("{build_cmd} {}", key_of(&[IMPLICIT_VARIABLES.into()])).as_bytes())
}

fn neighbours(catalogue: &Catalogue) -> BTreeSet<OsString> {
    let units = catalogue.iter().map(|(_, region)| Path::new(&region.unit));
    let kinds: BTreeSet<_> = units.filter_map(|unit| Some((unit.parent()?, unit.extension()))).collect();
    let mut neighbours = BTreeSet::new();
    for (folder, extension) in kinds {
        let paths = files::entries(folder).map(|entry| entry.path());
        neighbours.extend(paths.filter(|path| path.extension() == extension).map(OsString::from));
    }
    neighbours
}

impl Survey {
    pub fn slot(store: &Store) -> Slot<Self> {
        store.slot(RecordName::Survey)
    }

    pub(super) fn of(project: &Project, outcome: Outcome) -> Self {
        let Outcome { units, inputs, variables, made, .. } = outcome;
        let absent = inputs.iter().filter(|path| !path.exists()).map(OsString::from).collect();
        // A source counts even if the build touches it.
        let sources = units.iter().map(|unit| PathBuf::from(&unit.absolute_path));
        let inputs = Stamps::of(inputs.into_iter().chain(sources));
        let catalogue = Catalogue::of(units);
        let sites = catalogue.those(|_| true);
        let key = key(project);
        let id = key_of(&[format!("{key} {} {} {sites:?}", inputs.digest(), variables.digest())]);
        Self { id, key, inputs, absent, neighbours: neighbours(&catalogue), catalogue, variables, made }
    }

    /// Such a survey depends on nothing. The files of the program count among the inputs of its run.
    pub(crate) fn without_build(catalogue: Catalogue) -> Self {
        Self {
            id: NO_BUILD,
            key: NO_BUILD,
            inputs: Stamps::default(),
            absent: Vec::new(),
            neighbours: BTreeSet::new(),
            catalogue,
            variables: Variables::default(),
            made: BTreeSet::new(),
        }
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
        let beside_sources = if self.key == NO_BUILD { BTreeSet::new() } else { neighbours(&self.catalogue) };
        let added = (&beside_sources - &self.neighbours).into_iter().map(PathBuf::from);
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
