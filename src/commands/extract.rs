//! `extract`, the two selectors, and `check-matching`.

use super::{listed_regions, open};
use crate::cli::{Extract, Limit, Matching, RegionList, Selection};
use anyhow::{Context, Result};
use cere_cluster::hot;
use cere_cluster::select::{self, Nest};
use cere_dumps_format::{Cycles, RegionId};
use cere_pipeline::config::Config;
use cere_pipeline::files::{self, LineEnd};
use cere_pipeline::machine::TSC_HZ;
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::profile::Profile;
use cere_pipeline::steps::verdict::{Status, Verdict, hundredths};
use cere_pipeline::{log, table};
use cere_process::rounding::Tolerance;
use serde::Serialize;
use std::collections::BTreeSet;
use std::process::ExitCode;

pub const FINDING: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Goal {
    Widest,
    Cheapest,
}

#[derive(Serialize)]
struct Extraction {
    tsc_hz: u64,
    app_cycles: Cycles,
    /// The MPI rank that every figure is of.
    rank: Option<u32>,
    matched_coverage: f64,
    replay_gain: Option<f64>,
    regions: Vec<Verdict>,
    #[serde(skip)]
    nests: Vec<Nest>,
}

impl Extraction {
    fn percent(&self, cycles: Cycles) -> f64 {
        hundredths(100.0 * cycles.float() / self.app_cycles.float().max(1.0))
    }

    fn those(&self, test: impl Fn(&Verdict) -> bool) -> BTreeSet<RegionId> {
        self.regions.iter().filter(|one| test(one)).map(|one| one.id).collect()
    }
}

pub fn extract(Extract { build_cmd, run_cmd, clean_cmd, selection }: Extract, json: bool) -> Result<ExitCode> {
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

    let is_new = Config::load(&folder).ok().as_ref() != Some(&config);
    let mut steps = Steps::start(Project::open(folder, config)?, selection.matching.force)?.with_known_inputs()?;
    let profile = steps.profile(selection.matching.force)?;
    super::report::pictures::write_graph(&steps, &profile)?;
    // Only commands that have worked replace those in cere.json.
    if is_new {
        steps.project.config.save(&steps.project.folder)?;
    }
    let extraction = examine(&mut steps, &profile, Goal::Cheapest, &selection)?;
    table::print_result(json, &extraction, |all| summary(&steps, all))?;
    Ok(exit_code(&extraction.regions, &selection.matching))
}

/// The same job as `extract`, with the log lines and the file of CERE's selectors.
pub fn select(goal: Goal, selection: &Selection, json: bool) -> Result<ExitCode> {
    let mut steps = open(selection.matching.force)?.with_known_inputs()?;
    let profile = steps.profile(selection.matching.force)?;
    let all = examine(&mut steps, &profile, goal, selection)?;

    let (module, thresholds): (_, Vec<f64>) = match goal {
        Goal::Widest => ("Max-cov selector", (1..=20).rev().map(|step| 5.0 * f64::from(step)).collect()),
        Goal::Cheapest => ("ILP selector", (1..20).map(|step| 5.0 * f64::from(step)).chain([99.9]).collect()),
    };
    let row = |threshold: f64| {
        let within = all.those(|one| one.matches(threshold));
        vec![threshold.to_string(), all.percent(select::covered(&all.nests, &within)).to_string()]
    };
    let rows = [vec!["0".into(), "0".into()]].into_iter().chain(thresholds.into_iter().map(row));
    files::write_csv(&steps.project.path("report/table_error.csv"), LineEnd::CrLf, "Error,Exec Time", rows)?;

    let selected: Vec<_> = all.regions.iter().filter(|one| one.selected).collect();
    let (own, width) =
        (select::widest(&all.nests, &all.those(|one| one.selected)), selected.iter().map(|one| one.name.len()).max());
    let line = |one: &&Verdict| {
        let coverage = if goal == Goal::Widest { all.percent(own[&one.id]) } else { one.coverage };
        format!("\n> {:1$} {coverage:.1}", one.name, width.unwrap_or(0))
    };
    match width {
        Some(_) => log::info(
            module,
            format_args!(
                "Solved with coverage >= {:.1}{}",
                all.matched_coverage,
                selected.iter().map(line).collect::<String>()
            ),
        ),
        None => log::warn(module, "Solution impossible: no region matches"),
    }
    table::print_result(json, &all, |all| summary(&steps, all))?;
    Ok(exit_code(&all.regions, &selection.matching))
}

/// The regions whose replay is true to the application, each with the percent of the run that is its own. One whose
/// replay costs more than that is left out, unless the selector needed it.
pub fn worth_tuning(steps: &mut Steps, limit: &Limit) -> Result<Vec<(RegionId, f64)>> {
    let (profile, selection) = (steps.profile(false)?, Selection::usual(limit));
    let all = examine(steps, &profile, Goal::Cheapest, &selection)?;
    let own = select::widest(&all.nests, &all.those(|one| one.status == Status::Matching));
    let is_worth = |one: &Verdict| {
        let repays =
            |&own: &Cycles| one.selected || (replay_cost(one) < own && all.percent(own) >= selection.min_coverage);
        own.get(&one.id).is_some_and(repays)
    };
    let own = select::widest(&all.nests, &all.those(is_worth));
    Ok(own.into_iter().map(|(region, cycles)| (region, all.percent(cycles))).collect())
}

