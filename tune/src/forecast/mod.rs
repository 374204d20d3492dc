//! Predicts what a change does to the whole application, by timing it on [slices](cere_dumps_format::slice) of the run.
//!
//! A region's codelet repeats one invocation alone. It cannot show that a change empties a neighbour's cache or lowers the clock
//! rate, and its repetition teaches the processor branches that the application never repeats. Its saved IR is also past the
//! preprocessor. So here the units that a change concerns are compiled from their sources, by the build's own commands, once as
//! they are and once with the change. The two take turns on each slice, amid the rest of the program's code.

mod binding;
mod coverage;
mod prediction;
mod question;
mod sliced_run;
mod timing;

pub use prediction::{Forecast, Prediction, PredictionSource};
pub use question::{Answer, AnswerQuestions, Change, NoSlices, Question};
pub use sliced_run::SlicedRun;

use crate::LOG_NAME;
use crate::compile::{CompiledUnit, Compiler, UnitJob, compilers_at_once};
use anyhow::Result;
use cere_console::log::Progress;
use cere_dumps_format::RegionId;
use cere_dumps_format::plan::{Hybrid, Role, SliceBuild};
use cere_pipeline::records::SliceUnit;
use coverage::SliceCoverage;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use timing::Timer;

/// Answers questions on this machine.
pub struct Forecaster<'a> {
    run: &'a SlicedRun,
    compiler: &'a Compiler,
    timer: Timer<'a>,
}

impl AnswerQuestions for Forecaster<'_> {
    fn answer_all(&mut self, questions: &[Question]) -> Result<Vec<Answer>> {
        questions.iter().map(|question| self.answer(question)).collect()
    }
}

impl<'a> Forecaster<'a> {
    pub fn new(run: &'a SlicedRun, compiler: &'a Compiler) -> Self {
        Self { run, compiler, timer: Timer::new(run) }
    }

    pub fn answer(&mut self, Question { change, what, is_exact }: &Question) -> Result<Answer> {
        let unavailable = |reason| Ok(Forecast::Unavailable(reason).into());
        let coverage = SliceCoverage { run: self.run, change };
        if let Some(reason) = self.run.objection().or_else(|| coverage.objection(&|_| true)) {
            return unavailable(reason);
        }
        let _progress = Progress::start(LOG_NAME, format_args!("Timing {what} on slices of the run"));
        let regions = change.regions();
        let is_concerned = |unit: &&SliceUnit| {
            regions.as_ref().is_none_or(|all| all.iter().any(|one| unit.facts.regions.contains_key(one)))
        };
        let units: Vec<_> = self.run.slices.units.iter().filter(is_concerned).collect();
        if units.is_empty() {
            return unavailable("no file that cere compiles holds the time in question".into());
        }
        if let Some(reason) = units.iter().find_map(|unit| why_irreplaceable(unit)) {
            return unavailable(reason);
        }

        let baseline = match self.compile(&units, Role::Replacement, &[])? {
            Ok(baseline) => baseline,
            Err(reason) => return unavailable(format!("its own command does not compile {reason}")),
        };
        let variant = match self.compile_with(&units, change)? {
            Ok(variant) => variant,
            Err(reason) => return Ok(Forecast::NotCompiled(format!("the compiler refuses {reason}")).into()),
        };

        let sides = || baseline.iter().zip(&variant);
        let regions_with_other_lines = sides().flat_map(|(before, after)| with_other_lines(before, after)).collect();
        let forecast = match sides().find_map(|(before, after)| changed_variable(before, after)) {
            Some(name) => Forecast::Rejected(format!(
                "it changes the size or the first value of `{name}`, and the captured memory has the old one"
            )),
            None => self.timer.time(coverage, [&baseline, &variant], *is_exact)?,
        };
        Ok(Answer { forecast, regions_with_other_lines })
    }

    fn compile_with(&self, units: &[&SliceUnit], change: &Change) -> Result<Result<Vec<CompiledUnit>, String>> {
        match change {
            Change::Flags { flags, .. } => self.compile(units, Role::Replacement, flags),
            Change::Regions(tunings) => {
                let hybrid = Hybrid { cere: std::env::current_exe()?, regions: tunings.clone(), comments: Vec::new() };
                self.compile(units, Role::Hybrid(hybrid), &[])
            }
        }
    }

    /// Compiles the units side by side. The inner error names one that does not compile, and says why.
    fn compile(&self, units: &[&SliceUnit], role: Role, flags: &[String]) -> Result<Result<Vec<CompiledUnit>, String>> {
        let plan = SliceBuild { role, ..self.run.slices.plan.clone() };
        let cache = &self.run.cache;
        let compiler = self.compiler;
        let slices = self.run.slices.identity;
        let next = AtomicUsize::new(0);
        let work = || {
            let mut done = Vec::new();
            while let Some(&unit) = units.get(next.fetch_add(1, Relaxed)) {
                done.push((unit, compiler.unit(&UnitJob { unit, plan: &plan, flags, slices }, cache)));
            }
            done
        };
        let width = compilers_at_once();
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

fn with_other_lines(before: &CompiledUnit, after: &CompiledUnit) -> BTreeSet<RegionId> {
    let differs = |region: &RegionId| after.facts.regions.get(region) != before.facts.regions.get(region);
    before.facts.regions.keys().copied().filter(differs).collect()
}

fn changed_variable<'a>(before: &'a CompiledUnit, after: &CompiledUnit) -> Option<&'a String> {
    let differs = |name: &String, hash: &u64| after.facts.variables.get(name).is_some_and(|other| other != hash);
    before.facts.variables.iter().find_map(|(name, hash)| differs(name, hash).then_some(name))
}
