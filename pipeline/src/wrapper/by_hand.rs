//! The builds that `CERE_MODE` steers, with no `cere` around them and perhaps no project.
//!
//! The mode names regions, and a plan needs their identities. So each source is compiled twice: once to list its
//! regions, and then under the plan that `cere` would have made.

use super::arguments::Call;
use super::mode::{Kind, Mode, locate};
use super::tuned::Winners;
use super::{DROPPED, command_in, linking, stand_in};
use crate::catalogue::{Catalogue, Region};
use crate::files;
use crate::project::files_ending_in;
use crate::steps::build::prepare_folder;
use crate::toolchain::Driver;
use anyhow::{Context, Result, bail};
use cere_dumps_format::RegionId;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::marks::{Around, Markers, Marks};
use cere_dumps_format::plan::BuildPlan;
use cere_dumps_format::region::{self, Unit};
use std::ffi::OsString;
use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;

/// Returns the exit code, or `None` where the compiler has only to run as it is.
pub fn run(mode: &Mode, driver: Driver, mut given: Vec<OsString>) -> Result<Option<i32>> {
    let call = Call::parse(&given);
    if mode.kind == Kind::Replay {
        return call.makes_executable().then(|| stand_in::write(mode, &call.outputs()[0]).map(|()| 0)).transpose();
    }
    let names = mode.names()?;
    let is_plain = names.is_empty() && !mode.instrument && !mode.instrument_app && !mode.hybrid;
    if (is_plain && mode.regions_infos.is_none()) || !(call.compiles() || call.links()) {
        return Ok(None);
    }
    let catalogue = if call.compiles() { survey(&call, driver, &given)? } else { Catalogue::default() };
    mode.regions_infos.iter().try_for_each(|path| list_regions(&catalogue, &locate(path)))?;
    if is_plain {
        return Ok(None);
    }

    let winners = mode.hybrid_regions.as_deref().map(|path| Winners::read(&locate(path))).transpose()?;
    let plan = match &winners {
        Some(winners) => BuildPlan::Hybrid(winners.plan(&call, &catalogue, mode.extraction_lvl)?),
        None => plan(mode, &catalogue, &Vec::from_iter(names.clone()))?,
    };
    if let Some(region) = names.first().filter(|_| mode.kind == Kind::Dump && call.makes_executable()) {
        super::add(&mut given, linking::launcher(region, &mode.invocations())?);
    }
    let folder = tempfile::tempdir()?;
    prepare_folder(folder.path(), &plan)?;
    let status = command_in(driver, given, Some(folder.path()))?.status()?;
    for flag in files::read_paths(&folder.path().join(DROPPED)) {
        eprintln!("{}: warning: under CERE_MODE, linking without {}", driver.wrapper(), flag.display());
    }
    let refused = units(folder.path())?.into_iter().flat_map(|unit| unit.sites).find(|site| site.refusal.is_some());
    if let Some(site) = refused.filter(|_| !mode.instrument_app) {
        remove_outputs(&call)?;
        bail!("{}:{} is refused: {}", site.place.file, site.place.line, site.refusal.unwrap_or_default());
    }
    if let Some(winners) = winners.filter(|_| status.success() && call.links())
        && let Err(error) = winners.check_linked(&call)
    {
        remove_outputs(&call)?;
        return Err(error);
    }
    Ok(Some(status.code().unwrap_or(1)))
}

/// An object without what the mode asks for must not pass for up to date.
fn remove_outputs(call: &Call) -> std::io::Result<()> {
    call.outputs().iter().filter(|output| output.is_file()).try_for_each(std::fs::remove_file)
}

fn units(folder: &Path) -> Result<Vec<Unit>> {
    Ok(files_ending_in(folder, "unit")?.iter().map(|path| Unit::load(path)).collect::<Result<_, _>>()?)
}

/// If this fails, so does the second compilation, which says why.
fn survey(call: &Call, driver: Driver, given: &[OsString]) -> Result<Catalogue> {
    // Standard input can be read only once.
    if call.sources().any(|source| source == "-") {
        return Ok(Catalogue::default());
    }
    let folder = tempfile::tempdir()?;
    prepare_folder(folder.path(), &BuildPlan::Survey)?;
    command_in(driver, given.to_vec(), Some(folder.path()))?.stdin(Stdio::null()).output()?;
    remove_outputs(call)?;
    Ok(Catalogue::of(units(folder.path())?))
}

/// A region in a header bears the name of one unit, and the linker may keep any unit's copy.
pub(super) fn is_called(region: &Region, name: &str) -> bool {
    let place = &region.site.place;
    let ending = || region.name.rfind(&format!("_{}_", place.function)).map(|start| &region.name[start..]);
    region.name == name || (place.file != region.unit && ending().is_some_and(|ending| name.ends_with(ending)))
}

fn plan(mode: &Mode, catalogue: &Catalogue, names: &[String]) -> Result<BuildPlan> {
    let name_of = |(id, region): (RegionId, &Region)| {
        let is_profiled = mode.instrument_app
            && catalogue.is_outermost_loop(id)
            && region.site.place.kind == region::Kind::Loop
            && region.site.refusal.is_none();
        let named = names.iter().find(|name| is_called(region, name));
        Some((id, named.or(is_profiled.then_some(&region.name))?.clone()))
    };
    let around = if mode.kind == Kind::Dump {
        Around::Probes
    } else if mode.instrument && !mode.instrument_app {
        Around::Markers(Markers {
            library: linking::library(mode.wrapper.as_deref().unwrap_or(linking::BUILT_IN_TIMER))?,
            invocation: mode.invocation.first().copied().unwrap_or(0),
            whole_run: names.is_empty(),
        })
    } else {
        Around::Nothing
    };
    Ok(BuildPlan::Mark(Marks { regions: catalogue.iter().filter_map(name_of).collect(), around }))
}

/// Adds the loops that the table lacks. Compilers run in parallel.
fn list_regions(catalogue: &Catalogue, path: &Path) -> Result<()> {
    let add = || {
        let mut file = std::fs::File::options().read(true).append(true).create(true).open(path)?;
        let _ = file.lock();
        let (mut known, mut writer) = (String::new(), csv::Writer::from_writer(Vec::new()));
        if file.read_to_string(&mut known)? == 0 {
            file.write_all(b"Region Name,File Name,Original Location,Function Name,Line,Coverage (self),Coverage\n")?;
        }
        let known: std::collections::HashSet<_> = known.lines().filter_map(|line| line.split(',').next()).collect();
        let mut loops: Vec<_> = catalogue.iter().map(|(_, one)| one).collect();
        loops.retain(|one| one.site.place.kind == region::Kind::Loop && !known.contains(&*one.name));
        loops.sort_by_key(|one| &one.site.place);
        for Region { name, unit, site } in loops {
            writer.write_record([
                name,
                unit,
                &site.place.file,
                &site.place.function,
                &site.name_line.to_string(),
                "NA",
                "NA",
            ])?;
        }
        anyhow::Ok(file.write_all(&writer.into_inner()?)?)
    };
    add().with_context(|| format!("cannot write {}", path.display()))
}
