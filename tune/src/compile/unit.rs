//! Compiles a whole unit, by the command that the user's build had for it.

use super::compiled_unit::CompiledUnit;
use super::stock::Replacement;
use super::workspace::Workspace;
use super::{Checkout, Compiler};
use anyhow::Result;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::extras::Carried;
use cere_dumps_format::plan::{BuildPlan, Role, SliceBuild};
use cere_dumps_format::region::Unit;
use cere_dumps_format::unit::{UnitFacts, facts_file};
use cere_pipeline::application::build::prepare_folder;
use cere_pipeline::records::{SliceUnit, Slices};
use cere_pipeline::store::SliceFiles;
use cere_pipeline::system::files;
use cere_pipeline::toolchain::{self, Driver};
use cere_pipeline::wrapper::Compilation;
use cere_pipeline::wrapper::arguments::Call;
use cere_pipeline::wrapper::stock::FLAGS_FOR_SLICES;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

const OBJECT_FILE: &str = "unit.o";
/// The user's own build has compiled the unit, so this only ends a compiler that hangs.
const TIME_LIMIT: Duration = Duration::from_secs(900);

#[derive(Clone, Copy)]
pub enum UnitSource<'a> {
    /// The sources are where they were when the slices were captured.
    InPlace,
    /// The unit is made from its saved form.
    Saved(&'a SliceFiles),
    /// The sources are as they are now. Fortran reads and writes its modules in the folder `modules`.
    Edited { checkout: Checkout<'a>, modules: &'a Path },
}

/// One compilation of a unit.
pub struct UnitJob<'a> {
    pub slices: &'a Slices,
    pub unit: &'a SliceUnit,
    pub source: UnitSource<'a>,
    pub role: &'a Role,
    /// These follow the build's own flags.
    pub flags: &'a [String],
}

/// Why a unit does not compile.
pub struct Complaint {
    pub first_error: String,
    /// All that the compiler has printed.
    pub output: String,
}

impl Compiler {
    /// Takes the result from the folder `cache` if it is there. An edited source is always compiled.
    pub fn unit(&self, job: &UnitJob, cache: &Path) -> Result<Result<CompiledUnit, Complaint>> {
        if let UnitSource::Edited { .. } = job.source {
            return compile(job);
        }
        let UnitJob { slices, unit, role, flags, .. } = job;
        let key = format!("{} {} {role:?} {flags:?} {}", slices.identity, unit.facts.key, self.identity);
        let path = cache.join(blake3::hash(key.as_bytes()).to_hex().as_str());
        if let Ok(known) = CompiledUnit::load(&path) {
            return Ok(Ok(known));
        }
        let compiled = compile(job)?;
        if let Ok(compiled) = &compiled {
            compiled.save(&path)?;
        }
        Ok(compiled)
    }

    /// Compiles the unit as the user's build does, with more flags and without our plugin, and returns what the compiler prints.
    pub fn messages(&self, job: &UnitJob) -> Result<String> {
        let workspace = Workspace::new()?;
        let (mut compiler, _) = command(job, &workspace, None)?;
        let ran = workspace.run_within(TIME_LIMIT, &mut compiler)?;
        ran.map_err(anyhow::Error::msg)?;
        workspace.output()
    }
}

