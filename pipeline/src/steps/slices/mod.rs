//! Captures the [slices](cere_dumps_format::slice) on which a change is timed for the whole application.
//!
//! They come from a build of their own, because the build that regions are captured from has its hot loops outlined. That alone
//! can make a program 7% slower, or a loop twice as fast, and no user ships it.

mod shares;
mod sources;
mod symbols;

use super::capture::DumpWriter;
use super::{choose, objects, profile};
use crate::application::{Application, Run, Runner};
use crate::context::Context;
use crate::options::Reuse;
use crate::payloads;
use crate::records::{SliceMember, SliceUnit, SliceUnits, Slices, Sources};
use crate::store::Origin;
use anyhow::{Result, bail};
use cere_cluster::hot;
use cere_cluster::slice_steps::StepRegion;
use cere_console::log::{self, Progress};
use cere_dumps_format::Invocation;
use cere_dumps_format::codelet::{self, Member};
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::extras::Carried;
use cere_dumps_format::plan::{CapturePlan, Role, RunPlan, SliceBuild, Target, Task, TracedCommands};
use cere_dumps_format::region::Kind;
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::slice::{CODELET_NAME, SliceTarget};
use cere_dumps_format::store::Store as Blocks;
use shares::{Planned, Shares, StepTimes};
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

const LOG_NAME: &str = "Slices";
const TIMEOUT_SECONDS: u64 = 30;

/// Gives the slices. After the census, that costs one build and one run.
pub fn slices(context: &Context, application: &mut Application, reuse: Reuse) -> Result<Slices> {
    if let Some(known) = known(context)?.filter(|_| reuse.is_allowed()) {
        return Ok(known);
    }
    let profile = profile::profile(context, application, Reuse::Allowed)?;
    let slot = Slices::slot(context.store());
    let earlier = Sources::slot(context.store()).load()?;
    slot.remove()?;

    let steps = choose::slice_steps(context, application, &profile)?;
    let plan = SliceBuild {
        steps: steps.iter().map(|step| step.region).collect(),
        hot: hot::inclusive_shares(&profile.stacks).into_keys().collect(),
        role: Role::Captured,
        captured: None,
    };
    let mut slices = Slices {
        origin: Origin::here(context.basis()),
        identity: UNIX_EPOCH.elapsed()?.as_nanos() as u64,
        home: context.project.folder.clone().into(),
        stacks: profile.of_rank(context.rank).1.to_vec(),
        catalogue: context.catalogue.part(&plan.hot),
        plan,
        units: Vec::new(),
        members: Vec::new(),
        shares: BTreeMap::new(),
        failure: None,
        symbols: BTreeMap::new(),
    };
    if profile.stacks.is_empty() {
        slices.failure = Some("the run is too short to profile".into());
    } else if steps.is_empty() {
        slices.failure = Some("no hot function or loop runs often, and for between a microsecond and 50 ms".into());
    } else {
        let busy_part = (profile.sampled_cycles() / profile.app_cycles.float()).min(1.0);
        slices.units = build(application, &slices.plan, earlier.as_ref())?;
        capture(context, application, &steps, busy_part, &mut slices)?;
    }
    slot.save(&slices)?;
    SliceUnits::slot(context.store()).remove()?;
    Ok(slices)
}

/// Gives the same if that takes no build and no run.
pub fn known(context: &Context) -> Result<Option<Slices>> {
    let holds = |slices: &Slices| {
        context.can_reuse(&slices.origin, context.basis())
            && (slices.members.is_empty() || context.store().slices().codelet().exists())
    };
    Ok(Slices::slot(context.store()).load()?.filter(holds))
}

/// Fails if a source has changed since the command began. Units that were compiled meanwhile may be of either version, so the
/// slices that they are kept under are forgotten.
pub fn ensure_same_sources(application: &Application) -> Result<()> {
    let context = application.context();
    let Some(change) = application.survey().first_change(&context.project) else { return Ok(()) };
    Slices::slot(context.store()).remove()?;
    bail!("{change} while the variants were timed, so their times may be of either version: run the command again")
}

/// Makes the sources of the stored slices those that `cere try` holds edits against.
pub fn accept_as_baseline(context: &Context) -> Result<()> {
    let slot = Sources::slot(context.store());
    let Some(sources) = slot.load()?.filter(|sources| sources.is_unasked) else { return Ok(()) };
    slot.save(&Sources { is_unasked: false, ..sources })
}

fn build(application: &mut Application, plan: &SliceBuild, earlier: Option<&Sources>) -> Result<Vec<SliceUnit>> {
    let mut units = application.build_for_slices(plan)?;
    let sources = sources::of(application, &units, earlier);
    let context = application.context();
    if let Some(change) = application.survey().first_change(&context.project) {
        bail!("{change} during the build, so its code may be of either version: run the command again");
    }
    Sources::slot(context.store()).save(&sources)?;
    for unit in &mut units {
        unit.facts.headers.clear();
    }
    Ok(units)
}

