//! The LLVM plugin that clang and flang load during `cere`'s builds.
//!
//! It works after the first simplifications and before inlining: values are in registers, and each loop still
//! belongs to the function that the programmer wrote it in. A survey build lists and labels every loop and function.
//! An outlined build turns the planned ones into functions behind a probe, and saves their IR. From that IR the
//! plugin also makes variants, and builds the best ones into a hybrid.

mod convention;
mod count;
mod fingerprint;
mod freq;
mod fuse;
mod hybrid;
mod label;
mod llvm;
mod markers;
mod openmp;
mod outline;
mod probe;
mod refusal;
mod sites;
mod source;
mod stores;
mod target;
mod variant;
mod versions;

use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{BUILD_FOLDER, BuildPlan, PLAN_FILE};
use cere_dumps_format::region::{Unit, digest};
use cere_dumps_format::source::RECIPE;
use llvm::Module;
use std::cell::RefCell;
use std::ffi::{c_char, c_void};
use std::path::{Path, PathBuf};

/// LLVM's `PassPluginLibraryInfo`.
#[repr(C)]
pub struct PluginInfo {
    api_version: u32,
    name: *const c_char,
    version: *const c_char,
    register: extern "C" fn(*mut c_void),
    before_code_generation: *const c_void,
}

#[unsafe(no_mangle)]
pub extern "C" fn llvmGetPassPluginInfo() -> PluginInfo {
    extern "C" fn register(builder: *mut c_void) {
        fuse::register(builder);
        if !(count::is_wanted() || fuse::is_all_that_is_wanted()) || variant::is_wanted() {
            llvm::register(builder);
        }
        if count::is_wanted() {
            count::register(builder);
        }
    }
    let (name, version) = (c"cere".as_ptr(), c"1".as_ptr());
    PluginInfo { api_version: versions::PLUGIN_API, name, version, register, before_code_generation: std::ptr::null() }
}

thread_local! {
    static NAME_LINES: RefCell<sites::NameLines> = RefCell::default();
    static DEFINITIONS: RefCell<fingerprint::Definitions> = RefCell::default();
}

#[unsafe(no_mangle)]
extern "C" fn cere_before_simplification(module: llvm::RawModule) {
    freq::export_if_asked(module);
    match std::env::var_os(RECIPE) {
        Some(recipe) => or_fail(variant::prepare(Module(module), recipe.as_ref())),
        None => or_fail(note_unsimplified(Module(module))),
    }
}

/// Keeps what the first simplifications would blur.
fn note_unsimplified(module: Module) -> Outcome {
    NAME_LINES.set(sites::name_lines(module));
    if let Some(folder) = std::env::var_os(BUILD_FOLDER).map(PathBuf::from)
        && BuildPlan::load(&folder.join(PLAN_FILE))? != BuildPlan::Survey
    {
        DEFINITIONS.set(fingerprint::Definitions::of(module));
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn cere_note_level(speed: u32, size: u32) {
    source::note_level(speed, size);
}

#[unsafe(no_mangle)]
extern "C" fn cere_after_optimisation(module: llvm::RawModule) {
    source::complete_tables(Module(module));
    if variant::is_wanted() {
        or_fail(convention::require_whole_vectors(Module(module)));
    }
}

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn or_fail(outcome: Outcome) {
    if let Err(error) = outcome {
        eprintln!("cere: error: {error}");
        std::process::exit(1);
    }
}

#[unsafe(no_mangle)]
extern "C" fn cere_after_simplification(module: llvm::RawModule) {
    let module = Module(module);
    let Some(folder) = std::env::var_os(BUILD_FOLDER).map(PathBuf::from) else { return };
    // Bitcode that is compiled a second time has been here already.
    if module.is_for_x86_64() && !probe::is_announced(module) && !hybrid::is_applied(module) {
        or_fail(run(module, &folder));
    }
}

fn run(module: Module, folder: &Path) -> Outcome {
    let mut found = sites::find(module, &NAME_LINES.take());
    let plan = BuildPlan::load(&folder.join(PLAN_FILE))?;
    let fingerprints = DEFINITIONS.take().fingerprints(module, &found, |region| plan.names(region));
    let typed_path = sites::typed_path(module);
    match &plan {
        BuildPlan::Survey => {
            label::apply(module, &found);
            probe::announce(module, &[], &[]);
        }
        BuildPlan::Outline(planned) => {
            found.retain(|one| planned.contains(&one.site.place.id()));
            probe::announce(module, &outline::apply(module, &mut found, &fingerprints), &openmp::runtime_words(module));
        }
        BuildPlan::Hybrid(hybrid) => hybrid::apply(module, &mut found, hybrid, &fingerprints)?,
        BuildPlan::Mark(marks) => markers::apply(module, &mut found, marks, &fingerprints),
        BuildPlan::EarlierHybrid(..) => return Err("the build's plan is of an earlier release".into()),
    }

    let absolute_path = sites::absolute(Path::new(&typed_path));
    let unit = Unit { typed_path, absolute_path, sites: found.into_iter().map(|one| one.site).collect() };
    Ok(unit.save(&folder.join(format!("{:016x}.unit", digest(&unit.seal()))))?)
}
