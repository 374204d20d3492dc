//! Asks whether an edit that leaves another result on a slice may be right all the same.
//!
//! A slice starts from memory that the old code has written. If the edit has also changed what runs before it, the new program
//! would not have that memory. Transposing an array where it is filled and where it is read is such an edit.

use super::coverage::{Coverage, callers};
use super::fit;
use super::functions::ChangedFunction;
use super::trial::Trial;
use crate::forecast::bench::SliceBench;
use anyhow::Result;
use cere_dumps_format::region::Kind;
use cere_dumps_format::unit::StepFacts;
use cere_symbols::name_in_source;
use std::collections::BTreeSet;

/// Returns the reason for a doubt, which follows the word "since".
pub fn doubt(trial: &Trial, bench: &mut SliceBench, positions: &[usize]) -> Result<Option<String>> {
    let steps: Vec<_> = trial.units.after.iter().flat_map(|unit| &unit.facts.steps).collect();
    if let Some(step) = steps.iter().find(|step| step.is_guess) {
        return Ok(Some(format!(
            "it is not certain what has taken the place of {}",
            trial.run.slices.label(step.region)
        )));
    }
    if let Some(doubt) = of_variables(trial) {
        return Ok(Some(doubt));
    }

    // The wrong code may skip anything, so it is the old code that shows which functions the slices run.
    let coverage = trial.coverage_of_old_code(bench, positions)?;
    Ok(trial.functions.all.iter().find_map(|function| of_function(trial, function, &steps, &coverage)))
}

fn of_variables(trial: &Trial) -> Option<String> {
    if let Some(doubt) = fit::changed_constant(trial.units) {
        return Some(doubt);
    }
    let dropped = fit::dropped_variables(trial.units);
    for (before, after) in trial.units.pairs() {
        let has_new_variable = after.facts.variables.keys().any(|name| !before.facts.variables.contains_key(name));
        if let Some((_, name)) = dropped.iter().find(|(unit, _)| has_new_variable && *unit == before.facts.key) {
            return Some(format!(
                "a new variable may have taken the place of `{}`, and lacks its captured value",
                name_in_source(name)
            ));
        }
    }
    None
}

fn of_function(trial: &Trial, function: &ChangedFunction, steps: &[&StepFacts], coverage: &Coverage) -> Option<String> {
    let before = function.before?;
    let name = function.name();
    if function.steps.iter().any(|step| step.kind == Kind::Function) {
        return None;
    }
    let is_changed_around_steps = function.is_around_steps() && !function.is_changed_only_in_steps();
    if is_changed_around_steps || !coverage.has_function_run(function.symbol, before) {
        return Some(format!(
            "`{name}` has changed where no slice runs it, and the captured memory may be from its old code"
        ));
    }

    // A function that says where data is kept moves that data for all of its callers.
    let mut visited = BTreeSet::from([function.symbol]);
    let mut accessors = Vec::from_iter(before.is_accessor.then_some(function.symbol));
    while let Some(accessor) = accessors.pop() {
        for (symbol, caller) in callers(&trial.units.before, accessor) {
            let calls = caller.uses.iter().filter(|(used, _)| used == accessor).map(|&(_, line)| line);
            let is_host = steps.iter().any(|step| step.function == symbol && step.kind != Kind::Function);
            let has_unreplayed_call =
                is_host && calls.into_iter().any(|line| coverage.has_run(caller.file.as_ref(), [line]) == Some(false));
            if has_unreplayed_call || !coverage.has_function_run(symbol, caller) {
                return Some(format!(
                    "`{}` also uses `{name}`, and may have written the captured memory by its old code",
                    name_in_source(symbol)
                ));
            }
            let is_step = steps.iter().any(|step| step.function == symbol);
            if caller.is_accessor && !is_step && visited.insert(symbol) {
                accessors.push(symbol);
            }
        }
    }
    None
}