fn capture(
    context: &Context,
    application: &mut Application,
    steps: &[StepRegion],
    busy_part: f64,
    slices: &mut Slices,
) -> Result<()> {
    let mut run_for = |steps: &[StepRegion], planned: &[Planned], activity: &str| {
        let run =
            application.run(&run_plan(context, steps, planned), context.store().scratch()?, LOG_NAME, activity)?;
        let times = StepTimes::read(&run.of_rank(context.rank), steps.len())?;
        anyhow::Ok((run, times))
    };
    let mut planned = shares::plan(steps, |_, step| step.strata());
    let (mut run, mut times) = run_for(steps, &planned, &format!("Capturing {}", log::count(planned.len(), "slice")))?;
    let steps = &times.with_timed_work(steps);
    let has_started = |target| DumpWriter::has_started(run.folder.path(), target);
    if let Some(better) = times.better_plan(steps, &planned, has_started) {
        planned = better;
        (run, times) =
            run_for(steps, &planned, "Capturing other slices, since the first have missed much of the time")?;
    }
    let Shares { of_regions, of_strata: shares, errors } = times.shares(steps, &planned, busy_part);
    slices.shares = steps.iter().map(|step| step.region).zip(of_regions).collect();

    let _progress = Progress::start(LOG_NAME, "Compressing the slices");
    let scratch = context.store().scratch()?;
    let blocks = Blocks(scratch.path().into());
    let dumps = pack(&run, &blocks, planned.len(), &mut slices.failure)?;
    let regions: Vec<_> = planned.iter().map(|&(region, _)| region).collect();
    let shares = shares::handed_to_captured(&shares, &regions, |target| dumps.contains_key(&target));

    let mut members = Vec::new();
    for (target, dump) in dumps {
        let objects = dump.snapshot.loaded_files();
        keep_objects(context, objects.iter().map(|(name, _)| name), slices)?;
        let bytes = dump.snapshot.saved.bytes() + dump.snapshot.absent.bytes();
        slices.members.push(SliceMember {
            region: steps[regions[target]].region,
            share: shares[target],
            share_error: errors[regions[target]],
            bytes,
            objects,
        });
        // Slices start in different regions, so they are numbered in a row.
        members.push(Member { invocation: Invocation::at(members.len()), weight: 1.0, dump });
    }
    Ok(codelet::write(
        &context.store().slices().codelet(),
        payloads::LOADER,
        CODELET_NAME,
        Warmup::default(),
        members,
        None,
        &blocks,
    )?)
}

fn run_plan(context: &Context, steps: &[StepRegion], planned: &[Planned]) -> RunPlan {
    let target = |(region, stratum): &Planned| Target {
        region: steps[*region].region,
        process: None,
        invocation: Invocation(*stratum.starts.start()),
        spare_for: None,
        timeout_seconds: TIMEOUT_SECONDS,
        slice: Some(SliceTarget { last_start: *stratum.starts.end(), length: stratum.length }),
    };
    RunPlan {
        regions: steps.iter().map(|step| step.region).collect(),
        task: Task::Slices(CapturePlan {
            targets: planned.iter().map(target).collect(),
            traced: TracedCommands(Default::default()),
            max_dump_bytes: context.options.max_dump_bytes,
            rank: context.rank,
            first_touch: Vec::new(),
            parallel: context.catalogue.those(|region| region.kind() == Kind::OpenMp).into_iter().collect(),
            work_of_step: steps.iter().map(|step| step.work).collect(),
        }),
    }
}

/// Returns the dumps by their targets' positions, and notes why the first missing one is missing.
fn pack(run: &Run, blocks: &Blocks, targets: usize, failure: &mut Option<String>) -> Result<BTreeMap<usize, Dump>> {
    let mut writer = DumpWriter::new(run.folder.path(), blocks);
    let mut dumps = BTreeMap::new();
    for target in 0..targets {
        match writer.pack(target)? {
            Some(Ok(dump)) => drop(dumps.insert(target, dump)),
            Some(Err(reason)) => drop(failure.get_or_insert(reason.to_string())),
            None => drop(failure.get_or_insert("the run did not get to its start".into())),
        }
    }
    Ok(dumps)
}

/// Reads the symbols of the application's own files, and keeps copies, while the captured build is still in place.
fn keep_objects<'a>(context: &Context, names: impl Iterator<Item = &'a Vec<u8>>, slices: &mut Slices) -> Result<()> {
    for name in names {
        if !slices.symbols.contains_key(name) {
            let path = Path::new(OsStr::from_bytes(name));
            let mut found = Default::default();
            if objects::was_compiled_by_us(path) {
                found = symbols::of_file(path)?;
                Carried::new(name, &std::fs::read(path)?)?.save(&context.store().slices().object(name))?;
            }
            slices.symbols.insert(name.clone(), found);
        }
    }
    Ok(())
}
