//! Compiles a unit for [slices](cere_dumps_format::slice): for the build that is captured, or to replace that one's code.
//!
//! In both, the code is the user's own except that the regions of steps are not inlined. The captured unit has a probe before each
//! of those. A replacement has no probes, only the thunks by which the loader calls its code for a step.

use crate::fingerprint::Fingerprints;
use crate::outline::{self, Body};
use crate::sites::{self, Found};
use crate::source_lines::SourceLines;
use crate::{functions, hybrid, linkage, openmp, probe, step_sites};
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::{Role, SliceBuild, TYPED_SOURCES};
use cere_dumps_format::region::digest;
use cere_dumps_format::slice::{STEP_PREFIX, unit_suffix};
use cere_dumps_format::unit::{COMMAND_KEY, HEADER_LIST, StepFacts, UnitFacts, bitcode_file};
use cere_llvm::{Builder, Function, Global, Level, Module, Outcome};
use std::collections::BTreeMap;
use std::path::Path;

/// A slice runs much code that no probe knows of, so it may store both `float`s and `double`s.
const ALL_NUMBER_SIZES: u64 = 4 | 8;

/// One unit's way through the compiler.
pub struct SlicedUnit {
    plan: SliceBuild,
    pub facts: UnitFacts,
    lines: SourceLines,
    /// The steps, by the identities that their regions have in this source.
    steps: BTreeMap<RegionId, StepFacts>,
}

/// flang names the source only in a function's debug information. A file without functions is found by a module that it defines.
fn typed_path(module: Module) -> String {
    let typed = sites::typed_path(module);
    let all = std::env::var(TYPED_SOURCES).unwrap_or_default();
    let sources: Vec<_> = all.lines().collect();
    if sources.contains(&typed.as_str()) {
        return typed;
    }
    let mut symbols = module.variables().into_iter().filter(|variable| variable.is_emitted_here()).map(Global::name);
    let name = symbols.find_map(|symbol| Some(symbol.strip_prefix("_QM")?.split_once('E')?.0.to_owned()));
    let is_definition = |line: &str| {
        let mut words =
            line.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty());
        words.next() == Some("module") && words.next() == name.as_deref()
    };
    let defines_it = |source: &&&str| {
        String::from_utf8_lossy(&std::fs::read(source).unwrap_or_default()).to_lowercase().lines().any(is_definition)
    };
    match sources[..] {
        [only] => only.into(),
        _ => sources.iter().find(defines_it).map_or(typed, |&source| source.into()),
    }
}

impl SlicedUnit {
    /// Notes the unit as the front end has made it. `folder` is that of the build's plan.
    pub fn start(module: Module, plan: SliceBuild, folder: &Path) -> Outcome<Self> {
        let mut facts = UnitFacts::default();
        if let Some(captured) = &plan.captured {
            facts.typed_path = captured.typed_path.clone();
            facts.key = captured.key;
        } else {
            facts.typed_path = typed_path(module);
            facts.command = std::env::var(COMMAND_KEY)?.parse()?;
            facts.key = digest(format!("{} {}", facts.command, facts.typed_path).as_bytes());
            let list = std::env::var(HEADER_LIST)?;
            facts.headers = std::fs::read_to_string(&list).unwrap_or_default().lines().map(String::from).collect();
            std::fs::write(list, "")?;
            if !module.save(&folder.join(bitcode_file(facts.key))) {
                return Err(format!("cannot write in {}", folder.display()).into());
            }
        }
        if plan.role == Role::Described {
            functions::describe_all(module, &mut facts);
        }
        Ok(Self { plan, facts, lines: SourceLines::of(module), steps: BTreeMap::new() })
    }

    /// Finds the steps among `all` of the unit's sites, before any is outlined.
    pub fn find_steps(&mut self, all: &[Found]) {
        let Self { plan, facts, lines, steps } = self;
        let hot: Vec<_> = all.iter().filter(|found| plan.hot.contains(&found.id())).collect();
        facts.regions = hot.iter().map(|found| (found.id(), lines.hash(&found.function.name()))).collect();
        let weak = hot.iter().find(|found| !found.function.global().has_final_definition());
        facts.weak_function = weak.map(|found| found.function.name());

        let Some(captured) = &plan.captured else {
            let own = all.iter().filter(|found| plan.steps.contains(&found.id()));
            *steps = own.map(|found| (found.id(), step_sites::describe(found, all))).collect();
            if !steps.is_empty() {
                facts.function_names = all.iter().map(|found| digest(found.site.place.function.as_bytes())).collect();
            }
            return;
        };
        for step in &captured.steps {
            if let Some((found, is_guess)) = step_sites::find_again(step, captured, all) {
                steps.insert(
                    found.id(),
                    StepFacts { region: step.region, is_guess, ..step_sites::describe(found, all) },
                );
            }
        }
    }

