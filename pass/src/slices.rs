//! Compiles a unit for [slices](cere_dumps_format::slice): for the build that is captured, or to replace that one's code.
//!
//! In both, the code is the user's own except that the regions of steps are not inlined. The captured unit has a probe before each
//! of those. A replacement has no probes, only the thunks by which the loader calls its code for a step.

use crate::fingerprint::Fingerprints;
use crate::outline::{self, Body};
use crate::sites::Found;
use crate::source_lines::SourceLines;
use crate::{hybrid, linkage, openmp, probe};
use cere_dumps_format::plan::{Role, SliceBuild};
use cere_dumps_format::region::digest;
use cere_dumps_format::slice::{COMMAND_KEY, STEP_PREFIX, UnitFacts, unit_suffix};
use cere_llvm::{Function, Level, Module, Outcome};

/// Describes the unit. This must see all of its sites, before any is outlined.
pub fn describe<'a>(
    typed_path: &str,
    all: impl Iterator<Item = &'a Found>,
    plan: &SliceBuild,
    lines: &SourceLines,
) -> Outcome<UnitFacts> {
    let command: u64 = std::env::var(COMMAND_KEY)?.parse()?;
    let hot: Vec<_> = all.filter(|found| plan.hot.contains(&found.id())).collect();
    let weak = hot.iter().find(|found| !found.function.global().has_final_definition());
    Ok(UnitFacts {
        key: digest(format!("{command} {typed_path}").as_bytes()),
        command,
        typed_path: typed_path.into(),
        regions: hot.iter().map(|found| (found.id(), lines.hash(&found.function.name()))).collect(),
        variables: Default::default(),
        weak_function: weak.map(|found| found.function.name()),
    })
}

/// Carries out the plan, and completes `facts`.
pub fn apply(
    module: Module,
    level: Level,
    planned: &mut [Found],
    (plan, facts): (&SliceBuild, &mut UnitFacts),
    fingerprints: &Fingerprints,
) -> Outcome {
    if let Role::Hybrid(hybrid) = &plan.role {
        hybrid::refuse_other_sources(planned, hybrid, fingerprints);
    }
    let bodies = outline::bodies(planned);
    let steps = bodies.iter().filter(|body| plan.steps.contains(&body.region));
    let thunks: Vec<_> = steps.map(|&body| (body, add_thunk(body, facts.key))).collect();

    if plan.role == Role::Captured {
        let switches: Vec<_> = thunks.iter().map(|&(body, thunk)| probe::add(body, thunk, ALL_NUMBER_SIZES)).collect();
        probe::announce(module, &switches, &openmp::runtime_variables(module));
    }
    facts.variables = linkage::name_and_pin(module, facts.key);
    if let Role::Hybrid(hybrid) = &plan.role {
        let tuned: Vec<_> = bodies.into_iter().filter(|body| plan.tunes(body.region)).collect();
        hybrid::replace(module, level, &tuned, hybrid)?;
    }
    if plan.role != Role::Captured {
        module.strip_debug_information();
    }
    Ok(())
}

/// A slice runs much code that no probe knows of, so it may store both `float`s and `double`s.
const ALL_NUMBER_SIZES: u64 = 4 | 8;

fn add_thunk(body: Body, unit: u64) -> Function {
    body.function.forbid_inlining();
    let thunk = probe::add_thunk(body.function);
    thunk.global().rename(&format!("{STEP_PREFIX}{}{}", body.region, unit_suffix(unit)));
    thunk.global().keep();
    thunk
}

pub fn finish(module: Module, plan: &SliceBuild, unit: u64) {
    match plan.role {
        Role::Captured => linkage::finish_captured(module, unit),
        Role::Replacement | Role::Hybrid(_) => linkage::finish_replacement(module, unit),
    }
}
