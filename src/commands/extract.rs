//! `extract` and `check-matching`.

use super::{listed_regions, open};
use crate::cli::{Extract, Matching, RegionList};
use crate::config::Config;
use crate::machine::TSC_HZ;
use crate::project::{Project, working_folder};
use crate::steps::Steps;
use crate::steps::matching::{Status, Verdict, hundredths};
use crate::{log, table};
use anyhow::Result;
use cere_cluster::{hot, select};
use cere_dumps_format::Cycles;
use serde::Serialize;
use std::process::ExitCode;

const FINDING: u8 = 3;

#[derive(Serialize)]
struct Extraction {
    tsc_hz: u64,
    app_cycles: Cycles,
    matched_coverage: f64,
    replay_gain: Option<f64>,
    regions: Vec<Verdict>,
}

pub fn extract(Extract { build_cmd, run_cmd, clean_cmd, matching }: Extract, json: bool) -> Result<ExitCode> {
    let folder = working_folder()?;
    let mut config = match (&build_cmd, &run_cmd) {
        // The old clean command belongs to the old build; the other settings stay.
        (Some(build), Some(run)) => match Config::load(&folder) {
            Ok(old) if old.build_cmd == *build => old,
            Ok(old) => Config { clean_cmd: String::new(), ..old },
            Err(_) => Config::new(build.clone(), run.clone()),
        },
        _ => Config::load(&folder)?,
    };
    let given =
        [(&mut config.build_cmd, build_cmd), (&mut config.run_cmd, run_cmd), (&mut config.clean_cmd, clean_cmd)];
    given.into_iter().for_each(|(setting, value)| value.into_iter().for_each(|value| *setting = value));
    config.check()?;

    let mut steps = Steps::start(Project::open(folder, config)?, matching.force)?;
    let profile = steps.profile(matching.force)?;
    // Only commands that have worked replace those in cere.json.
    if Config::load(&steps.project.folder).ok().as_ref() != Some(&steps.project.config) {
        steps.project.config.save(&steps.project.folder)?;
    }
    let choice = steps.choose(&profile, matching.force)?;
    let traces = steps.trace(&choice.examined, matching.force, true)?;
    let mut regions = steps.check_matching(&traces, &matching)?;

    let sampled = hot::inclusive_shares(&profile.stacks);
    for untraced in regions.iter_mut().filter(|one| one.invivo_cycles.is_none()) {
        untraced.coverage = hundredths(100.0 * sampled.get(&untraced.id).unwrap_or(&0.0));
    }
    regions.extend(
        choice
            .refused
            .into_iter()
            .map(|one| steps.refusal(one.region, 100.0 * one.share, one.invocations, Some(one.reason))),
    );
    regions.sort_by(|a, b| b.coverage.total_cmp(&a.coverage).then(a.name.cmp(&b.name)));

    let nests: Vec<_> = traces.values().flat_map(|trace| trace.nests.clone()).collect();
    let selected = select::innermost(
        &nests,
        &regions.iter().filter(|one| one.status == Status::Matching).map(|one| one.id).collect(),
    );
    regions.iter_mut().for_each(|one| one.selected = selected.contains(&one.id));
    let app_cycles = traces.values().next().map_or(profile.app_cycles, |trace| trace.app_cycles);
    let replayed: Cycles =
        regions.iter().filter(|one| one.selected).flat_map(|one| &one.representatives).map(|one| one.cycles).sum();
    let extraction = Extraction {
        tsc_hz: *TSC_HZ,
        app_cycles,
        matched_coverage: hundredths(100.0 * select::covered(&nests, &selected).float() / app_cycles.float().max(1.0)),
        replay_gain: (replayed.0 > 0).then(|| hundredths(app_cycles.float() / replayed.float())),
        regions,
    };
    table::print_result(json, &extraction, |all| summary(&steps, all))?;
    Ok(exit_code(&extraction.regions, &matching))
}

pub fn check_matching(list: &RegionList, dump_clusters: bool, options: &Matching, json: bool) -> Result<ExitCode> {
    let mut steps = open(false)?;
    let regions = listed_regions(&steps, list)?;
    let traces = steps.trace(&regions, options.force, false)?;
    for (&region, trace) in traces.iter().filter(|(_, trace)| dump_clusters && trace.refusal.is_none()) {
        steps.write_clusters(region, trace)?;
    }
    let verdicts = steps.check_matching(&traces, options)?;
    verdicts.iter().for_each(Verdict::log);
    table::print_result(json, &serde_json::json!({ "regions": verdicts }), |_| render(&steps, &verdicts))?;
    Ok(exit_code(&verdicts, options))
}

fn exit_code(verdicts: &[Verdict], options: &Matching) -> ExitCode {
    let finding = options.strict && verdicts.iter().any(|one| one.status != Status::Matching);
    if finding { ExitCode::from(FINDING) } else { ExitCode::SUCCESS }
}

fn render(steps: &Steps, verdicts: &[Verdict]) -> String {
    let place = |one: &Verdict| steps.catalogue[one.id].location(&steps.project.folder);
    let row = |one: &Verdict| {
        let or_dash = |text: Option<String>| text.unwrap_or("-".into());
        [
            if one.selected { "*" } else { "" }.into(),
            place(one),
            format!("{:.1}", one.coverage),
            or_dash(one.invocations.map(|count| count.to_string())),
            or_dash(one.verified.then(|| one.representatives.len().to_string())),
            or_dash(one.error.map(|error| format!("{error:.1}"))),
            if one.verified { "yes" } else { "no" }.into(),
            one.status.name().into(),
            one.name.clone(),
        ]
    };
    let headings =
        ["", "place", ">run %", ">invocations", ">representatives", ">error %", "verified", "status", "region"];
    let reasons: String =
        verdicts.iter().filter_map(|one| Some(format!("\n{}: {}", place(one), one.reason.as_ref()?))).collect();
    table::render(headings, verdicts.iter().map(row)) + if reasons.is_empty() { "" } else { "\n" } + &reasons
}

fn summary(steps: &Steps, all: &Extraction) -> String {
    if all.regions.is_empty() {
        return "No regions.".into();
    }
    let selected = log::count(all.regions.iter().filter(|one| one.selected).count(), "selected region");
    let mut text = format!("{}\n\n* {selected}: {:.1}% of the run", render(steps, &all.regions), all.matched_coverage);
    text.extend(all.replay_gain.map(|gain| format!(", replayed in 1/{gain:.0} of its time")));
    let example = all.regions.iter().find(|one| one.selected).or(all.regions.iter().find(|one| one.verified));
    text.extend(example.map(|one| format!("\nNext: cere export --region {} -o codelet", one.name)));
    text
}
