//! Selects the matching regions that together stand for the run.

use super::findings::{self, Judged, Topic};
use super::shares;
use crate::context::Context;
use crate::records::{Choice, Profile, Traces};
use crate::system::machine::TSC_HZ;
use crate::verdict::{Verdict, hundredths};
use anyhow::{Context as _, Result};
use cere_cluster::hot;
use cere_cluster::select::{self, Nest};
use cere_dumps_format::{Cycles, RegionId};
use serde::Serialize;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    /// The regions that cover the most of the run.
    Widest,
    /// The regions that are cheapest to replay, among those that cover nearly as much.
    Cheapest,
}

/// The result of `extract`, and its JSON. Scripts rely on the names of the fields.
#[derive(Serialize)]
pub struct Extraction {
    pub tsc_hz: u64,
    pub app_cycles: Cycles,
    /// The MPI rank that every figure is of.
    pub rank: Option<u32>,
    /// The percentage of the run that is in a selected region.
    pub matched_coverage: f64,
    /// The run's time over that of one replay of each selected region.
    pub replay_gain: Option<f64>,
    /// The verdicts are sorted by falling coverage.
    pub regions: Vec<Verdict>,
    #[serde(skip)]
    nests: Vec<Nest>,
}

impl Extraction {
    /// Which percentage of the run `cycles` are.
    pub fn percent(&self, cycles: Cycles) -> f64 {
        hundredths(100.0 * cycles.float() / self.app_cycles.float().max(1.0))
    }

    pub fn selected(&self) -> impl Iterator<Item = &Verdict> {
        self.regions.iter().filter(|verdict| verdict.selected)
    }

    fn those(&self, test: impl Fn(&Verdict) -> bool) -> BTreeSet<RegionId> {
        self.regions.iter().filter(|verdict| test(verdict)).map(|verdict| verdict.id).collect()
    }

    /// The percentage of the run that would be in a matching region under another `--max-error`.
    pub fn coverage_within(&self, max_error: f64) -> f64 {
        self.percent(select::covered(&self.nests, &self.those(|verdict| verdict.matches(max_error))))
    }

    /// Shares the run out among the regions that pass `test`, so that no cycle counts for two of them.
    pub fn own_cycles(&self, test: impl Fn(&Verdict) -> bool) -> BTreeMap<RegionId, Cycles> {
        select::widest(&self.nests, &self.those(test))
    }

    /// Each `--max-error` at which the coverage grows, with that coverage.
    fn coverage_curve(&self) -> Vec<(f64, f64)> {
        let bounds = self.regions.iter().filter_map(|verdict| verdict.fit?.bound()).filter(|&bound| bound <= 100.0);
        let mut curve: Vec<_> = bounds.chain([0.0]).map(|bound| (bound, self.coverage_within(bound))).collect();
        curve.sort_by(|a, b| a.0.total_cmp(&b.0));
        curve.dedup_by_key(|&mut (_, coverage)| coverage);
        curve
    }
}

/// `verdicts` are those on `traces`, which are of the regions that `choice` examines.
pub fn select(
    context: &Context,
    profile: &Profile,
    choice: Choice,
    traces: &Traces,
    mut verdicts: Vec<Verdict>,
    goal: Goal,
) -> Result<Extraction> {
    for refused in choice.refused {
        let verdict = Verdict::untraced(refused.region, &context.catalogue[refused.region], refused.reason);
        verdicts.push(Verdict { invocations: refused.invocations, ..verdict });
    }
    // What has no trace gets its share from the profile.
    let (sampled_cycles, stacks) = profile.of_rank(context.rank);
    let sampled = hot::inclusive_shares(stacks);
    for untraced in verdicts.iter_mut().filter(|verdict| verdict.invivo_cycles.is_none()) {
        untraced.coverage = hundredths(100.0 * sampled.get(&untraced.id).unwrap_or(&0.0));
    }
    verdicts.sort_by(|a, b| b.coverage.total_cmp(&a.coverage).then(a.name.cmp(&b.name)));

    let app_cycles = traces.values().next().map_or(sampled_cycles, |trace| trace.app_cycles);
    let mut extraction = Extraction {
        tsc_hz: *TSC_HZ,
        app_cycles,
        rank: (!profile.ranks.is_empty()).then_some(context.rank),
        matched_coverage: 0.0,
        replay_gain: None,
        regions: verdicts,
        nests: shares::nests_of_run(context, app_cycles)?,
    };
    let selected = best_regions(&extraction, goal)?;
    for verdict in &mut extraction.regions {
        verdict.selected = selected.contains(&verdict.id);
    }
    let replayed: Cycles = extraction.selected().map(Verdict::replay_cost).sum();
    extraction.matched_coverage = extraction.percent(select::covered(&extraction.nests, &selected));
    extraction.replay_gain = (replayed.0 > 0).then(|| hundredths(app_cycles.float() / replayed.float()));
    keep(context, &extraction)?;
    Ok(extraction)
}

fn best_regions(extraction: &Extraction, goal: Goal) -> Result<BTreeSet<RegionId>> {
    if goal == Goal::Widest {
        return Ok(extraction.own_cycles(Verdict::is_matching).into_keys().collect());
    }
    let matching = extraction.regions.iter().filter(|verdict| verdict.is_matching());
    let costs = matching.map(|verdict| (verdict.id, verdict.replay_cost())).collect();
    select::cheapest(&extraction.nests, &costs, extraction.app_cycles)
        .context("the solver failed; `cere select-max-cov` needs none")
}

/// Leaves the selection for the report.
fn keep(context: &Context, extraction: &Extraction) -> Result<()> {
    findings::keep_verdicts(context, &extraction.regions)?;
    let judged = |verdict: &Verdict| Judged {
        region: verdict.id,
        status: verdict.status.name().into(),
        error: verdict.error,
        selected: verdict.selected,
    };
    let more = json!({
        "regions": extraction.regions.iter().map(judged).collect::<Vec<_>>(),
        "max_error": context.options.max_error,
        "curve": extraction.coverage_curve(),
    });
    findings::keep(context, Topic::Selection, None, &findings::with_fields(extraction, more)?)
}
