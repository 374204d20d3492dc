//! Counts the invocations of everything that is hot, and chooses the regions to examine.

use super::profile::Profile;
use super::{Origin, Steps, records};
use crate::machine::TSC_HZ;
use anyhow::Result;
use cere_cluster::hot::{self, Candidate, MIN_CYCLES};
use cere_dumps_format::journal::Count;
use cere_dumps_format::plan::{MAX_REGIONS, RunPlan, Task};
use cere_dumps_format::region::Kind;
use cere_dumps_format::{RegionId, record};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// A region does I/O when two or more of its invocations were seen to, and at least this percentage. Less is start-up
/// or a rare message, whose time the weights account for.
const MIN_IO_PERCENT: f64 = 2.0;

#[derive(Serialize, Deserialize)]
pub struct Choice {
    pub(super) origin: Origin,
    pub examined: BTreeSet<RegionId>,
    pub refused: Vec<Refused>,
    min_share: f64,
    /// The regions that do I/O now and then, with the percentage of invocations that did.
    sometimes_io: BTreeMap<RegionId, f64>,
}
record!(Choice, b"CERECHOI", "choice of regions");

#[derive(Serialize, Deserialize)]
pub struct Refused {
    pub region: RegionId,
    pub reason: String,
    /// Of the samples.
    pub share: f64,
    /// `None` when no probe could count them.
    pub invocations: Option<u64>,
}

impl Steps {
    fn recall_choice(&self) -> Result<Option<Choice>> {
        Ok(self.project.recall::<Choice>("choice")?.filter(|known| known.origin.basis == self.inputs.basis))
    }

    /// The regions that an earlier `extract` examined, if that still holds.
    pub fn known_choice(&self) -> Result<BTreeSet<RegionId>> {
        Ok(self.recall_choice()?.map(|known| known.examined).unwrap_or_default())
    }

    /// Why a region counts as I/O even if its representatives do none.
    pub fn occasional_io(&self, region: RegionId) -> Result<Option<String>> {
        let percent = self.recall_choice()?.and_then(|known| known.sometimes_io.get(&region).copied());
        Ok(percent.map(|percent| format!("about {percent:.0}% of its invocations call `read`, `write` or MPI")))
    }

    pub fn choose(&mut self, profile: &Profile, min_share: f64, afresh: bool) -> Result<Choice> {
        if let Some(known) = self
            .project
            .recall::<Choice>("choice")?
            .filter(|known| !afresh && known.min_share == min_share && self.still_holds_of_all_ranks(&known.origin))
        {
            return Ok(known);
        }
        let shares = hot::inclusive_shares(&profile.stacks);
        let hot = self.candidates(profile, &shares, min_share);
        let mut reasons: BTreeMap<_, _> =
            hot.iter().filter_map(|&id| Some((id, self.catalogue[id].site.refusal.clone()?))).collect();
        let probed: BTreeSet<_> = hot.iter().copied().filter(|id| !reasons.contains_key(id)).collect();

        let (mut counts, mut sometimes_io, mut mostly_io) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        if !probed.is_empty() {
            reasons.extend(self.build_outlined(&probed, true)?);
            let plan = RunPlan { regions: probed.into_iter().collect(), task: Task::Census };
            let run = self.run(&plan, "Census", "Counting the candidates' invocations")?;
            let processes = run.all();
            for (index, &region) in plan.regions.iter().enumerate() {
                let count = |which| records::count(&processes, index, which);
                reasons.extend(records::objection(&processes, index).map(|reason| (region, reason)));
                counts.insert(region, count(Count::Invocations));
                let with_io = count(Count::WithIo);
                let percent = 100.0 * with_io as f64 / count(Count::Sampled) as f64;
                sometimes_io.extend((with_io >= 2 && percent >= MIN_IO_PERCENT).then_some((region, percent)));
                mostly_io.extend((percent >= 50.0).then_some(region));
            }
        }
        let candidate = |&id: &RegionId| {
            let invocations = counts.get(&id).copied().unwrap_or_default();
            let does_io = sometimes_io.contains_key(&id) || mostly_io.contains(&id);
            let (kind, outermost_loop) = (self.catalogue[id].site.place.kind, self.catalogue.is_outermost_loop(id));
            (id, Candidate { kind, outermost_loop, usable: !reasons.contains_key(&id), invocations, does_io })
        };
        let run_cycles = profile.milliseconds as f64 * *TSC_HZ as f64 / 1e3;
        let chosen = hot::choose(&profile.stacks, &hot.iter().map(candidate).collect(), run_cycles, min_share);

        let too_short = format!(
            "an invocation takes under {MIN_CYCLES} cycles, too short to time, and nothing around it runs often enough to stand in"
        );
        let refuse = |&region: &RegionId| match reasons.get(&region) {
            Some(reason) => Refused { region, reason: reason.clone(), share: shares[&region], invocations: None },
            None => Refused {
                region,
                reason: too_short.clone(),
                share: shares[&region],
                invocations: Some(counts[&region]),
            },
        };
        let refused = chosen.unusable.iter().chain(&chosen.too_short).map(refuse).collect();
        let choice =
            Choice { origin: self.origin_of_all_ranks(), examined: chosen.examined, refused, min_share, sometimes_io };
        self.project.remember("choice", &choice)?;
        Ok(choice)
    }

    /// The hot loops, and the hot functions but for those that hold no hot loop and were inlined: a probe in each small
    /// accessor would slow the census many times over.
    fn candidates(&self, profile: &Profile, shares: &BTreeMap<RegionId, f64>, min_share: f64) -> Vec<RegionId> {
        let mut hot: Vec<_> = shares.keys().copied().filter(|id| shares[id] >= min_share).collect();
        let parents: BTreeSet<_> = hot.iter().filter_map(|&id| self.catalogue[id].site.parent).collect();
        hot.retain(|&id| {
            self.catalogue[id].site.place.kind != Kind::Function
                || profile.called.contains(&id)
                || parents.contains(&id)
        });
        hot.sort_by(|a, b| shares[b].total_cmp(&shares[a]));
        hot.truncate(MAX_REGIONS);
        hot
    }
}
