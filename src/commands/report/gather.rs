//! Collects what has been measured and still holds.

use super::keep::{APPLICATION_COUNTS, ApplicationCounts, Judged, MeasuredRoofs, ROOFS};
use super::source::Sources;
use crate::commands::regions::hot_regions;
use anyhow::Result;
use cere_cluster::hot;
use cere_dumps_format::{Cycles, RegionId};
use cere_pipeline::machine::{CPU, TSC_HZ};
use cere_pipeline::project::Project;
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::findings::{Timed, Topic};
use cere_pipeline::steps::profile::Profile;
use cere_pipeline::steps::trace::{self, Trace};
use cere_report::model::{self, Counts, Flops, Region, Report, Verdict};
use cere_report::scatter::Scatter;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Deserialize)]
struct Selection {
    #[serde(flatten)]
    figures: model::Selection,
    tsc_hz: u64,
    regions: Vec<Judged>,
}

/// The model's name, without the numbers that tell models apart.
fn model_name(processor: &str) -> &str {
    processor.split(" / ").next().unwrap_or_default()
}

/// Without its parameters.
fn readable(function: &str) -> String {
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    let symbol = function.starts_with("_Z").then(|| cpp_demangle::Symbol::new(function).ok()).flatten();
    symbol.and_then(|symbol| symbol.demangle_with_options(&options).ok()).unwrap_or_else(|| function.into())
}

struct Gatherer<'a> {
    steps: &'a Steps,
    is_outdated: bool,
    sources: Sources,
    /// Of the first time that was found.
    processor: Option<String>,
    roofs_processor: Option<String>,
    /// The profiled run's, where it was long enough to have samples.
    plain_cycles: Option<Cycles>,
}

impl Gatherer<'_> {
    /// Notes it if `what` was timed elsewhere than the rest.
    fn take<T>(&mut self, timed: Option<Timed<T>>, what: &str, notes: &mut Vec<String>) -> Option<T> {
        let Timed { value, processor } = timed?;
        if *self.processor.get_or_insert_with(|| processor.clone()) != processor {
            notes.push(format!("Its {what} was timed on another processor: {}.", model_name(&processor)));
        }
        Some(value)
    }

    /// For what is shown only while the application is as it was.
    fn fresh<T: DeserializeOwned>(&self, topic: Topic, region: Option<RegionId>) -> Result<Option<Timed<T>>> {
        if self.is_outdated { Ok(None) } else { self.steps.kept(topic, region) }
    }

    fn is_under_roofs<T>(&self, timed: &Timed<T>) -> bool {
        self.roofs_processor.as_ref() == Some(&timed.processor)
    }

    fn add_traced(&mut self, id: RegionId, trace: Trace, region: &mut Region) -> Result<()> {
        let (steps, notes) = (self.steps, &mut region.notes);
        let times =
            steps.times(id, &trace).map_err(|error| notes.push(format!("Its times cannot be plotted: {error}.")));
        let scatter = times.ok().map(|times| Scatter::for_page(&times, &trace.clusters));
        (region.percent, region.captured) = (trace.coverage(), steps.is_captured(id, &trace)?);
        let distortion = self.plain_cycles.and_then(|plain| trace::distortion(trace.app_cycles, plain));
        notes.extend(distortion.map(|how| format!("Its cycles and its share are in doubt, since {how}.")));
        let (invocations, total, clusters) = (trace.invocations(), trace.total, trace.clusters);
        region.trace = Some(model::Trace { invocations, total, clusters, scatter });

        region.io = steps.kept(Topic::Io, Some(id))?.and_then(|reason| reason.value);
        region.replay = self.take(steps.kept(Topic::Replay, Some(id))?, "replay", notes);
        region.tuning = self.take(self.fresh(Topic::Tuning, Some(id))?, "tuning", notes);
        region.counts = self.fresh::<Counts>(Topic::Counts, Some(id))?.map(|counts| {
            let seconds = counts.value.seconds.filter(|_| self.is_under_roofs(&counts));
            Counts { seconds, ..counts.value }
        });
        let flops = self.fresh::<Flops>(Topic::Flops, Some(id))?;
        let under_roofs = flops.as_ref().is_some_and(|flops| self.is_under_roofs(flops));
        region.flops = self.take(flops, "rate of FLOPs", notes).map(|flops| Flops { under_roofs, ..flops });
        Ok(())
    }

    /// `None` for one that is neither hot nor examined.
    fn region(&mut self, id: RegionId, sampled_percent: f64, is_hot: bool) -> Result<Option<Region>> {
        let (steps, mut notes) = (self.steps, Vec::new());
        let trace = self.take(steps.kept_trace(id)?, "trace", &mut notes);
        let verdict = self.take::<Verdict>(steps.kept(Topic::Verdict, Some(id))?, "matching", &mut notes);
        if trace.is_none() && verdict.is_none() && !is_hot {
            return Ok(None);
        }
        let (known, place) = (&steps.catalogue[id], &steps.catalogue[id].site.place);
        let mut region = Region {
            name: known.name.clone(),
            kind: serde_json::from_value(serde_json::to_value(place.kind)?)?,
            place: known.location(&steps.project.folder),
            function: readable(&place.function),
            percent: sampled_percent,
            source: self.sources.excerpt(&known.site).map_err(|why| notes.push(why)).ok(),
            refusal: trace.as_ref().and_then(|trace| trace.refusal.clone()).or(known.site.refusal.clone()),
            notes,
            verdict,
            ..Region::default()
        };
        if let Some(trace) = trace.filter(|trace| trace.refusal.is_none()) {
            self.add_traced(id, trace, &mut region)?;
        }
        Ok(Some(region))
    }

    fn regions(&mut self, profile: Option<&Profile>) -> Result<BTreeMap<RegionId, Region>> {
        let shares = profile.map(|profile| hot::inclusive_shares(profile.of_rank(self.steps.rank).1));
        let shares = shares.unwrap_or_default();
        let hot: BTreeSet<_> =
            profile.iter().flat_map(|profile| hot_regions(self.steps, profile)).map(|one| one.region).collect();
        let mut regions = BTreeMap::new();
        for (id, _) in self.steps.catalogue.iter() {
            let percent = 100.0 * shares.get(&id).unwrap_or(&0.0);
            regions.extend(self.region(id, percent, hot.contains(&id))?.map(|region| (id, region)));
        }
        Ok(regions)
    }
}

