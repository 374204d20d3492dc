//! Which results the next command would reuse, found without building, running or writing anything.

use super::build::Survey;
use super::capture::{Captures, Request};
use super::choose::Choice;
use super::inputs::Inputs;
use super::matching::Match;
use super::profile::Profile;
use super::trace::Trace;
use super::{Origin, rank};
use crate::catalogue::Catalogue;
use crate::machine::CPU;
use crate::project::Project;
use crate::{files, products};
use anyhow::Result;
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::{Invocation, Problem, RegionId, trace};
use serde::Serialize;
use std::path::{Path, PathBuf};

const CHANGED_RUN: &str = "the build, the run command or its variables have changed since the last run";

/// Results that are stale with this shell's variables and this machine's system may be current in another.
#[derive(Clone, Copy)]
pub enum Shell {
    This,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Done,
    /// Good for replaying and exporting, and not for comparing times.
    OtherProcessor,
    Stale,
    Damaged,
    Missing,
}

impl State {
    pub fn name(self) -> &'static str {
        ["done", "other-processor", "stale", "damaged", "missing"][self as usize]
    }

    pub fn is_of_use(self) -> bool {
        matches!(self, Self::Done | Self::OtherProcessor)
    }
}

pub struct Status {
    /// Why everything is stale.
    pub reason: Option<String>,
    pub build: State,
    pub profile: State,
    pub choice: State,
    pub regions: Vec<Region>,
    pub catalogue: Catalogue,
}

#[derive(Serialize)]
pub struct Region {
    #[serde(skip)]
    pub id: RegionId,
    pub name: String,
    pub trace: State,
    pub capture: State,
    pub matching: State,
    /// The invocations whose dumps are of use.
    pub dumps: Vec<Invocation>,
    /// Their files, with the blocks that they may share with other regions.
    #[serde(skip)]
    pub dump_files: Vec<PathBuf>,
    #[serde(skip)]
    pub trace_file: Option<PathBuf>,
}

/// A record of a newer release is an error: nothing is known about what it needs.
fn load<T: Record>(path: &Path) -> Result<Result<T, State>> {
    match T::load(path) {
        Ok(record) => Ok(Ok(record)),
        Err(error) if error.is_missing_file() => Ok(Err(State::Missing)),
        Err(error) if matches!(error.problem, Problem::Io(_) | Problem::Version { .. }) => Err(error.into()),
        Err(_) => Ok(Err(State::Damaged)),
    }
}

fn state_of<T>(loaded: &Result<T, State>, judge: impl FnOnce(&T) -> State) -> State {
    loaded.as_ref().map_or_else(|&state| state, judge)
}

fn state_on(basis: Option<u64>, origin: &Origin) -> State {
    match (Some(origin.basis) == basis, origin.processor == *CPU) {
        (true, true) => State::Done,
        (true, false) => State::OtherProcessor,
        (false, _) => State::Stale,
    }
}

struct Judge<'a> {
    project: &'a Project,
    /// What a result must have been made on. `None` when the next command would start by building.
    basis: Option<u64>,
    basis_of_all_ranks: Option<u64>,
}

pub fn of(project: &Project, shell: Shell) -> Result<Status> {
    let survey = load::<Survey>(&project.path("state/survey"))?;
    let mut reason = survey.as_ref().ok().map(|survey| change_since(project, survey, shell)).transpose()?.flatten();
    let build = state_of(&survey, |_| if reason.is_some() { State::Stale } else { State::Done });
    let mut judge = Judge { project, basis: None, basis_of_all_ranks: None };
    if let (Ok(survey), None) = (&survey, &reason)
        && let Some(inputs) = project.recall::<Inputs>("inputs")?
    {
        let basis = inputs.basis;
        reason = change_of_run(project, survey, inputs, shell)?;
        if reason.is_none() {
            judge.basis = Some(rank::basis(basis, rank::chosen(project)?));
            judge.basis_of_all_ranks = Some(basis);
        }
    }
    let catalogue = survey.map(|survey| survey.catalogue).unwrap_or_default();
    let mut regions = Vec::new();
    for (id, region) in catalogue.iter() {
        let region = judge.region(id, &region.name)?;
        regions.extend(([region.trace, region.capture, region.matching] != [State::Missing; 3]).then_some(region));
    }
    let profile = state_of(&judge.load::<Profile>("profile")?, |one| state_on(judge.basis_of_all_ranks, &one.origin));
    let choice = state_of(&judge.load::<Choice>("choice")?, |one| state_on(judge.basis_of_all_ranks, &one.origin));
    Ok(Status { reason, build, profile, choice, regions, catalogue })
}

