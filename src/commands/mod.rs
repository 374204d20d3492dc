//! One function for each command: reads its options, calls the steps, and prints.

mod capture;
pub mod check;
pub mod compare;
pub mod count;
mod counting;
mod doctor;
mod extract;
pub mod flops;
pub mod freq;
pub mod hybrid;
pub mod instrument;
pub mod io_checker;
pub mod manuals;
mod portable;
mod regions;
pub mod replay;
pub mod report;
pub mod scale;
pub mod size;
pub mod status;
mod trace;
pub mod tune;

use crate::cli::{Cli, Command, Configure, RegionList};
use anyhow::{Context, Result, bail, ensure};
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::Cells;
use cere_pipeline::config::Config;
use cere_pipeline::project::{Project, working_folder};
use cere_pipeline::steps::Steps;
use cere_pipeline::steps::trace::Traces;
use cere_pipeline::{files, log, payloads, table};
use extract::Goal;
use std::collections::BTreeSet;
use std::process::ExitCode;

pub fn run(Cli { command, json, rank }: Cli) -> Result<ExitCode> {
    rank.into_iter().for_each(|rank| _ = cere_pipeline::steps::rank::NAMED.set(rank));
    match command {
        Command::Extract(options) => return extract::extract(options, json),
        Command::CheckMatching { regions, dump_clusters, matching } => {
            return extract::check_matching(&regions, dump_clusters, &matching, json);
        }
        Command::SelectMaxCov(options) => return extract::select(Goal::Widest, &options, json),
        Command::SelectIlp(options) => return extract::select(Goal::Cheapest, &options, json),
        Command::Replay(options) => return replay::replay(&options, json),
        Command::Export(options) => return replay::export(&options, json),
        Command::Counters(command) => return count::run(command, json),
        Command::Freq(options) => return freq::freq(&options, json),
        Command::Check(options) => return check::check(&options, json),
        Command::IoChecker(options) => return io_checker::io_checker(&options, json),
        Command::Instrument(options) => instrument::instrument(&options, json)?,
        Command::CaptureProcess(process) => return cere_pipeline::steps::by_hand::capture(process),
        Command::Doctor => return doctor::doctor(json),
        Command::Status => status::status(json)?,
        Command::Clean(options) => status::clean(&options, json)?,
        Command::Manuals(command) => manuals::run(&command, json)?,
        Command::Size(options) => size::size(&options, json)?,
        Command::Flag(options) => tune::flag(&options, json)?,
        Command::Tune(options) => tune::tune(&options, json)?,
        Command::Hybrid(options) => return hybrid::hybrid(&options, json),
        Command::Scale(options) => scale::scale(&options, json)?,
        Command::Report(options) => report::report(options, json)?,
        Command::Compare { first, second } => compare::compare([&first, &second], json)?,
        Command::AssembleRegion { mid_end, back_end } => hybrid::assemble_region(&Cells { mid_end, back_end })?,
        Command::SlurmTask { folder, task } => cere_pipeline::tuning::slurm::run_task(&folder, task)?,
        Command::Flops(options) => return flops::flops(&options, json),
        Command::Configure(options) => configure(options, json)?,
        Command::Profile { force, .. } => regions::profile(force, json)?,
        Command::Regions { without_running, estimate_cycles } => {
            regions::regions(without_running, estimate_cycles, json)?
        }
        Command::Trace { regions, norun, read, force } => trace::trace(&regions, norun, read, force, json)?,
        Command::Selectinv { region, dump_clusters, .. } => trace::selectinv(&region, dump_clusters, json)?,
        Command::Capture(options) => capture::capture(&options, json)?,
        Command::Wrappers { folder } => {
            payloads::link_wrappers(&folder)?;
            log::info(
                "Wrappers",
                format_args!("cerec, cerec++, ceref and the bf commands are in {}", folder.display()),
            );
            print_only_as_json(json, &serde_json::json!({ "folder": folder.to_string_lossy() }))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// For a command whose result is a file.
fn print_only_as_json(json: bool, value: &impl serde::Serialize) -> Result<()> {
    if json { table::print(serde_json::to_string(value)?) } else { Ok(()) }
}

fn configure(
    Configure { build_cmd, run_cmd, clean_cmd, multiple_trace, omp, regions_infos }: Configure,
    json: bool,
) -> Result<()> {
    let folder = working_folder()?;
    let config = Config {
        build_cmd,
        run_cmd,
        clean_cmd: clean_cmd.unwrap_or_default(),
        multiple_trace,
        omp,
        regions_infos,
        unknown: Config::load(&folder).map(|earlier| earlier.unknown).unwrap_or_default(),
    };
    config.check()?;
    if folder.join(".cere").is_dir() {
        cere_pipeline::lock::take(&folder)?;
    }
    config.save(&folder)?;
    log::info("Configure", "Saved cere.json");
    print_only_as_json(json, &config)
}

/// The configured project, surveyed.
fn open(afresh: bool) -> Result<Steps> {
    let folder = working_folder()?;
    let config = Config::load(&folder)?;
    Steps::start(Project::open(folder, config)?, afresh)
}

fn find_region(steps: &Steps, text: &str) -> Result<RegionId> {
    steps.catalogue.find(text, &steps.known_choice()?)
}

/// The regions of a `;` list, in its order.
fn find_regions(steps: &Steps, list: &str) -> Result<Vec<RegionId>> {
    let regions = list
        .split(';')
        .filter(|text| !text.trim().is_empty())
        .map(|text| find_region(steps, text))
        .collect::<Result<Vec<_>>>()?;
    ensure!(!regions.is_empty(), "--region names no region: `cere regions` lists them");
    Ok(regions)
}

fn listed_regions(steps: &Steps, list: &RegionList) -> Result<BTreeSet<RegionId>> {
    let Some(path) = &list.regions_file else {
        return Ok(find_regions(steps, list.region.as_deref().unwrap_or_default())?.into_iter().collect());
    };
    let (text, preferred) = (files::read_text(path)?, steps.known_choice()?);
    // A spreadsheet may quote the name and keep other columns after it.
    let first_cell = |line: &'_ str| {
        line.split([',', ';', '\t', '#']).next().unwrap_or_default().trim().trim_matches('"').trim().to_owned()
    };
    let mut regions = BTreeSet::new();
    for (line, number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1..) {
        let (name, place) = (first_cell(line), || format!("{}, line {number}", path.display()));
        ensure!(
            line.split('#').next().unwrap_or_default().matches("__cere__").count() <= 1,
            "{}: write one region a line",
            place()
        );
        if !name.is_empty() && !name.eq_ignore_ascii_case("Region Name") {
            regions.insert(steps.catalogue.find(&name, &preferred).with_context(place)?);
        }
    }
    ensure!(!regions.is_empty(), "{} names no region: write one a line", path.display());
    Ok(regions)
}

/// Traces regions that the user named, where one that cannot be traced is an error.
fn traced(steps: &mut Steps, regions: &BTreeSet<RegionId>, afresh: bool) -> Result<Traces> {
    let refuse = |steps: &Steps, region: RegionId, reason: &Option<String>| match reason {
        Some(reason) => {
            bail!("{} is refused: {reason}. Name a region around it or inside it", steps.catalogue[region].name)
        }
        None => Ok(()),
    };
    regions.iter().try_for_each(|&region| refuse(steps, region, &steps.catalogue[region].site.refusal))?;
    let traces = steps.trace(regions, afresh, false)?;
    traces.iter().try_for_each(|(&region, trace)| refuse(steps, region, &trace.refusal))?;
    Ok(traces)
}

/// The project with one region traced, on whichever processor.
fn open_traced(region: &str) -> Result<(Steps, RegionId, Traces)> {
    let mut steps = open(false)?;
    steps.any_processor = true;
    let region = find_region(&steps, region)?;
    let traces = traced(&mut steps, &[region].into(), false)?;
    Ok((steps, region, traces))
}
