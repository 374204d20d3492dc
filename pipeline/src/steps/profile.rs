//! Samples the plain application.

use super::inputs::ChangedMeanwhile;
use super::symbols::Symbols;
use super::{Origin, Steps, records};
use crate::{files, log};
use anyhow::{Result, bail, ensure};
use cere_cluster::hot::Stack;
use cere_cluster::sight::Sight;
use cere_cluster::teams::{self, Sample};
use cere_dumps_format::envelope::{Record, decode};
use cere_dumps_format::journal::{LoadedObjects, StackHeading};
use cere_dumps_format::plan::{RunPlan, Task};
use cere_dumps_format::{Cycles, Problem, RegionId};
use cere_process::{Addr, sys};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

const MODULE: &str = "Profile";
/// About a dozen samples at the usual 250 a second.
const MIN_MILLISECONDS: u64 = 50;
const CAUSE_OF_GAP: &str = "The program gives up its core between the kernel's ticks, as one that yields on a busy machine does: \
                            run `cere profile --force` on idle cores, or name regions with `--region`";

#[derive(Serialize, Deserialize)]
pub struct Profile {
    pub(super) origin: Origin,
    pub app_cycles: Cycles,
    /// The processor time that the samples stand for. An OpenMP team counts once.
    pub milliseconds: u64,
    /// Empty when the run was too short.
    pub stacks: Vec<Stack>,
    /// The functions that were seen with a frame of their own, and not only inlined.
    pub called: BTreeSet<RegionId>,
    /// Each MPI rank's own cycles and stacks, with those of the processes that are no rank.
    pub ranks: BTreeMap<u32, (Cycles, Vec<Stack>)>,
    /// The share of the processor time that no sample stands for.
    pub unseen: f64,
    /// Says how much the samples missed, if that is enough to make the shares too low.
    pub gap: Option<String>,
}

impl Record for Profile {
    const MAGIC: [u8; 8] = *b"CEREPROF";
    const NOUN: &'static str = "profile";
    const VERSION: u32 = 3;

    fn migrate(version: u32, body: &[u8]) -> Result<Self, Problem> {
        let ((origin, app_cycles, milliseconds, stacks, called), ranks) = match version {
            1 => (decode(body)?, BTreeMap::new()),
            _ => decode(body)?,
        };
        Ok(Self { origin, app_cycles, milliseconds, stacks, called, ranks, unseen: 0.0, gap: None })
    }
}

impl Profile {
    /// For a command whose result is the shares themselves. The others use them only to choose regions, which they then trace.
    pub fn require_true_shares(&self) -> Result<()> {
        match &self.gap {
            Some(gap) if !is_busy_machine_allowed() => bail!("{gap}, so the shares would be too low. {CAUSE_OF_GAP}"),
            _ => Ok(()),
        }
    }

    /// The part of the run that a trace of that rank covers: without MPI, all of it.
    pub fn of_rank(&self, rank: u32) -> (Cycles, &[Stack]) {
        self.ranks.get(&rank).map_or((self.app_cycles, &self.stacks), |(cycles, stacks)| (*cycles, stacks))
    }
}

/// Milliseconds, by the regions that were active.
type Weights = BTreeMap<Vec<RegionId>, f64>;

fn sum<'a>(parts: impl Iterator<Item = &'a Weights>) -> Weights {
    let mut all = Weights::new();
    parts.flatten().for_each(|(regions, weight)| *all.entry(regions.clone()).or_default() += weight);
    all
}

fn as_shares(weights: Weights) -> Vec<Stack> {
    let total: f64 = weights.values().sum();
    weights.into_iter().map(|(regions, weight)| Stack { regions, share: weight / total }).collect()
}

fn is_busy_machine_allowed() -> bool {
    std::env::var_os("CERE_ALLOW_BUSY").is_some_and(|value| value == "1")
}

/// Gives the time that the samples missed to no region, and says how much that is. Refuses if it is most of a rank's.
fn add_missed(
    by_rank: &mut BTreeMap<Option<u32>, Weights>,
    sights: &BTreeMap<Option<u32>, Sight>,
) -> Result<Option<String>> {
    let tick = 1e3 * sys::tick().as_secs_f64();
    let missed = Vec::from_iter(sights.iter().filter_map(|(&rank, sight)| Some((rank, sight.missed(tick)?))));
    let Some(&(rank, most)) = missed.iter().max_by(|a, b| a.1.total_cmp(&b.1)) else { return Ok(None) };
    let whose = rank.map_or("the".into(), |rank| format!("rank {rank}'s"));
    let fact = format!("the samples missed {:.0}% of {whose} processor time", 100.0 * most);
    ensure!(most <= 0.5 || (most < 1.0 && is_busy_machine_allowed()), "{fact}. {CAUSE_OF_GAP}");
    log::warn(MODULE, format_args!("{fact}, so sampled shares may be too low. {CAUSE_OF_GAP}"));
    for (rank, share) in missed {
        let weights = by_rank.entry(rank).or_default();
        let seen: f64 = weights.values().sum();
        *weights.entry(Vec::new()).or_default() += seen * share / (1.0 - share);
    }
    Ok(Some(fact))
}

impl Steps {
    pub(super) fn known_profile(&self) -> Result<Option<Profile>> {
        Ok(self.project.recall::<Profile>("profile")?.filter(|known| self.still_holds_of_all_ranks(&known.origin)))
    }

