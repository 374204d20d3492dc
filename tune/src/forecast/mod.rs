//! Predicts what a change does to the whole application, by timing it on [slices](cere_dumps_format::slice) of the run.
//!
//! A region's codelet repeats one invocation alone. It cannot show that a change empties a neighbour's cache or lowers the clock
//! rate, and its repetition teaches the processor branches that the application never repeats. Its saved IR is also past the
//! preprocessor. So here the units that a change concerns are compiled from their sources, by the build's own commands, once as
//! they are and once with the change. The two take turns on each slice, amid the rest of the program's code.

mod binding;
mod change;
mod coverage;
mod prediction;
mod timing;

pub use change::Change;
pub use prediction::{Forecast, Prediction, PredictionSource};

use crate::LOG_NAME;
use crate::compile::{CompiledUnit, Compiler, UnitJob};
use anyhow::Result;
use cere_cluster::hot::Stack;
use cere_console::log::Progress;
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::{Hybrid, Role, SliceBuild};
use cere_pipeline::records::{Profile, SliceUnit, Slices};
use cere_pipeline::store::Folder;
use cere_pipeline::{Context, Reuse};
use coverage::SliceCoverage;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use timing::Timer;

const MAX_COMPILERS: usize = 8;

pub struct Forecaster<'a> {
    context: &'a Context,
    compiler: &'a Compiler,
    slices: &'a Slices,
    stacks: Vec<Stack>,
    timer: Timer,
    /// The regions whose lines of source differed under the last change.
    pub regions_with_other_lines: BTreeSet<RegionId>,
}

impl<'a> Forecaster<'a> {
    /// `slices` and `profile` are what [`cere_pipeline::steps::slices`] gives. `reuse` says whether earlier times count.
    pub fn new(
        context: &'a Context,
        compiler: &'a Compiler,
        slices: &'a Slices,
        profile: &Profile,
        reuse: Reuse,
    ) -> Self {
        let timer = Timer::new(context.store(), slices, reuse);
        let stacks = profile.of_rank(context.rank).1.to_vec();
        Self { context, compiler, slices, stacks, timer, regions_with_other_lines: BTreeSet::new() }
    }

    /// `what` names the change for the user. With `is_exact`, it must leave every byte as the application does.
    pub fn forecast(&mut self, change: &Change, what: &str, is_exact: bool) -> Result<Forecast> {
        self.regions_with_other_lines.clear();
        if self.slices.members.is_empty() {
            let failure = self.slices.failure.as_deref().unwrap_or_default();
            return Ok(Forecast::Unavailable(format!("no slice could be captured: {failure}")));
        }
        let coverage = SliceCoverage { slices: self.slices, stacks: &self.stacks, change };
        if let Some(reason) = coverage.objection(&|_| true) {
            return Ok(Forecast::Unavailable(reason));
        }
        let _progress = Progress::start(LOG_NAME, format_args!("Timing {what} on slices of the run"));
        let regions = change.regions();
        let is_concerned = |unit: &&SliceUnit| {
            regions.as_ref().is_none_or(|all| all.iter().any(|one| unit.facts.regions.contains_key(one)))
        };
        let units: Vec<_> = self.slices.units.iter().filter(is_concerned).collect();
        if units.is_empty() {
            return Ok(Forecast::Unavailable("no file that cere compiles holds the time in question".into()));
        }
        if let Some(reason) = units.iter().find_map(|unit| why_irreplaceable(unit)) {
            return Ok(Forecast::Unavailable(reason));
        }

        let baseline = match self.compile(&units, Role::Replacement, &[])? {
            Ok(baseline) => baseline,
            Err(reason) => return Ok(Forecast::Unavailable(format!("its own command does not compile {reason}"))),
        };
        let variant = match change {
            Change::Flags { flags, .. } => self.compile(&units, Role::Replacement, flags)?,
            Change::Regions(tunings) => {
                let hybrid =
                    Hybrid { cere: std::env::current_exe()?, regions: (*tunings).clone(), comments: Vec::new() };
                self.compile(&units, Role::Hybrid(hybrid), &[])?
            }
        };
        let variant = match variant {
            Ok(variant) => variant,
            Err(reason) => return Ok(Forecast::NotCompiled(format!("the compiler refuses {reason}"))),
        };

        for (before, after) in baseline.iter().zip(&variant) {
            let has_other_lines =
                |region: &&RegionId| after.facts.regions.get(region) != before.facts.regions.get(region);
            self.regions_with_other_lines.extend(before.facts.regions.keys().filter(has_other_lines));
            if let Some(name) = changed_variable(before, after) {
                return Ok(Forecast::Rejected(format!(
                    "it changes the size or the first value of `{name}`, and the captured memory has the old one"
                )));
            }
        }
        self.timer.time(self.context, coverage, [&baseline, &variant], is_exact)
    }

    /// Compiles the units side by side. The inner error names one that does not compile, and says why.
    fn compile(&self, units: &[&SliceUnit], role: Role, flags: &[&str]) -> Result<Result<Vec<CompiledUnit>, String>> {
        let plan = SliceBuild { role, ..self.slices.plan.clone() };
        let cache = self.context.store().folder(Folder::Variants);
        let (compiler, slices) = (self.compiler, self.slices.identity);
        let next = AtomicUsize::new(0);
        let work = || {
            let mut done = Vec::new();
            while let Some(&unit) = units.get(next.fetch_add(1, Relaxed)) {
                done.push((unit, compiler.unit(&UnitJob { unit, plan: &plan, flags, slices }, &cache)));
            }
            done
        };
        let width = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_COMPILERS);
        let mut all: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = (0..width).map(|_| scope.spawn(work)).collect();
            threads.into_iter().flat_map(|thread| thread.join().expect("compiling does not panic")).collect()
        });
        all.sort_by_key(|(unit, _)| unit.facts.key);

        let mut compiled = Vec::new();
        for (unit, outcome) in all {
            match outcome? {
                Ok(one) => compiled.push(one),
                Err(reason) => return Ok(Err(format!("{}: {reason}", unit.facts.typed_path))),
            }
        }
        Ok(Ok(compiled))
    }
}

fn why_irreplaceable(unit: &SliceUnit) -> Option<String> {
    let file = &unit.facts.typed_path;
    if uses_link_time_optimisation(unit) {
        return Some(format!("{file} is compiled with -flto, so only the link makes its code"));
    }
    let function = unit.facts.weak_function.as_ref()?;
    Some(format!("`{function}` in {file} is weak, so only the link decides whose code it is"))
}

fn uses_link_time_optimisation(unit: &SliceUnit) -> bool {
    let flags = unit.command.arguments.iter().filter_map(|word| word.to_str());
    let last = flags.rev().find(|&flag| flag == "-flto" || flag.starts_with("-flto=") || flag == "-fno-lto");
    last.is_some_and(|flag| flag != "-fno-lto")
}

fn changed_variable<'a>(before: &'a CompiledUnit, after: &CompiledUnit) -> Option<&'a String> {
    let differs = |name: &String, hash: &u64| after.facts.variables.get(name).is_some_and(|other| other != hash);
    before.facts.variables.iter().find_map(|(name, hash)| differs(name, hash).then_some(name))
}
