//! The functions whose source an edit has changed, directly or through a macro or a constant.

use super::coverage::Coverage;
use super::files::{Cut, Edits};
use super::units::Recompiled;
use crate::compile::CompiledUnit;
use cere_dumps_format::RegionId;
use cere_dumps_format::region::Kind;
use cere_dumps_format::unit::{FunctionFacts, INITIALISER, StepFacts};
use cere_pipeline::system::files::is_of_system;
use cere_symbols::name_in_source;
use std::collections::BTreeSet;
use std::path::PathBuf;

pub struct ChangedFunction<'a> {
    pub symbol: &'a str,
    /// A new function has none.
    pub before: Option<&'a FunctionFacts>,
    pub after: &'a FunctionFacts,
    pub file: PathBuf,
    pub new_lines: BTreeSet<u32>,
    cuts: Vec<Cut>,
    /// The steps that are the function itself, or loops in it.
    pub steps: Vec<&'a StepFacts>,
}

/// What the slices have run of the new code, and of the old. The old code's is needed only for lines that are gone.
pub struct Exercise<'a> {
    pub new: Coverage<'a>,
    pub old: Option<Coverage<'a>>,
}

impl ChangedFunction<'_> {
    pub fn name(&self) -> String {
        name_in_source(self.symbol)
    }

    /// Such a function is already running when a slice starts, so only its steps get the new code.
    pub fn is_around_steps(&self) -> bool {
        !self.steps.is_empty() && self.steps.iter().all(|step| step.kind != Kind::Function)
    }

    pub fn is_changed_only_in_steps(&self) -> bool {
        let is_in_step = |line: &u32| self.steps.iter().any(|step| (step.lines.0..=step.lines.1).contains(line));
        let lines: Vec<_> = self.new_lines.iter().copied().chain(self.cuts.iter().map(|cut| cut.next_line)).collect();
        !lines.is_empty() && lines.iter().all(is_in_step)
    }

    /// Lists the present lines of the edit that have or had code, each with whether a slice has run that.
    fn edited_lines(&self, exercise: &Exercise) -> Vec<(u32, bool)> {
        let of_new_line = |&line: &u32| Some((line, exercise.new.has_run(&self.file, [line])?));
        let of_cut =
            |cut: &Cut| Some((cut.next_line, exercise.old.as_ref()?.has_run(&self.file, cut.old_lines.clone())?));
        self.new_lines.iter().filter_map(of_new_line).chain(self.cuts.iter().filter_map(of_cut)).collect()
    }

    /// An edit that comes through a macro has no lines of its own to go by, and may be anywhere in the function.
    fn is_exercised(&self, exercise: &Exercise) -> bool {
        let by_lines = self.edited_lines(exercise).into_iter().map(|(_, has_run)| has_run).max();
        by_lines.unwrap_or_else(|| !self.is_around_steps() && exercise.new.has_function_run(self.symbol, self.after))
    }
}

pub struct ChangedFunctions<'a> {
    pub all: Vec<ChangedFunction<'a>>,
    /// The hot functions of stock compilers that have other code, if only by what they inline.
    pub changed_regions: BTreeSet<RegionId>,
    /// Whether the new code will start where the old did. One function of a stock compiler does, since nothing before it has grown.
    pub stay_in_place: bool,
    edits: &'a Edits<'a>,
}

/// Such an edit may be of a macro or a constant, and so reach any function.
fn has_edit_outside_functions(old: &CompiledUnit, new: &CompiledUnit, edits: &Edits) -> bool {
    let lines_of_functions = |unit: &CompiledUnit, path: &PathBuf| -> BTreeSet<u32> {
        let in_file = unit.facts.functions.values().filter(|function| edits.real_path(function.file.as_ref()) == *path);
        in_file.flat_map(|function| function.lines.iter().copied()).collect()
    };
    edits.files.iter().filter(|(_, file)| file.then.units.contains(&new.facts.key)).any(|(path, file)| {
        let lost_lines: BTreeSet<_> = file.cuts.iter().flat_map(|cut| cut.old_lines.clone()).collect();
        !file.new_lines.is_subset(&lines_of_functions(new, path))
            || !lost_lines.is_subset(&lines_of_functions(old, path))
    })
}

