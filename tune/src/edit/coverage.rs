//! Which lines of some units have run in the slices.

use super::files::Edits;
use crate::compile::CompiledUnit;
use crate::forecast::verification::{CodePlace, Verification};
use anyhow::Result;
use cere_dumps_format::unit::FunctionFacts;
use cere_dwarf::DebugFile;
use cere_pipeline::system::files::is_of_system;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// The places where each line's code starts.
pub struct CodeLines<'a> {
    units: &'a [CompiledUnit],
    edits: &'a Edits<'a>,
    places: BTreeMap<PathBuf, BTreeMap<u32, Vec<CodePlace>>>,
}

impl<'a> CodeLines<'a> {
    pub fn of(units: &'a [CompiledUnit], edits: &'a Edits) -> Result<Self> {
        let mut places = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for unit in units {
            for (file, lines) in DebugFile::parse(&unit.object)?.lines()? {
                let file = edits.real_path(&file);
                if is_of_system(&file) {
                    continue;
                }
                let of_file = places.entry(file).or_default();
                for (line, starts) in lines {
                    let in_unit = starts.into_iter().map(|(section, offset)| (unit.facts.key, section, offset));
                    of_file.entry(line).or_default().extend(in_unit);
                }
            }
        }
        Ok(Self { units, edits, places })
    }

    pub fn places(&self) -> BTreeSet<CodePlace> {
        self.places.values().flat_map(BTreeMap::values).flatten().copied().collect()
    }

    /// The verification must have watched [`Self::places`].
    pub fn coverage(self, verification: Verification) -> Coverage<'a> {
        Coverage { lines: self, unreached: verification.unreached.into_inner().expect("no check panics") }
    }
}

pub struct Coverage<'a> {
    lines: CodeLines<'a>,
    unreached: BTreeSet<CodePlace>,
}

impl Coverage<'_> {
    /// Tells whether any of these lines has run. Returns `None` if none of them has any code.
    pub fn has_run(&self, file: &Path, lines: impl IntoIterator<Item = u32>) -> Option<bool> {
        let of_file = self.lines.places.get(&self.lines.edits.real_path(file))?;
        let places = lines.into_iter().filter_map(|line| of_file.get(&line)).flatten();
        places.map(|place| !self.unreached.contains(place)).max()
    }

    /// A function that the compiler has folded into its callers has run if the lines that call it have.
    pub fn has_function_run(&self, name: &str, function: &FunctionFacts) -> bool {
        let mut visited = BTreeSet::from([name]);
        let mut unvisited = vec![(name, function)];
        while let Some((name, function)) = unvisited.pop() {
            match self.has_run(function.file.as_ref(), function.lines.iter().copied()) {
                Some(true) => return true,
                Some(false) => continue,
                None => {}
            }
            for (caller_name, caller) in callers(self.lines.units, name) {
                let calls = caller.uses.iter().filter(|(used, _)| used == name).map(|&(_, line)| line);
                match self.has_run(caller.file.as_ref(), calls) {
                    Some(true) => return true,
                    None if visited.insert(caller_name) => unvisited.push((caller_name, caller)),
                    _ => {}
                }
            }
        }
        false
    }
}

/// Lists the functions of `units` that call the one with this name, or take its address.
pub fn callers<'a>(units: &'a [CompiledUnit], name: &str) -> Vec<(&'a str, &'a FunctionFacts)> {
    let all = units.iter().flat_map(|unit| &unit.facts.functions);
    let calling = all.filter(|(_, caller)| caller.uses.iter().any(|(used, _)| used == name));
    calling.map(|(name, caller)| (name.as_str(), caller)).collect()
}