    pub fn outlines(&self, region: RegionId) -> bool {
        self.steps.contains_key(&region) || self.plan.tunes(region)
    }

    /// Carries out the plan, and completes the facts.
    pub fn apply(
        &mut self,
        module: Module,
        level: Level,
        planned: &mut [Found],
        fingerprints: &Fingerprints,
    ) -> Outcome {
        if let Role::Hybrid(hybrid) = &self.plan.role {
            hybrid::refuse_other_sources(planned, hybrid, fingerprints);
        }
        let bodies = outline::bodies(planned);
        let frames: Vec<_> = bodies.iter().map(|&body| step_sites::frame_of(body)).collect();
        let mut thunks = Vec::new();
        for (&body, frame) in bodies.iter().zip(frames) {
            let Some(step) = self.steps.remove(&body.region) else { continue };
            let step = StepFacts { frame, ..step };
            thunks.extend(self.add_thunk(body, step).map(|thunk| (body, thunk)));
        }

        if self.plan.role == Role::Captured {
            let switches: Vec<_> =
                thunks.iter().map(|&(body, thunk)| probe::add(body, thunk, ALL_NUMBER_SIZES)).collect();
            probe::announce(module, &switches, &openmp::runtime_variables(module));
        } else if let Some(captured) = &self.plan.captured {
            initialise_new_variables(module, captured, thunks.iter().map(|&(_, thunk)| thunk));
        }
        self.facts.variables = linkage::name_and_pin(module, self.facts.key);
        if let Role::Hybrid(hybrid) = &self.plan.role {
            let tuned: Vec<_> = bodies.into_iter().filter(|body| self.plan.tunes(body.region)).collect();
            hybrid::replace(module, level, &tuned, hybrid)?;
        }
        if !self.plan.describes_variables() {
            module.strip_debug_information();
        }
        Ok(())
    }

    /// Returns `None` if the step needs a value that the captured code does not hand to it.
    fn add_thunk(&mut self, body: Body, step: StepFacts) -> Option<Function> {
        let mut captured_steps = self.plan.captured.iter().flat_map(|captured| &captured.steps);
        let captured = captured_steps.find(|captured| captured.region == step.region).unwrap_or(&step);
        let thunk = probe::add_thunk_with_offsets(body.function, &step_sites::offsets(captured, &step.frame)?);
        body.function.forbid_inlining();
        thunk.global().rename(&format!("{STEP_PREFIX}{}{}", step.region, unit_suffix(self.facts.key)));
        thunk.global().keep();
        self.facts.steps.push(step);
        Some(thunk)
    }

    pub fn finish(self, module: Module) {
        match &self.plan.captured {
            None => linkage::finish_captured(module, self.facts.key),
            Some(captured) => linkage::finish_replacement(module, captured),
        }
    }
}

/// A new C++ variable gets its first value before `main`, which is long past. So the first step of a replay does that.
fn initialise_new_variables(module: Module, captured: &UnitFacts, thunks: impl Iterator<Item = Function>) {
    let is_new = |function: &Function| {
        functions::initialised_by(*function)
            .is_some_and(|variable| !captured.variables.contains_key(&variable.symbol()))
    };
    let initialisers: Vec<_> = module.definitions().into_iter().filter(is_new).collect();
    if initialisers.is_empty() {
        return;
    }
    let once = module.add_private_function("__cere_initialise", module.procedure_type(&[]));
    let is_done = module.add_private_variable("__cere_is_initialised", &[module.const_i32(0)]).value();
    let builder = Builder::new(once);
    builder.leave_unless_zero(builder.load(module.i32_type(), is_done), [1, 1], || builder.return_value(None));
    builder.store(module.const_i32(1), is_done);
    for initialiser in initialisers {
        // The replay never exits, and the C library's list of destructors is part of the memory that is compared.
        let registrations: Vec<_> = initialiser.instructions().filter(|call| call.calls("__cxa_atexit")).collect();
        registrations.into_iter().for_each(|call| call.erase());
        builder.call(initialiser, &[]);
    }
    builder.return_value(None);
    for first in thunks.filter_map(|thunk| thunk.instructions().next()) {
        Builder::before(first).call(once, &[]);
    }
}