/// The functions that are inlined into one have its code as their own.
fn has_one_new_stock_function(units: &Recompiled) -> bool {
    let codes = |units: &[CompiledUnit]| -> BTreeSet<u64> {
        units.iter().flat_map(|unit| unit.facts.functions.values()).map(|function| function.code).collect()
    };
    let (old, new) = (codes(&units.before), codes(&units.after));
    units.after.iter().all(|unit| unit.facts.stock.is_some()) && old.symmetric_difference(&new).count() == 2
}

impl<'a> ChangedFunctions<'a> {
    pub fn of(units: &'a Recompiled, edits: &'a Edits) -> Self {
        let mut all = Vec::new();
        let mut changed_regions = BTreeSet::new();
        // A constant of a Fortran module reaches the functions of other units too.
        let may_reach_any = units.pairs().any(|(old, new)| has_edit_outside_functions(old, new, edits));
        for (old_unit, new_unit) in units.pairs() {
            // A stock compiler's facts are of the final code, in which an edit of one function also changes those around it.
            let is_stock = new_unit.facts.stock.is_some();
            let goes_by_code = !is_stock || may_reach_any;
            let has_other_code = |region: &&RegionId| {
                is_stock && old_unit.facts.regions.get(region) != new_unit.facts.regions.get(region)
            };
            changed_regions.extend(new_unit.facts.regions.keys().filter(has_other_code));
            for (symbol, after) in &new_unit.facts.functions {
                let before = old_unit.facts.functions.get(symbol);
                if before.is_some_and(|before| before.code_and_lines == after.code_and_lines) {
                    continue;
                }
                let file = edits.real_path(after.file.as_ref());
                let mut new_lines = BTreeSet::new();
                let mut cuts = Vec::new();
                if let Some(edited) = edits.files.get(&file) {
                    new_lines = &edited.new_lines & &after.lines;
                    let is_own =
                        |cut: &&Cut| before.is_some_and(|old| old.lines.range(cut.old_lines.clone()).next().is_some());
                    cuts.extend(edited.cuts.iter().filter(is_own).cloned());
                }
                // Without a new line, it may only have moved, or be a template that the edit has come to use.
                let has_other_code = before.is_some_and(|before| before.code != after.code);
                let has_changed = !new_lines.is_empty() || (has_other_code && (goes_by_code || !cuts.is_empty()));
                let is_made_up = symbol.starts_with(INITIALISER) || symbol.starts_with("_GLOBAL__");
                if has_changed && !is_of_system(&file) && !is_made_up {
                    let steps = new_unit.facts.steps.iter().filter(|step| step.function == *symbol).collect();
                    all.push(ChangedFunction { symbol, before, after, file, new_lines, cuts, steps });
                }
            }
        }
        Self { all, changed_regions, stay_in_place: has_one_new_stock_function(units), edits }
    }

    pub fn have_lost_lines(&self) -> bool {
        self.all.iter().any(|function| !function.cuts.is_empty())
    }

    fn names_of(&self, test: impl Fn(&ChangedFunction) -> bool) -> BTreeSet<String> {
        self.all.iter().filter(|function| test(function)).map(ChangedFunction::name).collect()
    }

    pub fn names(&self) -> Vec<String> {
        self.names_of(|_| true).into_iter().collect()
    }

    /// A function's parallel regions and its overloads have its name, which counts as exercised if one of them is.
    pub fn unexercised(&self, exercise: &Exercise) -> Vec<String> {
        let exercised = self.names_of(|function| function.is_exercised(exercise));
        self.names().into_iter().filter(|name| !exercised.contains(name)).collect()
    }

    /// Lists the edited lines that no replay has run, apart from those of the unexercised functions.
    pub fn unchecked_lines(&self, exercise: &Exercise) -> Vec<String> {
        let exercised = self.names_of(|function| function.is_exercised(exercise));
        let mut unchecked = BTreeSet::new();
        for function in self.all.iter().filter(|function| exercised.contains(&function.name())) {
            let not_run = function.edited_lines(exercise).into_iter().filter(|&(_, has_run)| !has_run);
            unchecked.extend(not_run.map(|(line, _)| (&function.file, line)));
        }
        unchecked.into_iter().map(|(file, line)| format!("{}:{line}", self.edits.name(file))).collect()
    }

    /// Returns the first new line of each function, or its very first if it has none.
    pub fn first_changed_lines(&self) -> BTreeSet<(PathBuf, u32)> {
        let first = |function: &ChangedFunction| {
            Some((function.file.clone(), *function.new_lines.first().or(function.after.lines.first())?))
        };
        self.all.iter().filter_map(first).collect()
    }
}
