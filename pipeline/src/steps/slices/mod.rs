//! Captures the [slices](cere_dumps_format::slice) on which a change is timed for the whole application.
//!
//! They come from a build of their own, because the build that regions are captured from has its hot loops outlined. That alone
//! can make a program 7% slower, or a loop twice as fast, and no user ships it.

mod shares;
mod symbols;

use super::capture::DumpWriter;
use super::{choose, objects, profile};
use crate::application::{Application, Run, Runner};
use crate::context::Context;
use crate::options::Reuse;
use crate::payloads;
use crate::records::{Profile, SliceMember, Slices};
use crate::store::Origin;
use anyhow::{Result, bail};
use cere_cluster::hot;
use cere_cluster::slice_steps::StepRegion;
use cere_console::log::{self, Progress};
use cere_dumps_format::Invocation;
use cere_dumps_format::codelet::{self, Member};
use cere_dumps_format::dump::Dump;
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

/// Gives the slices, and the profile that they were chosen by. That costs one build and one run after an `extract`.
pub fn slices(context: &Context, application: &mut Application) -> Result<(Slices, Profile)> {
    if let Some(known) = known(context)? {
        return Ok(known);
    }
    let slot = Slices::slot(context.store());
    slot.remove()?;
    let profile = profile::profile(context, application, Reuse::Allowed)?;

    let steps = choose::slice_steps(context, application, &profile)?;
    let plan = SliceBuild {
        steps: steps.iter().map(|step| step.region).collect(),
        hot: hot::inclusive_shares(&profile.stacks).into_keys().collect(),
        role: Role::Captured,
    };
    let mut slices = Slices {
        origin: Origin::here(context.basis()),
        identity: UNIX_EPOCH.elapsed()?.as_nanos() as u64,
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
        capture(context, application, &steps, busy_part, &mut slices)?;
    }
    slot.save(&slices)?;
    Ok((slices, profile))
}

/// Gives the same if that takes no build and no run.
pub fn known(context: &Context) -> Result<Option<(Slices, Profile)>> {
    let holds = |slices: &Slices| {
        context.can_reuse(&slices.origin, context.basis())
            && (slices.members.is_empty() || context.store().slices().exists())
    };
    Ok(Slices::slot(context.store()).load()?.filter(holds).zip(profile::known(context)?))
}

/// Fails if a source has changed since the command began. Units that were compiled meanwhile may be of either version, so the
/// slices that they are kept under are forgotten.
pub fn ensure_same_sources(application: &Application) -> Result<()> {
    let context = application.context();
    let Some(change) = application.survey().first_change(&context.project) else { return Ok(()) };
    Slices::slot(context.store()).remove()?;
    bail!("{change} while the variants were timed, so their times may be of either version: run the command again")
}

fn capture(
    context: &Context,
    application: &mut Application,
    steps: &[StepRegion],
    busy_part: f64,
    slices: &mut Slices,
) -> Result<()> {
    slices.units = application.build_for_slices(&slices.plan)?;
    slices.units.retain(|unit| !unit.facts.regions.is_empty());

    let mut run_for = |planned: &[Planned], activity: &str| {
        let run =
            application.run(&run_plan(context, steps, planned), context.store().scratch()?, LOG_NAME, activity)?;
        let times = StepTimes::read(&run.of_rank(context.rank), steps.len())?;
        anyhow::Ok((run, times))
    };
    let mut planned = shares::plan(steps, |_, step| step.strata());
    let (mut run, mut times) = run_for(&planned, &format!("Capturing {}", log::count(planned.len(), "slice")))?;
    if let Some(better) = times.better_plan(steps, &planned) {
        planned = better;
        (run, times) = run_for(&planned, "Capturing other slices, since a few long steps take much of the time")?;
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
        let objects: Vec<_> =
            dump.snapshot.objects().iter().map(|images| (images[0].name.clone(), images[0].span.start.0)).collect();
        add_symbols(objects.iter().map(|(name, _)| name), slices)?;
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
        &context.store().slices(),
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

/// Reads the files while the captured build is still in place.
fn add_symbols<'a>(names: impl Iterator<Item = &'a Vec<u8>>, slices: &mut Slices) -> Result<()> {
    for name in names {
        if !slices.symbols.contains_key(name) {
            let path = Path::new(OsStr::from_bytes(name));
            let found = if objects::was_compiled_by_us(path) { symbols::of_file(path)? } else { Default::default() };
            slices.symbols.insert(name.clone(), found);
        }
    }
    Ok(())
}
