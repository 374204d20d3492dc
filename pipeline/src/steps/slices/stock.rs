//! Learns from the objects of stock compilers what the plugin reports of the units that it compiles. [`cere_objects`] has the method.

use crate::context::Context;
use crate::records::{ObjectSymbols, SampledFunction, SliceUnit, Slices, Symbol};
use crate::steps::functions::moved_start;
use crate::toolchain::Family;
use anyhow::Result;
use cere_dumps_format::RegionId;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::extras::Carried;
use cere_dumps_format::patch::MovedStart;
use cere_dumps_format::plan::unit_marker;
use cere_dumps_format::region::{Kind as RegionKind, digest};
use cere_dumps_format::slice::{Callee, unit_suffix};
use cere_dumps_format::unit::{FrameField, StepFacts, StockFacts, weak_obstacle};
use cere_dumps_format::variables::Parameter;
use cere_dwarf::{DebugFile, Signature};
use cere_functions::FunctionTable;
use cere_objects::{Kind, LinkedFile, Object, Part};
use cere_process::Addr;
use cere_process::arch::{PatchedFrame, direct_call_target};
use cere_symbols::{name_in_source, without_ending};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// LLVM's runtime gets each shared variable as an argument, and is taken to need no more of the stack than this.
const STACK_BYTES_OF_FORK: u64 = 256;

/// How each step's function is called, with the file that holds it. Its address is a distance from that file's first byte.
#[derive(Default)]
pub(super) struct Callees(BTreeMap<RegionId, (Vec<u8>, Callee)>);

impl Callees {
    /// `files` are those of a slice's process, each with its first address.
    pub fn in_process(&self, steps: &BTreeSet<RegionId>, files: &[(Vec<u8>, u64)]) -> Vec<Option<Callee>> {
        let callee = |step| {
            let (file, callee) = self.0.get(step)?;
            let (_, start) = files.iter().find(|(name, _)| name == file)?;
            Some(Callee { function: callee.function + *start, ..*callee })
        };
        steps.iter().map(callee).collect()
    }
}

/// Returns a hash of the first value of each variable that other units can name, or that holds state.
pub fn variables(object: &Object) -> BTreeMap<String, u64> {
    let counts = |part: &&Part| part.kind == Kind::Variable || (part.kind == Kind::Constant && !part.is_private);
    object.parts.iter().filter(counts).map(|part| (part.name.clone(), part.hash)).collect()
}

/// The frame of a patched step is known only by the types of its function.
pub fn frame_of(signature: &Signature) -> Vec<FrameField> {
    vec![FrameField { identity: digest(signature.shape.as_bytes()), offset: 0 }]
}

/// One of the application's executables or libraries.
struct Linked<'a> {
    name: &'a [u8],
    file: LinkedFile<'a>,
    /// These are known by their functions' addresses.
    starts: BTreeMap<u64, MovedStart>,
    hot: BTreeMap<u64, (RegionId, &'a SampledFunction)>,
}

/// Completes the units' facts, and adds their private parts to the symbols of the `files` that hold them. The captured build must
/// still be in place.
pub(super) fn describe_units(context: &Context, files: &[Vec<u8>], slices: &mut Slices) -> Result<Callees> {
    let path_of = |name| Path::new(OsStr::from_bytes(name));
    let contents = files.iter().map(|name| std::fs::read(path_of(name))).collect::<Result<Vec<_>, _>>()?;
    let mut all_linked = Vec::new();
    for (name, bytes) in files.iter().zip(&contents) {
        let entries = FunctionTable::read(path_of(name)).map(|table| table.movable_entries()).unwrap_or_default();
        let hot = context
            .functions
            .iter()
            .filter(|(region, function)| function.file == *name && slices.plan.hot.contains(region));
        all_linked.push(Linked {
            name,
            file: LinkedFile::parse(bytes)?,
            starts: entries.into_iter().map(|(address, entry)| (address, moved_start(entry))).collect(),
            hot: hot.map(|(&region, function)| (function.code.start, (region, function))).collect(),
        });
    }
    let mut callees = Callees::default();
    for unit in &mut slices.units {
        unit.facts.stock = Some(StockFacts::default());
        let bytes = Carried::load(&context.store().slices().saved_unit(unit.facts.key))?.expanded()?;
        // An object for link-time optimisation has no code yet.
        let Ok(object) = Object::parse(&bytes, None) else { continue };
        unit.facts.variables = variables(&object);
        for linked in &all_linked {
            let Some(addresses) = linked.file.locate(&object) else { continue };
            let mut located = LocatedUnit { unit, object: &object, linked, addresses };
            located.add_symbols(slices.symbols.entry(linked.name.into()).or_default());
            located.add_hot_functions(&bytes, &slices.plan.steps, &mut callees)?;
        }
    }
    add_lost_functions(slices);
    Ok(callees)
}

/// A unit must not pass for unchanged in a hot function that we have failed to find in it.
fn add_lost_functions(slices: &mut Slices) {
    let found: BTreeSet<_> = slices.units.iter().flat_map(|unit| unit.facts.regions.keys().copied()).collect();
    for unit in &mut slices.units {
        let source = unit.source().canonicalize().unwrap_or_default();
        for (id, region) in
            slices.catalogue.iter().filter(|(id, region)| !found.contains(id) && source == Path::new(&region.unit))
        {
            let name = name_in_source(&region.site.place.function);
            unit.facts.regions.insert(id, 0);
            unit.facts.obstacle =
                Some(format!("`{name}` is not in the program as the object of {} has it", unit.facts.typed_path));
        }
    }
}

