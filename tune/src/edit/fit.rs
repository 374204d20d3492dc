//! Tells whether the captured memory means to the edited code what it meant to the old.

use super::units::Recompiled;
use crate::compile::CompiledUnit;
use crate::forecast::why_misfit;
use anyhow::Result;
use cere_dumps_format::unit::INITIALISER;
use cere_dwarf::DebugFile;
use cere_pipeline::records::{SliceUnit, Slices};
use cere_pipeline::system::machine::CPU;
use cere_symbols::name_in_source;

/// Returns why the slices must be captured again, if they must.
pub fn misfit(slices: &Slices, units: &Recompiled) -> Result<Option<String>> {
    for (before, after) in units.pairs() {
        let [then, now] = [before, after].map(|unit| DebugFile::parse(&unit.object)?.layouts());
        if let Some(name) = then?.first_difference(&now?) {
            return Ok(Some(format!("the layout of `{name}` has changed, and the captured memory has the old one")));
        }
    }
    for (before, after) in units.pairs() {
        if let Some(symbol) = changed_first_value(before, units) {
            let name = name_in_source(symbol);
            return Ok(Some(format!(
                "the size or the initialiser of `{name}` has changed, and the captured memory has the old one"
            )));
        }
        let start_up = |unit: &CompiledUnit| unit.facts.stock.as_ref().map(|stock| stock.start_up);
        if start_up(before) != start_up(after) {
            let file = &after.facts.typed_path;
            return Ok(Some(format!(
                "the code that constructs the variables of {file} has changed, and the captured memory is from the old"
            )));
        }
        let Some(unit) = slices.units.iter().find(|unit| unit.facts.key == after.facts.key) else { continue };
        if let Some(reason) = why_misfit(slices, unit, after).or_else(|| other_native_processor(slices, unit)) {
            return Ok(Some(reason));
        }
    }
    Ok(None)
}

/// Returns the edited unit that holds a variable of `before`. It may have moved to another of the edited files.
fn present_holder<'a>(name: &str, before: &CompiledUnit, units: &'a Recompiled) -> Option<&'a CompiledUnit> {
    let holds = |unit: &CompiledUnit| unit.facts.variables.contains_key(name);
    let own = units.after.iter().find(|now| now.facts.key == before.facts.key && holds(now));
    own.or_else(|| units.pairs().find(|(then, now)| holds(now) && !holds(then)).map(|(_, now)| now))
}

/// Finds a variable of the captured memory whose size or first value has changed.
fn changed_first_value<'a>(before: &'a CompiledUnit, units: &Recompiled) -> Option<&'a String> {
    let first_value = |unit: &CompiledUnit, name: &str| {
        let initialiser = unit.facts.functions.get(&format!("{INITIALISER}{name}"));
        (unit.facts.variables[name], initialiser.map(|function| function.code))
    };
    let has_changed = |name: &&String| {
        present_holder(name, before, units).is_some_and(|now| first_value(now, name) != first_value(before, name))
    };
    before.facts.variables.keys().find(has_changed)
}

/// A variable that is only read is compiled into the new code. But the old code has read the old value before the slices began.
pub fn changed_constant(units: &Recompiled) -> Option<String> {
    for (before, after) in units.pairs() {
        for (name, then) in &before.facts.first_values {
            if after.facts.first_values.get(name).is_some_and(|now| now != then) {
                let name = name_in_source(name);
                return Some(format!(
                    "the initialiser of `{name}` has changed, and the captured memory follows from the old one"
                ));
            }
        }
    }
    None
}

/// The old code would be for one processor and the new for another.
fn other_native_processor(slices: &Slices, unit: &SliceUnit) -> Option<String> {
    let call = unit.call();
    let flag = call.last_flag(|flag| flag.starts_with("-m") && flag.ends_with("=native"))?;
    (slices.origin.processor != *CPU)
        .then(|| format!("the build has {flag}, and the slices are from another processor"))
}

/// Returns the variables that held state and are no longer read, each with its unit's key. What the old code leaves in them is of
/// no use to the new.
pub fn dropped_variables(units: &Recompiled) -> Vec<(u64, String)> {
    let is_kept = |name: &String| units.after.iter().any(|unit| unit.facts.first_values.contains_key(name));
    let of_unit = |unit: &CompiledUnit| {
        let dropped = unit.facts.variables.keys().filter(|name| !is_kept(name));
        dropped.map(|name| (unit.facts.key, name.clone())).collect::<Vec<_>>()
    };
    units.before.iter().flat_map(of_unit).collect()
}
