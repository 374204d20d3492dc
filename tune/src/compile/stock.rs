//! Turns a stock compiler's object into a replacement for its captured unit, with the facts that the plugin would have reported.

use super::compiled_unit::CompiledUnit;
use anyhow::Result;
use cere_dumps_format::RegionId;
use cere_dumps_format::region::digest;
use cere_dumps_format::slice::unit_suffix;
use cere_dumps_format::unit::{FunctionFacts, StepFacts, StockFacts, UnitFacts};
use cere_dwarf::{DebugFile, Frame};
use cere_objects::{Kind, Object, Part};
use cere_pipeline::steps::slices::stock::{frame_of, variables};
use cere_symbols::{name_in_source, without_ending};
use std::collections::BTreeMap;

/// The functions that construct a unit's variables have one of these in their names, under gcc or under clang.
const MARKS_OF_START_UP: [&str; 3] =
    ["_GLOBAL__sub_I", "__static_initialization_and_destruction", "__cxx_global_var_init"];

pub struct Replacement<'a> {
    pub captured: &'a UnitFacts,
    /// The path that the source was compiled under, which may not be the captured one.
    pub source: &'a str,
    /// Whether it comes from an edit, and so needs a description of each function.
    pub is_described: bool,
}

fn hash_of_parts<'a>(parts: impl Iterator<Item = &'a Part<'a>>) -> u64 {
    let mut all: Vec<_> = parts.map(|part| (&part.name, part.hash, part.alignment)).collect();
    all.sort();
    digest(format!("{all:?}").as_bytes())
}

impl Replacement<'_> {
    pub fn of(&self, bytes: &[u8]) -> Result<CompiledUnit> {
        let captured = self.captured;
        let none = StockFacts::default();
        let of_captured = captured.stock.as_ref().unwrap_or(&none);
        let object = Object::parse(bytes, Some([self.source, &captured.typed_path]))?;
        let debug_file = DebugFile::parse(bytes)?;
        let functions: BTreeMap<_, _> =
            object.parts.iter().filter(|part| part.kind == Kind::Function).map(|part| (&part.name, part)).collect();
        let hot_function = |region: &RegionId| functions.get(of_captured.hot_symbols.get(region)?);

        let signatures = if captured.steps.is_empty() { BTreeMap::new() } else { debug_file.signatures()? };
        let is_kept = |step: &&StepFacts| {
            let signature = hot_function(&step.region).and_then(|part| signatures.get(&(part.section?, part.start)));
            // A parallel region's step calls the runtime, which enters the new body by the old one's address.
            step.frame.is_empty() || signature.is_some_and(|signature| frame_of(signature) == step.frame)
        };
        let is_start_up = |part: &&Part| MARKS_OF_START_UP.iter().any(|mark| part.name.contains(mark));
        let mut start_up: Vec<_> = object.parts.iter().filter(is_start_up).map(|part| part.hash).collect();
        start_up.sort();
        let stock = StockFacts {
            code: hash_of_parts(object.parts.iter()),
            start_up: digest(format!("{start_up:?}").as_bytes()),
            ..StockFacts::default()
        };
        let mut facts = UnitFacts {
            key: captured.key,
            typed_path: captured.typed_path.clone(),
            regions: captured
                .regions
                .keys()
                .map(|region| (*region, hot_function(region).map_or(0, |part| part.hash)))
                .collect(),
            variables: variables(&object),
            steps: captured.steps.iter().filter(is_kept).cloned().collect(),
            obstacle: self.obstacle(&object, of_captured),
            stock: Some(stock),
            ..UnitFacts::default()
        };
        if self.is_described {
            facts.functions = describe_functions(&object, &debug_file)?;
            // A constant with a number in its name is one that the compiler has made up.
            let tables = object
                .parts
                .iter()
                .filter(|part| part.kind == Kind::Constant && !part.symbol.is_empty() && !part.symbol.contains('.'));
            facts.first_values = tables.map(|part| (part.symbol.into(), part.hash)).chain(variables(&object)).collect();
        }

        let is_step = |part: &Part| {
            captured.steps.iter().any(|step| of_captured.hot_symbols.get(&step.region) == Some(&part.name))
        };
        let is_taken_over = |part: &Part| match part.kind {
            Kind::Function => part.is_overridable,
            Kind::Variable => captured.variables.contains_key(&part.name),
            Kind::Constant => false,
        };
        Ok(CompiledUnit { object: object.rewritten(&unit_suffix(captured.key), is_step, is_taken_over)?, facts })
    }

    /// Says what the plugin prevents in the builds that it makes, and a stock compiler is free to do.
    fn obstacle(&self, object: &Object, captured: &StockFacts) -> Option<String> {
        let needs_alignment = |part: &&Part| {
            part.kind == Kind::Variable && captured.alignments.get(&part.name).is_some_and(|&has| has < part.alignment)
        };
        if let Some(variable) = object.parts.iter().find(needs_alignment) {
            return Some(format!(
                "the new code expects `{}` to be better aligned than it was",
                name_in_source(&variable.name)
            ));
        }
        // An edit may rightly replace a variable, and the verification then tells whether it lacks its captured value.
        let now = variables(object);
        let has_new_variable = now.keys().any(|name| !self.captured.variables.contains_key(name));
        let lost = self.captured.variables.keys().find(|name| !now.contains_key(*name));
        if let Some(lost) = lost.filter(|_| has_new_variable && !self.is_described) {
            return Some(format!("the new code may keep `{}` in another form", name_in_source(lost)));
        }
        let matters =
            |part: &Part| self.is_described || captured.hot_symbols.values().any(|symbol| *symbol == part.name);
        let is_stuck = |part: &&Part| {
            matters(part) && captured.fixed_functions.get(&part.name).is_some_and(|&hash| hash != part.hash)
        };
        let stuck = object.entries().into_iter().find(is_stuck)?;
        Some(format!("the captured `{}` has no room for a jump to its new code", name_in_source(&stuck.name)))
    }
}

