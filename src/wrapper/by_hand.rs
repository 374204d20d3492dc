//! The builds that `CERE_MODE` steers, with no `cere` around them and perhaps no project.
//!
//! The mode names regions, and a plan needs their identities. So each source is compiled twice: once to list its
//! regions, and then under the plan that `cere` would have made.

use super::mode::{Kind, Mode, is_called, locate};
use super::region_table;
use super::tuned::Winners;
use anyhow::{Result, bail};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::marks::{Around, Markers, Marks};
use cere_dumps_format::plan::BuildPlan;
use cere_dumps_format::region::{self, Unit};
use cere_pipeline::application::build::prepare_folder;
use cere_pipeline::catalogue::Catalogue;
use cere_pipeline::system::files;
use cere_pipeline::wrapper::arguments::Call;
use cere_pipeline::wrapper::{Compilation, DROPPED, linking};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::{ExitStatus, Stdio};

/// Runs the compiler as `mode` asks, and returns its exit code. Returns `None`, and leaves the compiling to the caller,
/// where the mode changes nothing in the code.
pub fn compile(mode: &Mode, compilation: &Compilation) -> Result<Option<i32>> {
    if mode.kind == Kind::Replay {
        return Ok(None);
    }
    let names = mode.names()?;
    let call = compilation.call();
    let changes_code = !names.is_empty() || mode.instrument || mode.instrument_app || mode.hybrid;
    let needs_regions = changes_code || mode.regions_infos.is_some();
    let makes_code = call.compiles() || call.links();
    if !needs_regions || !makes_code {
        return Ok(None);
    }

    let catalogue = find_regions(compilation, &call)?;
    if let Some(path) = &mode.regions_infos {
        region_table::add_loops(&catalogue, &locate(path))?;
    }
    if !changes_code {
        return Ok(None);
    }

    let status = match &mode.hybrid_regions {
        Some(path) => compile_hybrid(mode, &locate(path), compilation, &catalogue)?,
        None => compile_marked(mode, &names, compilation, &catalogue)?,
    };
    Ok(Some(status.code().unwrap_or(1)))
}

/// Compiles the sources only to list their regions. If this fails, so does the second compilation, which says why.
fn find_regions(compilation: &Compilation, call: &Call) -> Result<Catalogue> {
    // Standard input can be read only once.
    if !call.compiles() || call.sources().any(|source| source == "-") {
        return Ok(Catalogue::default());
    }
    let folder = tempfile::tempdir()?;
    prepare_folder(folder.path(), &BuildPlan::Survey)?;
    compilation.clone().into_command_with_plan(Some(folder.path()))?.stdin(Stdio::null()).output()?;
    remove_outputs(call)?;
    Ok(Catalogue::of(read_units(folder.path())?))
}

/// Gives the regions in the table of winners their own flags.
fn compile_hybrid(mode: &Mode, table: &Path, compilation: &Compilation, catalogue: &Catalogue) -> Result<ExitStatus> {
    let call = compilation.call();
    let winners = Winners::read(table)?;
    let plan = BuildPlan::Hybrid(winners.plan(&call, catalogue, mode.extraction_lvl)?);
    let status = compile_with_plan(mode, compilation.clone(), &plan)?;
    if status.success()
        && call.links()
        && let Err(error) = winners.check_linked(&call)
    {
        remove_outputs(&call)?;
        return Err(error);
    }
    Ok(status)
}

/// Outlines the regions, and puts probes or markers around them.
fn compile_marked(
    mode: &Mode,
    names: &BTreeSet<String>,
    compilation: &Compilation,
    catalogue: &Catalogue,
) -> Result<ExitStatus> {
    let plan = BuildPlan::Mark(marks(mode, names, catalogue)?);
    let mut compilation = compilation.clone();
    if mode.kind == Kind::Dump
        && compilation.call().makes_executable()
        && let Some(region) = names.first()
    {
        compilation.add_flags(linking::launcher(region, &mode.invocations())?);
    }
    compile_with_plan(mode, compilation, &plan)
}

fn marks(mode: &Mode, names: &BTreeSet<String>, catalogue: &Catalogue) -> Result<Marks> {
    let mut regions = BTreeMap::new();
    for (id, region) in catalogue.iter() {
        let is_profiled = mode.instrument_app
            && catalogue.is_outermost_loop(id)
            && region.site.place.kind == region::Kind::Loop
            && region.site.refusal.is_none();
        if let Some(name) = names.iter().find(|name| is_called(region, name)) {
            regions.insert(id, name.clone());
        } else if is_profiled {
            regions.insert(id, region.name.clone());
        }
    }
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
    Ok(Marks { regions, around })
}

fn compile_with_plan(mode: &Mode, compilation: Compilation, plan: &BuildPlan) -> Result<ExitStatus> {
    let call = compilation.call();
    let wrapper = compilation.driver.wrapper();
    let folder = tempfile::tempdir()?;
    prepare_folder(folder.path(), plan)?;
    let status = compilation.into_command_with_plan(Some(folder.path()))?.status()?;

    for flag in files::read_paths(&folder.path().join(DROPPED)) {
        eprintln!("{wrapper}: warning: under CERE_MODE, linking without {}", flag.display());
    }
    // A profile can do without a loop that cannot be outlined, but a region that the user has named must not be lost.
    if !mode.instrument_app {
        for site in read_units(folder.path())?.into_iter().flat_map(|unit| unit.sites) {
            if let Some(refusal) = site.refusal {
                remove_outputs(&call)?;
                bail!("{}:{} is refused: {refusal}", site.place.file, site.place.line);
            }
        }
    }
    Ok(status)
}

/// Removes what the compiler wrote, since an object without what the mode asks for must not pass for up to date.
fn remove_outputs(call: &Call) -> std::io::Result<()> {
    for output in call.outputs() {
        if output.is_file() {
            std::fs::remove_file(output)?;
        }
    }
    Ok(())
}

/// Reads what the plugin has written about each source.
fn read_units(folder: &Path) -> Result<Vec<Unit>> {
    let mut units = Vec::new();
    for path in files::files_ending_in(folder, "unit")? {
        units.push(Unit::load(&path)?);
    }
    Ok(units)
}