fn change_since(project: &Project, survey: &Survey, shell: Shell) -> Result<Option<String>> {
    if let Some(home) = products::moved_from(project)? {
        return Ok(Some(format!("the project was in {}", home.display())));
    }
    Ok(match shell {
        Shell::This => survey.first_change(project),
        Shell::Any => {
            let changed = survey.changed_files().find(|path| !files::is_of_system(path));
            changed.map(|path| format!("{} has changed", path.display()))
        }
    })
}

fn change_of_run(project: &Project, survey: &Survey, inputs: Inputs, shell: Shell) -> Result<Option<String>> {
    let change = inputs.first_change(project);
    let basis = inputs.basis;
    let is_stale = match shell {
        Shell::This => change.is_some() || Inputs::settle(project, Some(inputs), survey)?.basis != basis,
        Shell::Any => inputs.is_outdated_everywhere(project, survey),
    };
    Ok(is_stale.then(|| change.unwrap_or(CHANGED_RUN.into())))
}

impl Judge<'_> {
    fn load<T: Record>(&self, name: &str) -> Result<Result<T, State>> {
        load(&self.project.path("state").join(name))
    }

    fn region(&self, id: RegionId, name: &str) -> Result<Region> {
        let known = self.load::<Trace>(&format!("traces/{id}"))?;
        let file = self.project.path(format!("traces/{name}.bin"));
        let trace = state_of(&known, |known| match state_on(self.basis, &known.origin) {
            state if !state.is_of_use() || known.refusal.is_some() => state,
            state => match trace::load(&file, known.invocations(), known.total) {
                Ok(_) => state,
                Err(error) if error.is_missing_file() => State::Missing,
                Err(_) => State::Damaged,
            },
        });

        let captures = self.load::<Captures>(&format!("captures/{id}"))?;
        let capture =
            state_of(&captures, |known| if Some(known.basis) == self.basis { State::Done } else { State::Stale });
        let source = known.ok().zip(captures.as_ref().ok()).map(|(trace, known)| (trace.app_cycles, known.revision));
        let matching = state_of(&self.load::<Match>(&format!("matches/{id}"))?, |known| {
            if Some(known.source) == source { state_on(self.basis, &known.origin) } else { State::Stale }
        });
        let (name, trace_file) = (name.to_owned(), trace.is_of_use().then_some(file));
        let mut region =
            Region { id, name, trace, capture, matching, dumps: Vec::new(), dump_files: Vec::new(), trace_file };
        if let (Ok(captures), State::Done) = (&captures, capture) {
            self.add_dumps(&mut region, captures)?;
        }
        Ok(region)
    }

    /// Blocks are looked for, and not read.
    fn add_dumps(&self, region: &mut Region, captures: &Captures) -> Result<()> {
        let folders = std::fs::read_dir(self.project.path("dumps").join(&region.name)).into_iter().flatten().flatten();
        let numbers = folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
        let is_listed = |&invocation: &Invocation| {
            captures.outcome(&Request { region: region.id, invocation, spare: None }).is_ok()
        };
        let mut numbers: Vec<_> = numbers.filter(is_listed).collect();
        numbers.sort();
        for invocation in numbers {
            let (path, store) = (self.project.dump_path(&region.name, invocation), self.project.store());
            let blocks =
                load::<Dump>(&path)?.map(|dump| dump.blocks.iter().map(|&id| store.path(id)).collect::<Vec<_>>());
            match blocks {
                Ok(blocks) if blocks.iter().all(|block| block.exists()) => {
                    region.dumps.push(invocation);
                    region.dump_files.extend(blocks.into_iter().chain([path]));
                }
                Err(State::Missing) => {}
                _ => region.capture = State::Damaged,
            }
        }
        Ok(())
    }
}