/// Describes the functions of the source, also those that have only been inlined.
///
/// The optimiser drops and merges lines, so a function has all lines from its first to its last. Its code is that of the functions
/// that hold it.
fn describe_functions(object: &Object, debug_file: &DebugFile) -> Result<BTreeMap<String, FunctionFacts>> {
    let mut starts_of_lines = BTreeMap::<u32, Vec<u32>>::new();
    for (section, offset) in debug_file.lines()?.into_values().flat_map(BTreeMap::into_values).flatten() {
        starts_of_lines.entry(section).or_default().push(offset);
    }
    // Each place comes with the function whose code it is in, and the function that it uses.
    let mut places = Vec::new();
    for part in object.parts.iter().filter(|part| part.kind == Kind::Function) {
        let section = part.section.unwrap_or(0) as u32;
        let starts = starts_of_lines.get(&section).into_iter().flatten().map(|&offset| (u64::from(offset), None));
        let uses =
            object.uses_of_functions(part).into_iter().map(|(offset, used)| (offset, Some(without_ending(used))));
        let own = starts.chain(uses).filter(|(offset, _)| (part.start..part.start + part.bytes).contains(offset));
        places.extend(own.map(|(offset, used)| ((section, offset as u32), part, used)));
    }
    let all_frames = debug_file.frames(places.iter().map(|&(place, ..)| place))?;

    let mut functions = BTreeMap::<String, (FunctionFacts, BTreeMap<&String, u64>)>::new();
    for (&(_, part, used), mut frames) in places.iter().zip(all_frames) {
        if let Some(outermost) = frames.first_mut() {
            outermost.function = without_ending(&part.name).into();
        }
        for (depth, Frame { function, file, line }) in frames.iter().enumerate().filter(|(_, frame)| frame.line > 0) {
            let file = file.to_string_lossy();
            let new = || (FunctionFacts { file: file.clone().into(), ..FunctionFacts::default() }, BTreeMap::new());
            let (facts, holders) = functions.entry(function.clone()).or_insert_with(new);
            holders.insert(&part.name, part.hash);
            facts.is_weak |= depth == 0 && part.is_overridable;
            // What works out where data is kept is small, and so is inlined.
            facts.is_accessor |= depth > 0;
            if facts.file == file {
                facts.lines.insert(*line);
                let callee = frames.get(depth + 1).map(|inner| inner.function.as_str()).or(used);
                facts.uses.extend(callee.map(|callee| (callee.to_owned(), *line)));
            }
        }
    }
    let complete = |(name, (mut facts, holders)): (String, (FunctionFacts, BTreeMap<_, _>))| {
        facts.code = digest(format!("{holders:?}").as_bytes());
        facts.code_and_lines = facts.code;
        facts.lines = (*facts.lines.first()?..=*facts.lines.last()?).collect();
        Some((name, facts))
    };
    Ok(functions.into_iter().filter_map(complete).collect())
}
