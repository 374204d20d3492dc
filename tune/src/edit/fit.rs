//! Tells whether the captured memory means to the edited code what it meant to the old.

use super::units::Recompiled;
use crate::compile::CompiledUnit;
use crate::forecast::lost_step;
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
        let Some(unit) = slices.units.iter().find(|unit| unit.facts.key == after.facts.key) else { continue };
        if let Some(reason) = lost_step(slices, unit, after).or_else(|| other_native_processor(slices, unit)) {
            return Ok(Some(reason));
        }
    }
    Ok(None)
}

/// A variable may have moved to another of the edited files.
fn changed_first_value<'a>(before: &'a CompiledUnit, units: &Recompiled) -> Option<&'a str> {
    let own = units.after.iter().find(|after| after.facts.key == before.facts.key)?;
    let initialiser =
        |unit: &CompiledUnit, name: &str| Some(unit.facts.functions.get(&format!("{INITIALISER}{name}"))?.code);
    let has_changed = |(name, hash): &(&String, &u64)| {
        let is_new_to = |other: &&CompiledUnit| {
            units
                .before
                .iter()
                .any(|then| then.facts.key == other.facts.key && !then.facts.variables.contains_key(*name))
        };
        let mut holders = [own].into_iter().chain(units.after.iter().filter(is_new_to));
        let holder = holders.find(|unit| unit.facts.variables.contains_key(*name));
        holder.is_some_and(|now| {
            now.facts.variables[*name] != **hash || initialiser(now, name) != initialiser(before, name)
        })
    };
    before.facts.variables.iter().find(has_changed).map(|(name, _)| name.as_str())
}

/// The old code would be for one processor and the new for another.
fn other_native_processor(slices: &Slices, unit: &SliceUnit) -> Option<String> {
    let call = unit.call();
    let flag = call.last_flag(|flag| flag.starts_with("-m") && flag.ends_with("=native"))?;
    (slices.origin.processor != *CPU)
        .then(|| format!("the build has {flag}, and the slices are from another processor"))
}

/// Returns the variables that held state and no longer do, each with its unit's key. What the old code leaves in them is of no
/// use to the new.
pub fn dropped_variables(units: &Recompiled) -> Vec<(u64, String)> {
    let is_kept = |name: &String| units.after.iter().any(|unit| unit.facts.variables.contains_key(name));
    let of_unit = |unit: &CompiledUnit| {
        let dropped = unit.facts.variables.keys().filter(|name| !is_kept(name));
        dropped.map(|name| (unit.facts.key, name.clone())).collect::<Vec<_>>()
    };
    units.before.iter().flat_map(of_unit).collect()
}
