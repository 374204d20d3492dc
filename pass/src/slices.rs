//! Compiles a unit for [slices](cere_dumps_format::slice): for the build that is captured, or to replace that one's code.
//!
//! The captured unit has a probe before each region that gives steps, and before each that gets a codelet. A replacement is the
//! user's own code, except that the regions of steps are not inlined. It has no probes, only the thunks by which the loader calls
//! its code for a step.

use crate::fingerprint::Fingerprints;
use crate::outline::{self, Body};
use crate::saved_ir::IncompleteTable;
use crate::sites::{self, Found};
use crate::source_lines::SourceLines;
use crate::{functions, hybrid, linkage, probe, step_sites};
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::{Role, SliceBuild, TYPED_SOURCES};
use cere_dumps_format::region::digest;
use cere_dumps_format::slice::{STEP_PREFIX, unit_suffix};
use cere_dumps_format::unit::{COMMAND_KEY, HEADER_LIST, StepFacts, UnitFacts, saved_file, weak_obstacle};
use cere_llvm::{Builder, Function, Global, Level, Module, Outcome};
use std::collections::BTreeMap;
use std::path::Path;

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
            if !module.save(&folder.join(saved_file(facts.key))) {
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
        let weak = weak.filter(|_| plan.captured.is_none());
        facts.obstacle = weak.map(|found| weak_obstacle(&found.function.name(), &facts.typed_path));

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
        self.steps.contains_key(&region) || self.plan.outlines(region)
    }

    /// Carries out the plan, and completes the facts. Returns the tables to complete after optimisation.
    pub fn apply(
        &mut self,
        module: Module,
        level: Level,
        planned: &mut [Found],
        fingerprints: &Fingerprints,
    ) -> Outcome<Vec<IncompleteTable>> {
        if let Role::Hybrid(hybrid) = &self.plan.role {
            hybrid::refuse_other_sources(planned, hybrid, fingerprints);
        }
        let (mut bodies, steps) = self.outline(planned);
        let written = linkage::written_variables(module);

        let mut tables = Vec::new();
        let mut thunks = Vec::new();
        if let Some(captured) = &self.plan.captured {
            thunks.extend(bodies.iter().zip(&steps).map(|(&body, step)| add_thunk_for(captured, body, step)));
            initialise_new_variables(module, captured, thunks.iter().flatten().copied());
        } else {
            let probed = probe::add_all(module, level, &bodies, fingerprints, |region| self.plan.outlines(region));
            thunks.extend(probed.thunks.into_iter().map(Some));
            tables = probed.tables;
        }
        for (step, thunk) in steps.into_iter().zip(thunks) {
            let Some(thunk) = thunk else { continue };
            thunk.global().rename(&format!("{STEP_PREFIX}{}{}", step.region, unit_suffix(self.facts.key)));
            thunk.global().keep();
            self.facts.steps.push(step);
        }

        self.facts.variables = linkage::name_and_pin(module, self.facts.key, &written, self.plan.captured.as_deref());
        if let Role::Hybrid(hybrid) = &self.plan.role {
            bodies.retain(|body| self.plan.outlines(body.region));
            hybrid::replace(module, level, &bodies, hybrid)?;
        }
        if !self.plan.describes_variables() {
            module.strip_debug_information();
        }
        Ok(tables)
    }

    /// Returns all bodies, and the facts of the first of them, which are the steps.
    ///
    /// The steps are outlined first, so that their frames are the same whichever other regions a build outlines.
    fn outline(&mut self, planned: &mut [Found]) -> (Vec<Body>, Vec<StepFacts>) {
        let is_step = |found: &Found| self.steps.contains_key(&found.id());
        planned.sort_by_key(|found| !is_step(found));
        let (steps, others) = planned.split_at_mut(planned.partition_point(is_step));
        let mut bodies = outline::bodies(steps);
        let steps = bodies.iter().map(|&body| step_sites::with_frame(&self.steps[&body.region], body)).collect();
        bodies.extend(outline::bodies(others));
        (bodies, steps)
    }

    pub fn finish(self, module: Module) {
        match &self.plan.captured {
            None => linkage::finish_captured(module, self.facts.key),
            Some(captured) => linkage::finish_replacement(module, captured),
        }
    }
}

/// Adds the thunk of a replacement's step. Returns `None` if the step needs a value that the captured code does not hand to it.
fn add_thunk_for(captured: &UnitFacts, body: Body, step: &StepFacts) -> Option<Function> {
    let captured = captured.steps.iter().find(|captured| captured.region == step.region)?;
    let thunk = probe::add_thunk_with_offsets(body.function, &step_sites::offsets(captured, &step.frame)?);
    body.function.forbid_inlining();
    Some(thunk)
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