/// A selection holds while the verdicts that it was made from do.
fn apply(selection: Selection, regions: &mut BTreeMap<RegionId, Region>, report: &mut Report) {
    let holds = |judged: &Judged| {
        let now = regions.get(&judged.region).and_then(|region| region.verdict.as_ref());
        now.is_some_and(|now| now.status == judged.status && now.error == judged.error)
    };
    if !selection.regions.iter().all(holds) {
        return report
            .notes
            .push("The last selection is left out: a region has been traced, captured or matched again since.".into());
    }
    for judged in selection.regions {
        regions.entry(judged.region).and_modify(|region| region.selected = judged.selected);
    }
    report.selection = Some(selection.figures);
}

fn add_steps(steps: &Steps, change: Option<String>, report: &mut Report) -> Result<()> {
    let (roofs, is_outdated) = (steps.project.recall::<MeasuredRoofs>(ROOFS)?, change.is_some());
    let sources = Sources::new(is_outdated.then(|| steps.unchanged_sources()));
    let roofs_processor = roofs.as_ref().map(|one| one.processor.clone());
    let mut gatherer = Gatherer { steps, is_outdated, sources, processor: None, roofs_processor, plain_cycles: None };
    let profile = gatherer.take(steps.kept_profile()?, "profile", &mut report.notes);
    gatherer.plain_cycles = profile.as_ref().filter(|one| !one.stacks.is_empty()).map(|one| one.of_rank(steps.rank).0);
    let mut regions = gatherer.regions(profile.as_ref())?;

    report.tsc_hz = (gatherer.processor.as_ref() == Some(&CPU)).then(|| *TSC_HZ);
    if let Some(Timed { value: selection, processor }) = steps.kept::<Selection>(Topic::Selection, None)? {
        report.tsc_hz = (gatherer.processor == Some(processor)).then_some(selection.tsc_hz).or(report.tsc_hz);
        apply(selection, &mut regions, report);
    }
    report.predicted_speedup = gatherer.fresh(Topic::Tuning, None)?.and_then(|speedup| speedup.value);
    report.processor = gatherer.processor.as_deref().map(|processor| model_name(processor).into());
    report.roofs = roofs.map(|one| (one.roofs, model_name(&one.processor).into()));

    let mut regions = Vec::from_iter(regions);
    regions.sort_by(|(_, a), (_, b)| b.percent.total_cmp(&a.percent).then_with(|| a.name.cmp(&b.name)));
    let positions: BTreeMap<_, _> = regions.iter().map(|(id, _)| *id).zip(0..).collect();
    let stack = |stack: &hot::Stack| model::Stack {
        regions: stack.regions.iter().filter_map(|id| positions.get(id).copied()).collect(),
        percent: 100.0 * stack.share,
    };
    let sampled = profile.as_ref().map(|profile| profile.of_rank(steps.rank));
    report.stacks = sampled.iter().flat_map(|(_, stacks)| *stacks).map(stack).collect();
    report.app_cycles = sampled.map(|(cycles, _)| cycles);
    if let Some(gap) = profile.as_ref().and_then(|profile| profile.gap.as_ref()) {
        report
            .notes
            .push(format!("In the profile, {gap}. Sampled shares are lower bounds; traced ones are not affected."));
    }
    if let Some(ranks @ 2..) = profile.map(|profile| profile.ranks.len()) {
        let rank = steps.rank;
        report.notes.push(format!("The run has {ranks} MPI ranks. Times and shares are those of rank {rank}."));
    }
    report.regions = regions.into_iter().map(|(_, region)| region).collect();

    report.outdated = change.filter(|_| report.processor.is_some());
    let was_measured = ["state/profile", "state/traces"].iter().any(|name| steps.project.path(name).exists());
    if report.processor.is_none() && was_measured {
        let causes = "the sources, the commands, the run's input or variables, or the project's folder";
        report.notes.push(format!("Earlier results are left out: {causes} have changed."));
    }
    Ok(())
}

pub fn report(project: Project) -> Result<Report> {
    let (build_cmd, run_cmd) = (project.config.build_cmd.clone(), project.config.run_cmd.clone());
    let counts = project.recall::<ApplicationCounts>(APPLICATION_COUNTS)?.filter(|known| known.grounds.hold(&project));
    let counts = counts.map(|known| serde_json::from_str(&known.json)).transpose()?;
    let mut report = Report { build_cmd, run_cmd, counts, ..Report::default() };
    if let Some((steps, change)) = Steps::last_known(project)? {
        add_steps(&steps, change, &mut report)?;
    }
    Ok(report)
}
