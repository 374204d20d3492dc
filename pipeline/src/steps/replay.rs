//! Puts dumps together into a codelet, and runs it. `cere` replays by the very executable that it exports.

pub mod variables;

use super::Steps;
use super::capture::{Again, Captures, Request};
use super::findings::Topic;
use super::trace::{Trace, Traces};
use crate::tuning::subject::Subject;
use crate::{files, log, payloads, shell};
use anyhow::{Context, Result, anyhow, bail};
use cere_cluster::invocations::Member;
use cere_dumps_format::dump::{Dump, Failure};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::replay::{Application, Report, WRONG_RESULT, Warmup};
use cere_dumps_format::team::Team;
use cere_dumps_format::{Cycles, Invocation, Problem, RegionId, codelet};
use cere_report::model::Verdict;
use object::NativeEndian;
use object::read::elf::ElfFile64;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

/// An invocation that has a dump, and stands for others.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Representative {
    pub invocation: Invocation,
    pub weight: f64,
    /// In the traced run.
    pub cycles: Cycles,
    /// Known once the dump has been read.
    pub dump_bytes: u64,
}

impl Representative {
    pub fn new(Member { invocation, cycles }: Member, weight: f64) -> Self {
        Self { invocation, weight, cycles, dump_bytes: 0 }
    }

    /// One for each cluster, or why some cluster has none. Input and output explains a region best, so it goes first.
    pub fn all(region: RegionId, trace: &Trace, captures: &Captures) -> Result<Vec<Self>, Failure> {
        let mut outcomes: Vec<_> = Request::representatives(region, trace)
            .map(|request| captures.outcome(&request))
            .zip(&trace.clusters)
            .collect();
        outcomes.sort_by_key(|(outcome, _)| !outcome.as_ref().is_err_and(Failure::is_io));
        let captured = |(outcome, cluster): (Result<Invocation, Failure>, &cere_cluster::invocations::Cluster)| {
            let invocation = outcome?;
            let member = cluster.spare.filter(|spare| spare.invocation == invocation).unwrap_or(cluster.representative);
            Ok(Self::new(member, cluster.weight(member)))
        };
        outcomes.into_iter().map(captured).collect()
    }
}

/// A codelet in a scratch folder.
pub struct Assembled {
    pub path: PathBuf,
    _folder: TempDir,
}

impl Steps {
    /// The codelet of a traced region's representatives, or of one invocation, capturing what is missing.
    pub fn codelet(
        &mut self,
        region: RegionId,
        traces: &Traces,
        only: Option<Invocation>,
        again: Again,
        max_bytes: u64,
    ) -> Result<Assembled> {
        let (name, trace) = (self.catalogue[region].name.clone(), &traces[&region]);
        let requests: Vec<_> = match only {
            Some(invocation) => vec![Request { region, invocation, spare: None }],
            None => Request::representatives(region, trace).collect(),
        };
        let captures = &self.capture(&requests, traces, again, max_bytes)?[&region];
        let mut representatives = match only {
            None => Representative::all(region, trace, captures),
            Some(invocation) => {
                let member = Member { invocation, cycles: self.times(region, trace)?[invocation.index()] };
                let represented =
                    trace.clusters.iter().find(|one| one.representative == member || one.spare == Some(member));
                captures
                    .outcome(&requests[0])
                    .map(|_| vec![Representative::new(member, represented.map_or(1.0, |one| one.weight(member)))])
            }
        }
        .map_err(|failure| anyhow!("{name} has no verified codelet: {failure}"))?;
        if let Some(reason) = self.occasional_io(region)?.filter(|_| only.is_none()) {
            bail!("{name} has no verified codelet: {reason}");
        }
        if let Some(how) = captures.unsteadiness(trace).filter(|_| only.is_none())
            && self.kept::<Verdict>(Topic::Verdict, Some(region))?.is_none_or(|kept| kept.value.status != "matching")
        {
            bail!(
                "{name} {how}. Its dumps may therefore not stand for the traced run. Make the run repeat itself, let \
                 `cere check-matching --region {name}` show that they do, or take one dump with --invocation"
            );
        }
        let application = self.application(region)?.filter(|_| only.is_none());
        self.assemble(region, &mut representatives, self.matched_state(region)?, application)
    }

    /// A traced region's codelet with its IR. Dumps of a build that saved none are made again.
    pub fn subject(&mut self, region: RegionId, max_bytes: u64) -> Result<(Subject, Assembled)> {
        let traces = self.trace(&[region].into(), false, false)?;
        for again in [Again::Missing, Again::All] {
            let codelet = self.codelet(region, &traces, None, again, max_bytes)?;
            if let Some(subject) = Subject::open(&codelet.path)? {
                return Ok((subject, codelet));
            }
        }
        bail!("its IR is not in its dumps")
    }

