//! Collects what has been measured in a project and still holds, as the [`Report`] that `cere-report` draws.
//!
//! Nothing is built or run here, so a report can be written on any machine and after any command. If the application
//! has changed since it was measured, the report shows the old figures and is marked as out of date.
#![forbid(unsafe_code)]

mod regions;
mod source;

use anyhow::Result;
use cere_dumps_format::RegionId;
use cere_pipeline::project::Project;
use cere_pipeline::records::Profile;
use cere_pipeline::steps::findings::{self, Judged, Topic};
use cere_pipeline::steps::report_figures::{ApplicationCounts, MeasuredRoofs};
use cere_pipeline::store::RecordName;
use cere_pipeline::system::machine::{CPU, TSC_HZ, model_name};
use cere_pipeline::{LastKnown, Options};
use cere_report::model::{self, Counts, Region, Report};
use regions::Gatherer;
use serde::Deserialize;
use source::Sources;
use std::collections::BTreeMap;

/// What the last selection has kept.
#[derive(Deserialize)]
struct KeptSelection {
    #[serde(flatten)]
    figures: model::Selection,
    tsc_hz: u64,
    regions: Vec<Judged>,
}

/// Returns the report of `project`, to which the caller adds a title and a date.
pub fn report(project: Project, options: Options) -> Result<Report> {
    let mut report = Report {
        build_cmd: project.config.build_cmd.clone(),
        run_cmd: project.config.run_cmd.clone(),
        counts: application_counts(&project)?,
        ..Report::default()
    };
    if let Some(last_known) = cere_pipeline::open_last_known(project, options)? {
        add_results(last_known, &mut report)?;
    }
    Ok(report)
}

fn application_counts(project: &Project) -> Result<Option<Counts>> {
    match project.store.slot::<ApplicationCounts>(RecordName::ApplicationCounts).load()? {
        Some(kept) if kept.fingerprint.is_current(project) => Ok(Some(serde_json::from_str(&kept.json)?)),
        _ => Ok(None),
    }
}

fn add_results(last_known: LastKnown, report: &mut Report) -> Result<()> {
    let LastKnown { context, change, unchanged_sources } = last_known;
    let store = &context.project.store;
    let roofs = store.slot::<MeasuredRoofs>(RecordName::Roofs).load()?;
    let is_outdated = change.is_some();
    let mut gatherer = Gatherer {
        context: &context,
        is_outdated,
        sources: Sources::new(is_outdated.then_some(unchanged_sources)),
        processor: None,
        roofs_processor: roofs.as_ref().map(|roofs| roofs.processor.clone()),
    };
    let profile = findings::kept_profile(&context)?;
    let profile = gatherer.note_processor(profile, "profile", &mut report.notes);
    let mut regions = gatherer.regions(profile.as_ref())?;

    // Cycles become seconds only with the clock of the processor that counted them.
    if gatherer.processor.as_ref() == Some(&CPU) {
        report.tsc_hz = Some(*TSC_HZ);
    }
    if let Some(selection) = findings::kept::<KeptSelection>(&context, Topic::Selection, None)? {
        if gatherer.processor.as_ref() == Some(&selection.processor) {
            report.tsc_hz = Some(selection.value.tsc_hz);
        }
        add_selection(selection.value, &mut regions, report);
    }
    report.predicted_speedup = gatherer.current_finding(Topic::Tuning, None)?.and_then(|speedup| speedup.value);
    report.stages = gatherer.current_finding(Topic::Stages, None)?.map(|stages| stages.value);
    report.processor = gatherer.processor.as_deref().map(|processor| model_name(processor).into());
    report.roofs =
        roofs.map(|kept| model::Ceilings { processor: model_name(&kept.processor).into(), roofs: kept.roofs });

    let positions = add_by_falling_share(regions, report);
    if let Some(profile) = &profile {
        add_profile(profile, context.rank, &positions, report);
    }

    let shows_times = report.processor.is_some();
    if shows_times {
        report.outdated = change;
    } else if store.has_measurements() {
        let causes = "the sources, the commands, the run's input or variables, or the project's folder";
        report.notes.push(format!("Earlier results are left out: {causes} have changed."));
    }
    Ok(())
}

/// Marks the selected regions. A selection holds only while the verdicts that it was made from do.
fn add_selection(selection: KeptSelection, regions: &mut BTreeMap<RegionId, Region>, report: &mut Report) {
    let is_unchanged = |judged: &Judged| {
        let verdict = regions.get(&judged.region).and_then(|region| region.verdict.as_ref());
        verdict.is_some_and(|verdict| verdict.status == judged.status && verdict.error == judged.error)
    };
    if !selection.regions.iter().all(is_unchanged) {
        let note = "The last selection is left out: a region has been traced, captured or matched again since.";
        report.notes.push(note.into());
        return;
    }
    for judged in selection.regions {
        if let Some(region) = regions.get_mut(&judged.region) {
            region.selected = judged.selected;
        }
    }
    report.selection = Some(selection.figures);
}

/// Puts the regions into the report, and returns each one's position there.
fn add_by_falling_share(regions: BTreeMap<RegionId, Region>, report: &mut Report) -> BTreeMap<RegionId, usize> {
    let mut regions = Vec::from_iter(regions);
    regions.sort_by(|(_, a), (_, b)| b.percent.total_cmp(&a.percent).then_with(|| a.name.cmp(&b.name)));
    let mut positions = BTreeMap::new();
    for (id, region) in regions {
        positions.insert(id, report.regions.len());
        report.regions.push(region);
    }
    positions
}

fn add_profile(profile: &Profile, rank: u32, positions: &BTreeMap<RegionId, usize>, report: &mut Report) {
    let (cycles, stacks) = profile.of_rank(rank);
    report.app_cycles = Some(cycles);
    for stack in stacks {
        let regions = stack.regions.iter().filter_map(|id| positions.get(id).copied()).collect();
        report.stacks.push(model::Stack { regions, percent: 100.0 * stack.share });
    }
    if let Some(gap) = &profile.gap {
        let note = format!("In the profile, {gap}. Sampled shares are lower bounds; traced ones are not affected.");
        report.notes.push(note);
    }
    let ranks = profile.ranks.len();
    if ranks > 1 {
        report.notes.push(format!("The run has {ranks} MPI ranks. Times and shares are those of rank {rank}."));
    }
}
