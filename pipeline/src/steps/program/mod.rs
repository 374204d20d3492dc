//! Finds a region's machine code in an executable or a library, whether the region is outlined there or not.

mod loops;

use anyhow::{Context, Result};
use cere_dumps_format::RegionId;
use cere_instructions::{Listed, list};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// An executable or a library.
pub struct Program {
    path: PathBuf,
    bytes: Vec<u8>,
    /// The functions, by their address.
    functions: BTreeMap<u64, Function>,
    /// The address of the file's first segment.
    first_address: u64,
}

struct Function {
    name: String,
    /// Where its code is in the file.
    file_range: Range<usize>,
}

/// Some or all of the instructions of one function.
pub struct Part {
    pub function: String,
    pub instructions: Vec<Listed>,
}

/// One copy of a region.
pub struct RegionCode {
    pub whole: Part,
    /// Its loops alone. There are none where the compiler has unrolled or replaced them.
    pub loops: Part,
}

impl RegionCode {
    pub fn has_loops(&self) -> bool {
        !self.loops.instructions.is_empty()
    }
}

/// The place in the source of a call that the compiler has inlined.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct InlinedCall {
    file: Option<String>,
    line: Option<u32>,
    column: Option<u32>,
}

/// The inlined calls that lead to one copy of a region, and so tell it from the other copies in its function.
type InliningPath = Vec<Option<InlinedCall>>;

impl Program {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let file = object::File::parse(&*bytes).ok().with_context(|| format!("{} is no ELF file", path.display()))?;
        let mut functions = BTreeMap::new();
        for symbol in file.symbols() {
            if let Some(function) = function_of_symbol(&file, &symbol)
                && function.file_range.end <= bytes.len()
            {
                functions.insert(symbol.address(), function);
            }
        }
        let first_address = file.segments().next().map_or(0, |segment| segment.address());
        Ok(Self { path: path.into(), bytes, functions, first_address })
    }

    /// Returns the name of the function that starts at `address`.
    pub fn name(&self, address: u64) -> Option<&str> {
        self.functions.get(&address).map(|function| function.name.as_str())
    }

    /// Returns the first address and the code of the last function that starts at or before `address`.
    pub fn code_around(&self, address: u64) -> Option<(u64, &[u8])> {
        let (&start, function) = self.functions.range(..=address).next_back()?;
        Some((start, &self.bytes[function.file_range.clone()]))
    }

    /// Decodes the function that starts at `address`.
    fn disassemble(&self, address: u64) -> Option<Part> {
        let function = self.functions.get(&address)?;
        let instructions = list(&self.bytes[function.file_range.clone()], address);
        Some(Part { function: function.name.clone(), instructions })
    }

    /// Returns an outlined region, given how far its thunk lies from the program's first byte. The region is the last
    /// function that the thunk calls.
    pub fn behind_thunk(&self, distance: u64) -> Option<RegionCode> {
        let thunk = self.disassemble(self.first_address + distance)?;
        let whole = thunk.instructions.iter().rev().find_map(|instruction| self.disassemble(instruction.target?))?;
        let instructions = loops::of_region(&whole.instructions, |_| true);
        let loops = Part { function: whole.function.clone(), instructions };
        Some(RegionCode { whole, loops })
    }

    /// Returns each copy that inlining has made of a region, going by its label in the debug information.
    pub fn copies_of(&self, region: RegionId) -> Result<Vec<RegionCode>> {
        let debug_info = addr2line::Loader::new(&self.path).ok().context("the plain build has no line tables")?;
        let mut copies = Vec::new();
        for &address in self.functions.keys() {
            let Some(Part { function, instructions }) = self.disassemble(address) else { continue };
            let paths: Vec<_> = instructions
                .iter()
                .map(|instruction| inlining_path(&debug_info, instruction.address, region))
                .collect();
            let distinct_paths: BTreeSet<_> = paths.iter().flatten().collect();
            for path in distinct_paths {
                let is_labelled = |position: usize| paths[position].as_ref() == Some(path);
                let labelled = (0..instructions.len()).filter(|&position| is_labelled(position));
                let whole = labelled.map(|position| instructions[position].clone()).collect();
                let loops = loops::of_region(&instructions, is_labelled);
                copies.push(RegionCode {
                    whole: Part { function: function.clone(), instructions: whole },
                    loops: Part { function: function.clone(), instructions: loops },
                });
            }
        }
        Ok(copies)
    }

    /// Returns the functions of this program that `part` calls directly, and that those call in turn. It does not look
    /// into the functions in `except`.
    pub fn callees(&self, part: &Part, except: &BTreeSet<String>) -> Vec<Part> {
        let mut callees = Vec::new();
        let mut seen = BTreeSet::new();
        let mut pending: Vec<_> = part.targets().collect();
        while let Some(address) = pending.pop() {
            if seen.insert(address)
                && let Some(callee) = self.disassemble(address)
                && !except.contains(&callee.function)
            {
                pending.extend(callee.targets());
                callees.push(callee);
            }
        }
        callees
    }
}

impl Part {
    /// Returns the addresses that its direct jumps and calls lead to.
    pub fn targets(&self) -> impl Iterator<Item = u64> {
        self.instructions.iter().filter_map(|instruction| instruction.target)
    }
}

fn function_of_symbol(file: &object::File, symbol: &object::Symbol) -> Option<Function> {
    if symbol.kind() != SymbolKind::Text || symbol.size() == 0 {
        return None;
    }
    let section = file.section_by_index(symbol.section_index()?).ok()?;
    let (section_start, _) = section.file_range()?;
    let start = (section_start + symbol.address().checked_sub(section.address())?) as usize;
    let end = start.checked_add(symbol.size() as usize)?;
    Some(Function { name: symbol.name().ok()?.to_owned(), file_range: start..end })
}

/// Returns how `region` came to lie at `address`, or `None` if the instruction there is not the region's.
fn inlining_path(debug_info: &addr2line::Loader, address: u64, region: RegionId) -> Option<InliningPath> {
    let mut frames = debug_info.find_frames(address).ok()?;
    let mut path: Option<InliningPath> = None;
    // The innermost frame comes first.
    while let Ok(Some(frame)) = frames.next() {
        let label = frame.function.and_then(|function| RegionId::from_label(&function.raw_name().ok()?));
        if label == Some(region) {
            // A recursion may be inlined into itself, so the path starts at the region's outermost label.
            path = Some(Vec::new());
        } else if let Some(path) = &mut path {
            path.push(frame.location.map(|location| InlinedCall {
                file: location.file.map(str::to_owned),
                line: location.line,
                column: location.column,
            }));
        }
    }
    path
}