struct LocatedUnit<'a> {
    unit: &'a mut SliceUnit,
    object: &'a Object<'a>,
    linked: &'a Linked<'a>,
    /// These are known by their parts' positions.
    addresses: BTreeMap<usize, u64>,
}

impl LocatedUnit<'_> {
    fn add_symbols(&mut self, symbols: &mut ObjectSymbols) {
        let facts = &mut self.unit.facts;
        let stock = facts.stock.get_or_insert_default();
        let marker = Symbol { offset: 0, bytes: 0, is_thread_local: false, is_local: true, start: None };
        symbols.insert(unit_marker(facts.key), marker.clone());
        for (position, part) in self.object.parts.iter().enumerate() {
            let name = if part.is_private { part.name.clone() + &unit_suffix(facts.key) } else { part.name.clone() };
            let Some(&address) = self.addresses.get(&position) else {
                let by_name = symbols.get(part.symbol).filter(|_| part.is_thread_local).cloned();
                symbols.extend(by_name.map(|symbol| (name, symbol)));
                continue;
            };
            let offset = address - self.linked.file.first_address();
            let symbol = symbols.entry(name).or_insert(Symbol { offset, bytes: part.bytes, ..marker.clone() });
            if part.kind == Kind::Function {
                symbol.start = self.linked.starts.get(&address).cloned();
                stock.fixed_functions.extend(symbol.start.is_none().then(|| (part.name.clone(), part.hash)));
            } else {
                stock.alignments.insert(part.name.clone(), 1 << address.trailing_zeros().min(12));
            }
        }
    }

    /// `bytes` are those of the object.
    fn add_hot_functions(&mut self, bytes: &[u8], steps: &BTreeSet<RegionId>, callees: &mut Callees) -> Result<()> {
        let mut signatures = None;
        for (position, address) in self.addresses.clone() {
            let part = &self.object.parts[position];
            // A parallel region is a call inside its function.
            for (_, &(region, sampled)) in self.linked.hot.range(address..address + part.bytes) {
                let facts = &mut self.unit.facts;
                if facts.regions.insert(region, part.hash).is_some() {
                    continue;
                }
                facts.stock.get_or_insert_default().hot_symbols.insert(region, part.name.clone());
                if part.is_overridable {
                    facts.obstacle = Some(weak_obstacle(&part.name, &facts.typed_path));
                }
                if !steps.contains(&region) {
                    continue;
                }
                let signatures = match &mut signatures {
                    Some(known) => known,
                    None => signatures.insert(DebugFile::parse(bytes)?.signatures()?),
                };
                let Some((step, mut callee)) = self.step(region, sampled, part, signatures) else {
                    let name = name_in_source(&part.name);
                    self.unit.facts.obstacle =
                        Some(format!("slices start in `{name}`, and cannot tell how it returns its result"));
                    continue;
                };
                callee.function = callee.function - self.linked.file.first_address();
                callees.0.insert(region, (self.linked.name.into(), callee));
                self.unit.facts.steps.push(step);
            }
        }
        Ok(())
    }

    /// The callee has the address that its file gives it.
    fn step(
        &self,
        region: RegionId,
        sampled: &SampledFunction,
        part: &Part,
        signatures: &BTreeMap<(usize, u64), Signature>,
    ) -> Option<(StepFacts, Callee)> {
        let patch = sampled.patch.as_ref()?;
        if patch.is_call {
            let function = direct_call_target(&patch.start.original, Addr(sampled.code.end))?;
            let site = &sampled.region.site;
            // The old code packs the shared variables for the body, and an edit may need others.
            let step = StepFacts {
                function: site.place.function.clone(),
                kind: RegionKind::OpenMp,
                lines: (site.place.line, site.end_line),
                frame: Vec::new(),
                is_guess: true,
                ..self.describe_step(region, part, &Signature::default())
            };
            return Some((step, Callee { function, stack_bytes: STACK_BYTES_OF_FORK, result_bits: [0; _] }));
        }
        let signature = signatures.get(&(part.section?, part.start))?;
        let &Signature { stack_bytes, result_bits, .. } = signature;
        Some((
            self.describe_step(region, part, signature),
            Callee { function: Addr(sampled.code.start), stack_bytes, result_bits },
        ))
    }

    fn describe_step(&self, region: RegionId, part: &Part, signature: &Signature) -> StepFacts {
        let function = without_ending(&part.name).to_owned();
        // gcc renames a private function whose parameters it changes, and clang does not.
        let may_differ_from_source = part.is_private && (function != part.name || self.unit.family() == Family::Llvm);
        let parameter = |(name, offset): (&String, usize)| Parameter {
            function: function.clone(),
            name: name.clone(),
            offset: offset as u64,
            is_address: signature.passes_addresses,
        };
        let in_registers = signature.in_integer_registers.iter().zip(PatchedFrame::INTEGER_ARGUMENTS);
        StepFacts {
            region,
            kind: RegionKind::Function,
            depth: 0,
            position: (0, 1),
            function_line: 0,
            lines: (0, 0),
            frame: frame_of(signature),
            parameters: in_registers.filter(|_| !may_differ_from_source).map(parameter).collect(),
            is_guess: may_differ_from_source,
            function,
        }
    }
}