/// Returns the compiler's command, and the path that it gives the source. A wrapper follows the plan in `plan_folder`.
fn command(job: &UnitJob, workspace: &Workspace, plan_folder: Option<&Path>) -> Result<(Command, String)> {
    let recorded = &job.unit.command;
    let call = job.unit.call();
    let is_fortran = call.has_fortran();
    let family = job.unit.family();
    let named = Driver::of_wrapper(recorded.compiler.as_ref()).unwrap_or(Driver::C);
    let mut compilation = Compilation::new(if is_fortran { Driver::Fortran } else { named }, call.words_without(&[]));
    let mut folder = PathBuf::from(&recorded.folder);
    let mut modules = workspace.folder();
    match job.source {
        UnitSource::InPlace => {}
        // The saved form of a stock compiler's unit is its object already.
        UnitSource::Saved(_) if recorded.stock_compiler().is_some() => {}
        UnitSource::Saved(files) => {
            let bitcode = Carried::load(&files.saved_unit(job.unit.facts.key))?.unpack(workspace.folder())?;
            compilation.arguments = call.words_for_bitcode(&bitcode);
        }
        UnitSource::Edited { checkout, modules: shared_modules } => {
            compilation.arguments = compilation.arguments.iter().map(|word| checkout.moved(word)).collect();
            folder = checkout.moved(&folder).into();
            if is_fortran {
                // A Fortran compiler takes a module from the folder that it runs in before any other, and the user's may be stale.
                compilation.arguments = Call::parse(&compilation.arguments).words_for_any_folder(&folder);
                modules = shared_modules;
                folder = modules.into();
            } else if checkout.now != checkout.then {
                let parts =
                    ["-fmacro-prefix-map=".as_ref(), checkout.now.as_os_str(), "=".as_ref(), checkout.then.as_os_str()];
                compilation.add_flags([OsString::from_iter(parts)]);
            }
        }
    }
    compilation.add_flags(job.flags.iter().flat_map(|flag| toolchain::spelling(flag)));
    // The command may be one that also links, and its flags for that are of no use now.
    compilation.add_flags(family.quiet_flags());
    compilation.add_flags(["-c".as_ref(), "-o".as_ref(), workspace.path(OBJECT_FILE).as_os_str()]);
    if is_fortran {
        compilation.add_flags([Path::new("-J"), modules]);
    }
    let source = compilation.call().sources().next().unwrap_or_default().to_string_lossy().into_owned();
    let mut command = match recorded.stock_compiler() {
        Some(compiler) => {
            compilation.add_flags(FLAGS_FOR_SLICES);
            let mut command = Command::new(compiler);
            // Its messages are searched for English words.
            command.args(compilation.arguments).env("LC_ALL", "C");
            command
        }
        None => compilation.into_command_with_plan(plan_folder)?,
    };
    // Another checkout may not have the build's folder yet.
    let folder = if folder.is_dir() { &folder } else { workspace.folder() };
    command.current_dir(folder).env("PWD", folder);
    Ok((command, source))
}

fn compile(job: &UnitJob) -> Result<Result<CompiledUnit, Complaint>> {
    if job.unit.command.stock_compiler().is_some() {
        compile_with_stock_compiler(job)
    } else {
        compile_with_plugin(job)
    }
}

fn compile_with_stock_compiler(job: &UnitJob) -> Result<Result<CompiledUnit, Complaint>> {
    let captured = &job.unit.facts;
    let replacement =
        Replacement { captured, source: &captured.typed_path, is_described: *job.role == Role::Described };
    if let UnitSource::Saved(files) = job.source {
        return Ok(Ok(replacement.of(&Carried::load(&files.saved_unit(captured.key))?.expanded()?)?));
    }
    let workspace = Workspace::new()?;
    let (mut compiler, source) = command(job, &workspace, None)?;
    let compiled = workspace.run_within(TIME_LIMIT, &mut compiler)?.and_then(|()| {
        let object = std::fs::read(workspace.path(OBJECT_FILE)).unwrap_or_default();
        Replacement { source: &source, ..replacement }.of(&object).map_err(|error| format!("with these flags {error}"))
    });
    let output = workspace.output()?;
    Ok(compiled.map_err(|first_error| Complaint { first_error, output }))
}

fn compile_with_plugin(job: &UnitJob) -> Result<Result<CompiledUnit, Complaint>> {
    let workspace = Workspace::new()?;
    let captured = Some(Box::new(job.unit.facts.clone()));
    let plan = SliceBuild { role: job.role.clone(), captured, ..job.slices.plan.clone() };
    prepare_folder(workspace.folder(), &BuildPlan::Slices(plan.clone()))?;
    let (mut compiler, _) = command(job, &workspace, Some(workspace.folder()))?;

    let refuse = |first_error| Ok(Err(Complaint { first_error, output: workspace.output()? }));
    if let Err(reason) = workspace.run_within(TIME_LIMIT, &mut compiler)? {
        return refuse(reason);
    }
    for path in files::files_ending_in(workspace.folder(), "unit")? {
        let mut tuned = Unit::load(&path)?.sites.into_iter().filter(|site| plan.outlines(site.place.id()));
        if let Some(reason) = tuned.find_map(|site| site.refusal) {
            return refuse(reason);
        }
    }
    let Ok(facts) = UnitFacts::load(&workspace.path(&facts_file(job.unit.facts.key))) else {
        return refuse("with these flags the compiler makes no code of it".into());
    };
    Ok(Ok(CompiledUnit { object: std::fs::read(workspace.path(OBJECT_FILE))?, facts }))
}