    /// The threads of the first of `representatives` that used OpenMP.
    pub fn team(&self, region: RegionId, representatives: &[Representative]) -> Option<Team> {
        let dump =
            |one: &Representative| Dump::load(&self.project.dump_path(&self.catalogue[region].name, one.invocation));
        representatives.iter().find_map(|one| dump(one).ok()?.team)
    }

    /// Also fills in each representative's `dump_bytes`.
    pub fn assemble(
        &self,
        region: RegionId,
        representatives: &mut [Representative],
        warmup: Warmup,
        application: Option<Application>,
    ) -> Result<Assembled> {
        let (name, folder) = (&self.catalogue[region].name, self.project.scratch()?);
        let path = folder.path().join("codelet");
        if representatives.iter().any(|one| self.is_portable_unasked(region, one.invocation)) {
            log::warn_once(
                "Replay",
                format!(
                    "{name} was captured with --portable, so its calls of glibc may be slower than the application's, and \
                     count otherwise. `cere capture` without the option undoes that"
                ),
            );
        }
        let listed = representatives.iter().map(|one| one.invocation.to_string()).collect::<Vec<_>>().join(",");
        let mut write = || {
            let member = |one: &mut Representative| {
                let dump = Dump::load(&self.project.dump_path(name, one.invocation))?;
                one.dump_bytes = dump.snapshot.saved.bytes();
                Ok(codelet::Member { invocation: one.invocation, weight: one.weight, dump })
            };
            let members = representatives.iter_mut().map(member).collect::<Result<_, _>>()?;
            codelet::write(&path, payloads::LOADER, name, warmup, members, application.clone(), &self.project.store())
        };
        match write() {
            Err(error) if error.path != path && !matches!(error.problem, Problem::Version { .. }) => {
                bail!("{error}. Mend it with `cere capture --force --region {name} --invocation {listed}`")
            }
            written => written?,
        }
        Ok(Assembled { path, _folder: folder })
    }

    /// Writes CERE's files for a replay. The prediction is the region's only when `whole`.
    pub fn write_replay_files(&self, report: &Report, whole: bool) -> Result<()> {
        let name = &report.region;
        for one in &report.invocations {
            let path = self.project.path(format!("replays/{name}_{}.csv", one.invocation));
            files::write_cycles(&path, name, one.repetitions, one.total_cycles)?;
        }
        let path = self.project.path(format!("replays/{name}"));
        match report.predicted_cycles {
            Some(predicted) if whole => files::write_text(&path, &format!("{:?}\n", predicted.float())),
            None if path.exists() => Ok(std::fs::remove_file(path)?),
            _ => Ok(()),
        }
    }
}

/// The oldest glibc on which a codelet starts, such as `2.34`. The application's own is in the dumps, so only the loader counts.
pub fn needed_glibc() -> Result<String> {
    let loader = ElfFile64::<NativeEndian>::parse(payloads::LOADER)?;
    let sections = loader.elf_section_table();
    let (mut libraries, names) =
        sections.gnu_verneed(NativeEndian, payloads::LOADER)?.context("the loader needs no glibc")?;
    let names = sections.strings(NativeEndian, payloads::LOADER, names)?;
    let mut newest = Vec::new();
    while let Some((_, mut versions)) = libraries.next()? {
        while let Some(version) = versions.next()? {
            let name = String::from_utf8_lossy(version.name(NativeEndian, names)?);
            let numbers = name.strip_prefix("GLIBC_").into_iter().flat_map(|version| version.split('.'));
            newest = newest.max(numbers.filter_map(|number| number.parse::<u32>().ok()).collect());
        }
    }
    Ok(newest.iter().map(u32::to_string).collect::<Vec<_>>().join("."))
}

/// Runs a codelet. A wrong result is a report, not an error.
pub fn run(codelet: &Path, options: &[String]) -> Result<Report> {
    let mut command = Command::new(codelet);
    let output = shell::finish(command.arg("--json").args(options).stdout(Stdio::piped()).stderr(Stdio::piped()))?;
    let said = String::from_utf8_lossy(&output.stderr);
    if !output.status.success() && output.status.code() != Some(WRONG_RESULT.into()) {
        bail!("the replay failed ({}): {}", output.status, said.trim().trim_start_matches("error: "));
    }
    said.lines().for_each(|line| crate::log::warn("Replay", line.trim_start_matches("note: ")));
    serde_json::from_slice(&output.stdout).context("the codelet's answer is unreadable")
}
