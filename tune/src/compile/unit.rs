//! Compiles a whole unit from its source, by the command that the user's build had for it.

use super::Compiler;
use super::workspace::Workspace;
use anyhow::{Context, Result};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{BuildPlan, SliceBuild};
use cere_dumps_format::record;
use cere_dumps_format::region::Unit;
use cere_dumps_format::slice::{COMMAND_KEY, UnitFacts};
use cere_pipeline::application::build::prepare_folder;
use cere_pipeline::records::SliceUnit;
use cere_pipeline::system::files;
use cere_pipeline::toolchain::{self, Driver};
use cere_pipeline::wrapper::Compilation;
use cere_pipeline::wrapper::arguments::Call;
use serde::{Deserialize, Serialize};
use std::path::Path;

const OBJECT_FILE: &str = "unit.o";

/// One compilation of a unit.
pub struct UnitJob<'a> {
    pub unit: &'a SliceUnit,
    pub plan: &'a SliceBuild,
    /// These follow the build's own flags.
    pub flags: &'a [String],
    /// The identity of the slices, which stands for the content of the sources.
    pub slices: u64,
}

#[derive(Serialize, Deserialize)]
pub struct CompiledUnit {
    pub object: Vec<u8>,
    pub facts: UnitFacts,
}
record!(CompiledUnit, b"CEREUOBJ", "compiled unit");

impl Compiler {
    /// Takes the result from the folder `cache` if it is there. The inner error says why the unit does not compile.
    pub fn unit(&self, job: &UnitJob, cache: &Path) -> Result<Result<CompiledUnit, String>> {
        let key =
            format!("{} {} {:?} {:?} {}", job.slices, job.unit.facts.key, job.plan.role, job.flags, self.identity);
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
}

fn compile(job: &UnitJob) -> Result<Result<CompiledUnit, String>> {
    let SliceUnit { facts, command } = job.unit;
    let workspace = Workspace::new()?;
    prepare_folder(workspace.folder(), &BuildPlan::Slices(job.plan.clone()))?;

    let driver =
        Driver::ALL.into_iter().find(|driver| driver.wrapper() == command.wrapper).context("no such compiler")?;
    let words = Call::parse(&command.arguments).words_for_one_source(facts.typed_path.as_ref());
    let mut compilation = Compilation::new(driver, words);
    compilation.add_flags(job.flags.iter().flat_map(|flag| toolchain::spelling(flag)));
    // The command may be one that also links, and its flags for that are of no use now.
    compilation.add_flags(["-w", "-Qunused-arguments", "-c", "-o"]);
    compilation.add_flags([workspace.path(OBJECT_FILE)]);
    if compilation.call().has_fortran() {
        compilation.add_flags([Path::new("-module-dir"), workspace.folder()]);
    }
    compilation.set_variable(COMMAND_KEY, command.key.to_string());
    let mut compiler = compilation.into_command_with_plan(Some(workspace.folder()))?;
    compiler.current_dir(&command.folder).env("PWD", &command.folder);
    if let Err(reason) = workspace.run(&mut compiler)? {
        return Ok(Err(reason));
    }

    for path in files::files_ending_in(workspace.folder(), "unit")? {
        let mut tuned = Unit::load(&path)?.sites.into_iter().filter(|site| job.plan.tunes(site.place.id()));
        if let Some(reason) = tuned.find_map(|site| site.refusal) {
            return Ok(Err(reason));
        }
    }
    let Ok(facts) = UnitFacts::load(&workspace.path(&format!("{:016x}.facts", facts.key))) else {
        return Ok(Err("with these flags the compiler makes no code of it".into()));
    };
    Ok(Ok(CompiledUnit { object: std::fs::read(workspace.path(OBJECT_FILE))?, facts }))
}