    /// Results of version 0.1 do not say which files the run read. One watched run tells, and they stay only if none of
    /// those files has changed since.
    pub fn with_known_inputs(mut self) -> Result<Self> {
        if !self.inputs.are_of_version_1() {
            return Ok(self);
        }
        if let Err(error) = self.sample() {
            let ChangedMeanwhile(path) = error.downcast()?;
            log::info(MODULE, format_args!("{} has changed since the earlier results were measured", path.display()));
            return Self::start(self.project, false);
        }
        Ok(self)
    }

    pub fn profile(&mut self, afresh: bool) -> Result<Profile> {
        let profile = match self.known_profile()?.filter(|_| !afresh) {
            Some(known) => known,
            None => self.sample()?,
        };
        profile.ranks.last_key_value().map_or(Ok(()), |(&last, _)| self.check_rank(Some(last)))?;
        files::write_cycles(&self.project.path("profile/app_cycles.csv"), "main", 1, profile.app_cycles)?;
        if profile.stacks.is_empty() {
            let used = profile.milliseconds;
            log::warn(
                MODULE,
                format_args!(
                    "the run is too short to profile ({used} ms of processor time): give it a second or more of work"
                ),
            );
        }
        Ok(profile)
    }

    pub(super) fn sample(&mut self) -> Result<Profile> {
        self.build_plain()?;
        let run = self.run(&RunPlan { regions: Vec::new(), task: Task::Sample }, MODULE, "Sampling the application")?;
        let (mut symbols, mut by_rank, mut called) =
            (Symbols::default(), BTreeMap::<Option<u32>, Weights>::new(), BTreeSet::new());
        let (mut elsewhere, mut sights) = (BTreeMap::<Vec<u8>, u64>::new(), BTreeMap::<_, Sight>::new());
        for process in run.all() {
            let objects = LoadedObjects::load(&process.own.file("objects")).unwrap_or_default().0;
            let (journal, mut samples) = (process.own.journal()?, Vec::new());
            let mut rest = &journal[..];
            while let Some(heading) = rest.split_off_first().copied().map(StackHeading::unpack)
                && let Some(addresses) = rest.split_off(..heading.frames)
            {
                let mut regions = Vec::new();
                let mut entered = None;
                for address in addresses.iter().rev().copied().map(Addr) {
                    let Some(object) = objects.iter().rfind(|object| object.span.contains(address)) else { continue };
                    let here = symbols.regions_at(object, address);
                    entered = if here.is_empty() { entered.or(Some(object)) } else { None };
                    called.extend(here.first());
                    for &region in here.iter().filter(|&&region| self.catalogue.get(region).is_some()) {
                        regions.extend((!regions.contains(&region)).then_some(region));
                    }
                }
                if let Some(object) = entered.filter(|_| !regions.is_empty() && !heading.is_worker) {
                    *elsewhere.entry(object.path.clone()).or_default() += heading.milliseconds;
                }
                samples.push(Sample { regions, weight: heading.milliseconds as f64, is_worker: heading.is_worker });
            }
            let sight = sights.entry(process.rank()).or_default();
            sight.used += process.watched_milliseconds();
            sight.seen += samples.iter().map(|sample| sample.weight).sum::<f64>();
            let weights = by_rank.entry(process.rank()).or_default();
            for (regions, weight) in teams::fold(&samples, process.team_size(), &self.catalogue) {
                *weights.entry(regions).or_default() += weight;
            }
        }

        let gap = add_missed(&mut by_rank, &sights)?;
        let used: f64 = sights.values().map(|sight| sight.used).sum();
        let seen: f64 = sights.values().map(|sight| sight.seen).sum();
        let unseen = (used - seen).max(0.0) / used.max(1.0);
        let mut weights = sum(by_rank.values());
        let milliseconds = weights.values().sum::<f64>().round() as u64;
        if milliseconds < MIN_MILLISECONDS {
            by_rank.values_mut().chain([&mut weights]).for_each(Weights::clear);
        } else {
            ensure!(
                weights.keys().any(|regions| !regions.is_empty()),
                "no sample fell in code that this build compiled. If the build strips the program, take that step out"
            );
            // Most often the run has found the system's copy of the library that the build makes.
            for (path, share) in
                elsewhere.iter().map(|(path, weight)| (String::from_utf8_lossy(path), 100 * weight / milliseconds))
            {
                if share >= 50 {
                    log::info(
                        MODULE,
                        format_args!(
                            "{share}% of the run is in code of {path} that the wrappers did not compile, so its loops are no regions"
                        ),
                    );
                }
            }
        }
        let of_rank = |&rank: &u32| {
            let own = [None, Some(rank)].into_iter().filter_map(|key| by_rank.get(&key));
            (rank, (records::cycles(&run.of_rank(rank)), as_shares(sum(own))))
        };
        let (stacks, ranks) = (as_shares(weights), by_rank.keys().flatten().map(of_rank).collect());
        let (origin, app_cycles) = (self.origin_of_all_ranks(), run.cycles());
        let profile = Profile { origin, app_cycles, milliseconds, stacks, called, ranks, unseen, gap };
        self.project.remember("profile", &profile)?;
        Ok(profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_of_version_2_keeps_its_shares() {
        let profile = Profile::unseal(include_bytes!("../../../tests/stored/2/profile")).unwrap();
        let total: f64 = profile.stacks.iter().map(|stack| stack.share).sum();
        assert!(profile.stacks.len() > 1 && (total - 1.0).abs() < 1e-9 && profile.milliseconds > MIN_MILLISECONDS);
        assert!(profile.ranks.is_empty() && profile.gap.is_none());
    }
}
