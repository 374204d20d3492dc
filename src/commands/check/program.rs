//! A region's machine code, in the plain build and in the captured one.

use super::loops;
use anyhow::{Context, Result};
use cere_dumps_format::RegionId;
use cere_flops::{Listed, list};
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, SymbolKind};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};

/// An executable or a library.
pub struct Program {
    path: PathBuf,
    bytes: Vec<u8>,
    /// By address: the name, and where in the file the code is.
    functions: BTreeMap<u64, (String, Range<usize>)>,
    first_address: u64,
}

/// Instructions of one function.
pub struct Part {
    pub function: String,
    pub instructions: Vec<Listed>,
}

/// One copy of a region.
pub struct Code {
    pub whole: Part,
    /// Empty where the compiler has unrolled or replaced them.
    pub loops: Part,
}

impl Program {
    pub fn open(path: &Path) -> Result<Self> {
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let file = object::File::parse(&*bytes).ok().with_context(|| format!("{} is no ELF file", path.display()))?;
        let function = |symbol: object::Symbol| {
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            let start = (section.file_range()?.0 + symbol.address().checked_sub(section.address())?) as usize;
            let code = start..start.checked_add(symbol.size() as usize).filter(|&end| end <= bytes.len())?;
            Some((symbol.address(), (symbol.name().ok()?.to_owned(), code)))
        };
        let functions =
            file.symbols().filter(|one| one.kind() == SymbolKind::Text && one.size() > 0).filter_map(function);
        let (functions, first_address) = (functions.collect(), file.segments().next().map_or(0, |one| one.address()));
        Ok(Self { path: path.into(), bytes, functions, first_address })
    }

    fn function(&self, address: u64) -> Option<Part> {
        let (name, code) = self.functions.get(&address)?;
        Some(Part { function: name.clone(), instructions: list(&self.bytes[code.clone()], address) })
    }

    pub fn name(&self, address: u64) -> Option<&str> {
        self.functions.get(&address).map(|(name, _)| name.as_str())
    }

    /// The function that a thunk calls, which lies this far from the program's first byte.
    pub fn behind_thunk(&self, distance: u64) -> Option<Code> {
        let thunk = self.function(self.first_address + distance)?;
        let whole = thunk.instructions.iter().rev().find_map(|one| self.function(one.target?))?;
        let loops =
            Part { function: whole.function.clone(), instructions: loops::of_region(&whole.instructions, |_| true) };
        Some(Code { whole, loops })
    }

    /// Each copy that inlining has made of the region, by the labels in the debug information.
    pub fn copies_of(&self, region: RegionId) -> Result<Vec<Code>> {
        let lines = addr2line::Loader::new(&self.path).ok().context("the plain build has no line tables")?;
        // The calls through which the region came to lie at that address.
        let calls_around = |address: u64| {
            let (mut frames, mut calls) = (lines.find_frames(address).ok()?, None::<Vec<_>>);
            while let Ok(Some(frame)) = frames.next() {
                let label = frame.function.and_then(|function| RegionId::from_label(&function.raw_name().ok()?));
                match &mut calls {
                    // A recursion may be inlined into itself.
                    _ if label == Some(region) => calls = Some(Vec::new()),
                    Some(calls) => {
                        calls.push(frame.location.map(|at| (at.file.map(str::to_owned), at.line, at.column)))
                    }
                    None => {}
                }
            }
            calls
        };
        let mut copies = Vec::new();
        for Part { function, instructions } in self.functions.keys().filter_map(|&address| self.function(address)) {
            let calls: Vec<_> = instructions.iter().map(|one| calls_around(one.address)).collect();
            for copy in BTreeSet::from_iter(calls.iter().flatten()) {
                let is_labelled = |at: usize| calls[at].as_ref() == Some(copy);
                let labelled = (0..calls.len()).filter(|&at| is_labelled(at)).map(|at| instructions[at].clone());
                let part = |instructions| Part { function: function.clone(), instructions };
                copies.push(Code {
                    whole: part(labelled.collect()),
                    loops: part(loops::of_region(&instructions, is_labelled)),
                });
            }
        }
        Ok(copies)
    }

    /// The functions of this program that `part` calls directly, and that those call in turn.
    pub fn callees(&self, part: &Part, except: &BTreeSet<String>) -> Vec<Part> {
        let targets = |part: &Part| part.instructions.iter().filter_map(|one| one.target).collect::<Vec<_>>();
        let (mut pending, mut seen, mut callees) = (targets(part), BTreeSet::new(), Vec::new());
        while let Some(address) = pending.pop() {
            if let Some(callee) = seen.insert(address).then(|| self.function(address)).flatten()
                && !except.contains(&callee.function)
            {
                pending.extend(targets(&callee));
                callees.push(callee);
            }
        }
        callees
    }
}
