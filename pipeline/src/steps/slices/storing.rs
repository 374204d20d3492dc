//! Turns what a run has captured of the slices into their codelet and their record.

use super::{shares, symbols};
use crate::application::BuildAndRun;
use crate::context::Context;
use crate::payloads;
use crate::records::{PlannedSlice, Profile, SliceMember, SlicePlan, SliceUnits, Slices};
use crate::steps::capture::{CaptureRun, DumpWriter};
use crate::steps::objects;
use crate::store::Origin;
use anyhow::Result;
use cere_console::log::Progress;
use cere_dumps_format::Invocation;
use cere_dumps_format::codelet::{self, Member};
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::extras::Carried;
use cere_dumps_format::plan::TracedCommands;
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::slice::CODELET_NAME;
use cere_dumps_format::store::Store as Blocks;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::UNIX_EPOCH;

pub const LOG_NAME: &str = "Slices";

/// Stores the slices of `plan`, if there is one. `captured` must have followed that plan, and its build must still be in place.
pub fn capture_and_store(
    context: &Context,
    application: &mut impl BuildAndRun,
    profile: &Profile,
    plan: Option<SlicePlan>,
    captured: Option<CaptureRun>,
) -> Result<()> {
    let Some(plan) = plan else { return Ok(()) };
    let captured = match captured {
        Some(captured) => captured,
        None => CaptureRun::make(context, application, &[], TracedCommands(BTreeSet::new()), Some(&plan))?,
    };
    // A build in between has left no units if it met an edit.
    let Some(SliceUnits(units)) = SliceUnits::slot(context.store()).load()? else { return Ok(()) };
    let mut slices = Slices { units, ..without_members(context, profile, &plan)? };
    slices.shares = plan.steps.iter().map(|step| (step.region, step.share)).collect();

    let _progress = Progress::start(LOG_NAME, "Compressing the slices");
    let scratch = context.store().scratch()?;
    let blocks = Blocks(scratch.path().into());
    let planned = plan.slices.unwrap_or_default();
    let dumps = pack(&captured, &blocks, &planned, &mut slices)?;
    let own_shares: Vec<_> = planned.iter().map(|slice| (slice.target.region, slice.share)).collect();
    let shares = shares::handed_to_captured(&own_shares, |position| dumps.contains_key(&position));

    let mut members = Vec::new();
    for (position, dump) in dumps {
        let objects = dump.snapshot.loaded_files();
        keep_objects(context, objects.iter().map(|(name, _)| name), &mut slices)?;
        slices.members.push(SliceMember {
            region: planned[position].target.region,
            share: shares[position],
            share_error: planned[position].share_error,
            bytes: dump.snapshot.saved.bytes() + dump.snapshot.absent.bytes(),
            objects,
        });
        // Slices start in different regions, so they are numbered in a row.
        members.push(Member { invocation: Invocation::at(members.len()), weight: 1.0, dump });
    }
    let path = context.store().slices().codelet();
    codelet::write(&path, payloads::LOADER, CODELET_NAME, Warmup::default(), members, None, &blocks)?;
    save(context, &slices)
}

/// Notes why the application has no slices, so that no later command tries again.
pub fn give_up(context: &Context, profile: &Profile, plan: &SlicePlan, failure: String) -> Result<()> {
    save(context, &Slices { failure: Some(failure), ..without_members(context, profile, plan)? })
}

fn without_members(context: &Context, profile: &Profile, plan: &SlicePlan) -> Result<Slices> {
    Ok(Slices {
        origin: Origin::here(context.basis()),
        identity: UNIX_EPOCH.elapsed()?.as_nanos() as u64,
        home: context.project.folder.clone().into(),
        stacks: profile.of_rank(context.rank).1.to_vec(),
        catalogue: context.catalogue.part(&plan.hot),
        plan: plan.build(BTreeSet::new()),
        units: Vec::new(),
        members: Vec::new(),
        shares: BTreeMap::new(),
        failure: None,
        symbols: BTreeMap::new(),
    })
}

/// The plan goes first, since a build that followed it would remove the files of these slices.
fn save(context: &Context, slices: &Slices) -> Result<()> {
    SlicePlan::slot(context.store()).remove()?;
    Slices::slot(context.store()).save(slices)?;
    SliceUnits::slot(context.store()).remove()
}

/// Returns the dumps by their slices' positions, and notes why the first missing one is missing.
fn pack(
    captured: &CaptureRun,
    blocks: &Blocks,
    planned: &[PlannedSlice],
    slices: &mut Slices,
) -> Result<BTreeMap<usize, Dump>> {
    let Slices { units, plan, failure, .. } = slices;
    let steps = || units.iter().flat_map(|unit| &unit.facts.steps);
    let parameters_of = |&region| steps().find(|step| step.region == region).map_or(&[][..], |step| &step.parameters);
    let frames: Vec<_> = plan.steps.iter().map(parameters_of).collect();

    let mut writer = DumpWriter::new(captured.run.folder.path(), blocks, BTreeSet::new());
    let mut dumps = BTreeMap::new();
    for (position, slice) in planned.iter().enumerate() {
        let reason = match writer.pack(captured.first_slice + position)? {
            Some(Ok(mut dump)) => {
                let entry_frame = plan.steps.iter().position(|&region| region == slice.target.region).unwrap_or(0);
                writer.namer.name(&mut dump, &frames, entry_frame)?;
                dumps.insert(position, dump);
                continue;
            }
            Some(Err(reason)) => reason.to_string(),
            None => "the run did not get to its start".into(),
        };
        failure.get_or_insert(reason);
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