fn replay_cost(region: &Verdict) -> Cycles {
    region.representatives.iter().map(|representative| representative.cycles).sum()
}

fn examine(
    steps: &mut Steps,
    profile: &Profile,
    goal: Goal,
    Selection { min_coverage, matching }: &Selection,
) -> Result<Extraction> {
    let choice = steps.choose(profile, min_coverage / 100.0, matching.force)?;
    let traces = steps.trace(&choice.examined, matching.force, true)?;
    let mut regions = steps.check_matching(&traces, matching)?;

    regions.extend(
        choice.refused.into_iter().map(|one| steps.refusal(one.region, 0.0, one.invocations, Some(one.reason))),
    );
    let (sampled_cycles, stacks) = profile.of_rank(steps.rank);
    let sampled = hot::inclusive_shares(stacks);
    for untraced in regions.iter_mut().filter(|one| one.invivo_cycles.is_none()) {
        untraced.coverage = hundredths(100.0 * sampled.get(&untraced.id).unwrap_or(&0.0));
    }
    regions.sort_by(|a, b| b.coverage.total_cmp(&a.coverage).then(a.name.cmp(&b.name)));

    let app_cycles = traces.values().next().map_or(sampled_cycles, |trace| trace.app_cycles);
    let nests = steps.nests_of_run(app_cycles)?;
    let rank = (!profile.ranks.is_empty()).then_some(steps.rank);
    let mut all =
        Extraction { tsc_hz: *TSC_HZ, app_cycles, rank, matched_coverage: 0.0, replay_gain: None, regions, nests };
    let selected = match goal {
        Goal::Widest => {
            select::widest(&all.nests, &all.those(|one| one.status == Status::Matching)).into_keys().collect()
        }
        Goal::Cheapest => {
            let costs = all
                .regions
                .iter()
                .filter(|one| one.status == Status::Matching)
                .map(|one| (one.id, replay_cost(one)))
                .collect();
            select::cheapest(&all.nests, &costs, app_cycles)
                .context("the solver failed; `cere select-max-cov` needs none")?
        }
    };
    all.regions.iter_mut().for_each(|one| one.selected = selected.contains(&one.id));
    let replayed: Cycles = all.regions.iter().filter(|one| one.selected).map(replay_cost).sum();
    all.matched_coverage = all.percent(select::covered(&all.nests, &selected));
    all.replay_gain = (replayed.0 > 0).then(|| hundredths(app_cycles.float() / replayed.float()));
    super::report::keep::selection(steps, &all, &all.regions, (&all.nests, app_cycles), matching.max_error)?;
    Ok(all)
}

pub fn check_matching(list: &RegionList, dump_clusters: bool, options: &Matching, json: bool) -> Result<ExitCode> {
    let mut steps = open(false)?;
    let regions = listed_regions(&steps, list)?;
    let traces = steps.trace(&regions, options.force, false)?;
    for (&region, trace) in traces.iter().filter(|(_, trace)| dump_clusters && trace.refusal.is_none()) {
        steps.write_clusters(region, trace)?;
    }
    let verdicts = steps.check_matching(&traces, options)?;
    super::report::keep::verdicts(&steps, &verdicts, options.max_error)?;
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
            or_dash(one.noise.map(|noise| format!("±{noise:.1}"))),
            if one.verified { "yes" } else { "no" }.into(),
            one.status.name().into(),
            one.name.clone(),
        ]
    };
    let headings = [
        "",
        "place",
        ">run %",
        ">invocations",
        ">representatives",
        ">error %",
        ">noise",
        "verified",
        "status",
        "region",
    ];
    let mut reasons: String =
        verdicts.iter().filter_map(|one| Some(format!("\n{}: {}", place(one), one.reason.as_ref()?))).collect();
    let tolerances = verdicts.iter().filter_map(|one| one.tolerance.filter(|_| one.verified));
    reasons.extend(tolerances.reduce(Tolerance::wider).map(|tolerance| {
        format!("\nThreads add in any order, so parallel regions are verified within a relative {tolerance}.")
    }));
    table::render(headings, verdicts.iter().map(row)) + if reasons.is_empty() { "" } else { "\n" } + &reasons
}

fn summary(steps: &Steps, all: &Extraction) -> String {
    if all.regions.is_empty() {
        return "No regions.".into();
    }
    let selected = log::count(all.regions.iter().filter(|one| one.selected).count(), "selected region");
    let (table, run) = (render(steps, &all.regions), all.rank.map_or("the".into(), |rank| format!("rank {rank}'s")));
    let mut text = format!("{table}\n\n* {selected}: {:.1}% of {run} run", all.matched_coverage);
    text.extend(all.replay_gain.map(|gain| format!(", replayed in 1/{gain:.0} of its time")));
    let example = all
        .regions
        .iter()
        .find(|one| one.selected)
        .or(all.regions.iter().find(|one| one.verified && one.coverage >= 1.0));
    text.extend(example.map(|one| format!("\nNext: cere export --region {} -o codelet", one.name)));
    text
}
