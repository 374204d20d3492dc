//! Keeps what commands print, and reads it back without running any step.
//!
//! A finding is a command's JSON, whose fields are never renamed, with the origin of what it measured.

use super::build::Survey;
use super::capture::Captures;
use super::inputs::Inputs;
use super::profile::Profile;
use super::replay::Representative;
use super::trace::Trace;
use super::{Origin, Steps};
use crate::machine::CPU;
use crate::project::Project;
use anyhow::{Context, Result};
use cere_dumps_format::{RegionId, record};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug)]
pub enum Topic {
    Verdict,
    Selection,
    Replay,
    Tuning,
    Counts,
    Flops,
    /// Why `io-checker` said yes.
    Io,
}

/// Of a region, or with `None` of the application.
fn name(topic: Topic, region: Option<RegionId>) -> String {
    format!("findings/{topic:?}/{}", region.map_or("all".into(), |region| region.to_string())).to_lowercase()
}

#[derive(Serialize, Deserialize)]
struct Finding {
    origin: Origin,
    /// What else it depends on: see [`Steps::edition`].
    edition: Option<(u64, u64)>,
    json: String,
}
record!(Finding, b"CEREFIND", "finding");

/// A measurement, and the processor that it was made on.
pub struct Timed<T> {
    pub value: T,
    pub processor: String,
}

/// Keeps findings under the origin that held when their work began.
pub struct Keeper(Origin);

impl Keeper {
    fn store(&self, project: &Project, name: &str, edition: Option<(u64, u64)>, value: &impl Serialize) -> Result<()> {
        project.remember(name, &Finding { origin: self.0.clone(), edition, json: serde_json::to_string(value)? })
    }

    /// For what stays true when the region is traced or captured again.
    pub fn keep(
        &self,
        project: &Project,
        topic: Topic,
        region: Option<RegionId>,
        value: &impl Serialize,
    ) -> Result<()> {
        self.store(project, &name(topic, region), None, value)
    }
}

impl Steps {
    /// The project as it was last surveyed, and what has changed since. `None` if it never was.
    pub fn last_known(project: Project) -> Result<Option<(Self, Option<String>)>> {
        let Some(survey) = project.recall::<Survey>("survey")? else { return Ok(None) };
        let change = survey.first_change(&project).map(|change| format!("The results are stale: {change}."));
        let known_inputs = Inputs::recall(&project)?;
        Ok(Some((Self { any_processor: true, ..Self::of(project, survey, known_inputs)? }, change)))
    }

    pub fn keeper(&self) -> Keeper {
        Keeper(self.origin())
    }

    /// A verdict or a replay is of one trace and one set of dumps.
    fn edition(&self, topic: Topic, region: Option<RegionId>) -> Result<Option<(u64, u64)>> {
        let Some(region) = region.filter(|_| matches!(topic, Topic::Verdict | Topic::Replay)) else { return Ok(None) };
        let revision = self.kept_captures(region)?.map_or(0, |captures| captures.revision);
        Ok(self.kept_trace(region)?.map(|trace| (trace.value.app_cycles.0, revision)))
    }

    pub fn keep(&self, topic: Topic, region: Option<RegionId>, value: &impl Serialize) -> Result<()> {
        self.keeper().store(&self.project, &name(topic, region), self.edition(topic, region)?, value)
    }

    fn timed<T>(&self, origin: &Origin, value: T) -> Option<Timed<T>> {
        (origin.basis == self.basis()).then(|| Timed { value, processor: origin.processor.clone() })
    }

    /// `None` unless it still holds.
    pub fn kept<T: DeserializeOwned>(&self, topic: Topic, region: Option<RegionId>) -> Result<Option<Timed<T>>> {
        let name = name(topic, region);
        let Some(Finding { origin, edition, json }) = self.project.recall(&name)? else { return Ok(None) };
        if edition != self.edition(topic, region)? {
            return Ok(None);
        }
        let value =
            serde_json::from_str(&json).with_context(|| format!("cannot read .cere/state/{name}: remove it"))?;
        Ok(self.timed(&origin, value))
    }

    pub fn kept_profile(&self) -> Result<Option<Timed<Profile>>> {
        let profile = self.project.recall::<Profile>("profile")?.filter(|one| one.origin.basis == self.inputs.basis);
        Ok(profile.map(|value| Timed { processor: value.origin.processor.clone(), value }))
    }

    pub fn kept_trace(&self, region: RegionId) -> Result<Option<Timed<Trace>>> {
        let trace = self.project.recall::<Trace>(&format!("traces/{region}"))?;
        Ok(trace.and_then(|one| self.timed(&one.origin.clone(), one)))
    }

    fn kept_captures(&self, region: RegionId) -> Result<Option<Captures>> {
        let captures = self.project.recall::<Captures>(&format!("captures/{region}"))?;
        Ok(captures.filter(|known| known.basis == self.basis()))
    }

    /// Whether every cluster of `trace` has a dump.
    pub fn is_captured(&self, region: RegionId, trace: &Trace) -> Result<bool> {
        let has_dump =
            |one: &Representative| self.project.dump_path(&self.catalogue[region].name, one.invocation).exists();
        let members =
            self.kept_captures(region)?.and_then(|captures| Representative::all(region, trace, &captures).ok());
        Ok(members.is_some_and(|members| members.iter().all(has_dump)))
    }

    /// The files that the surveyed build read, and that are as they were.
    pub fn unchanged_sources(&self) -> BTreeSet<PathBuf> {
        self.sources.unchanged().flat_map(Path::canonicalize).collect()
    }
}

impl<T> Timed<T> {
    pub fn is_of_this_processor(&self) -> bool {
        self.processor == *CPU
    }
}
