//! The functions of one file, from its symbols and its unwinding table.

use crate::{Elf, debug_file};
use gimli::UnwindSection;
use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

/// Addresses are those that the file gives its code.
#[derive(Default)]
pub struct Function {
    pub start: u64,
    /// This is zero while the end is unknown.
    pub end: u64,
    pub name: Option<String>,
    /// Other files can call it by name.
    pub(crate) is_exported: bool,
    /// Where its entry is in `.eh_frame`.
    pub(crate) unwinding_entry: Option<usize>,
}

impl Function {
    /// Without an entry in the unwinding table, a sampled stack ends at this function.
    pub fn shows_its_callers(&self) -> bool {
        self.unwinding_entry.is_some()
    }
}

struct Segment {
    file_offset: u64,
    length: u64,
    address: u64,
}

pub struct FunctionTable {
    pub(crate) file: ReadCache<File>,
    /// The file that has the line tables, if there are any. It may be this one itself.
    pub debug_file: PathBuf,
    segments: Vec<Segment>,
    pub(crate) by_start: BTreeMap<u64, Function>,
}

pub(crate) type UnwindingTable<'a> = gimli::EhFrame<gimli::EndianSlice<'a, gimli::LittleEndian>>;

pub(crate) fn unwinding_table<'a>(elf: &Elf<'a>) -> Option<(UnwindingTable<'a>, gimli::BaseAddresses)> {
    let section = elf.section_by_name(".eh_frame")?;
    let bases = gimli::BaseAddresses::default().set_eh_frame(section.address());
    Some((gimli::EhFrame::new(section.data().ok()?, gimli::LittleEndian), bases))
}

impl FunctionTable {
    /// Returns `None` if there is no ELF file at `path`.
    pub fn read(path: &Path) -> Option<Self> {
        let file = ReadCache::new(File::open(path).ok()?);
        let elf = Elf::parse(&file).ok()?;
        let mut segments = Vec::new();
        for segment in elf.segments() {
            let (file_offset, length) = segment.file_range();
            segments.push(Segment { file_offset, length, address: segment.address() });
        }
        let mut by_start = BTreeMap::new();
        add_unwinding_entries(&elf, &mut by_start);
        add_symbols(&elf, &mut by_start);
        let separate = debug_file::find(path, &elf);
        if let Some(Ok(debug)) = separate.as_ref().map(|path| File::open(path).map(ReadCache::new))
            && let Ok(debug) = Elf::parse(&debug)
        {
            add_symbols(&debug, &mut by_start);
        }
        Some(Self { file, debug_file: separate.unwrap_or(path.into()), segments, by_start })
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let holds = |segment: &&Segment| offset >= segment.file_offset && offset - segment.file_offset < segment.length;
        let segment = self.segments.iter().find(holds)?;
        Some(segment.address.wrapping_add(offset - segment.file_offset))
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        let holds = |segment: &&Segment| address >= segment.address && address - segment.address < segment.length;
        let segment = self.segments.iter().find(holds)?;
        Some(segment.file_offset + (address - segment.address))
    }

    pub fn function_at(&self, address: u64) -> Option<&Function> {
        let (_, function) = self.by_start.range(..=address).next_back()?;
        (address < function.end).then_some(function)
    }

    /// Whether the file offers a symbol of one of these names to other files.
    pub fn exports_any(&self, names: &[&str]) -> bool {
        let Ok(elf) = Elf::parse(&self.file) else { return false };
        elf.dynamic_symbols()
            .any(|symbol| symbol.is_definition() && symbol.name().is_ok_and(|name| names.contains(&name)))
    }

    /// The linker gives all of its stubs for the calls to other files one unwinding entry, as if they were a function.
    pub fn is_table_of_stubs(&self, function: &Function) -> bool {
        let Ok(elf) = Elf::parse(&self.file) else { return false };
        let mut at_start = elf.sections().filter(|section| section.address() == function.start);
        at_start.any(|section| section.name().is_ok_and(|name| name.starts_with(".plt")))
    }
}

fn add_unwinding_entries(elf: &Elf, by_start: &mut BTreeMap<u64, Function>) {
    let Some((frames, bases)) = unwinding_table(elf) else { return };
    let mut entries = frames.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        if let gimli::CieOrFde::Fde(entry) = entry
            && let Ok(entry) = entry.parse(gimli::EhFrame::cie_from_offset)
        {
            let start = entry.initial_address();
            let unwinding_entry = Some(entry.offset());
            by_start
                .insert(start, Function { start, end: entry.end_address(), unwinding_entry, ..Function::default() });
        }
    }
}

fn add_symbols(elf: &Elf, by_start: &mut BTreeMap<u64, Function>) {
    let private = elf.symbols().map(|symbol| (symbol, false));
    for (symbol, is_exported) in private.chain(elf.dynamic_symbols().map(|symbol| (symbol, true))) {
        if symbol.kind() != SymbolKind::Text || !symbol.is_definition() {
            continue;
        }
        let start = symbol.address();
        let function = by_start.entry(start).or_insert(Function { start, ..Function::default() });
        let section = symbol.section_index().and_then(|index| elf.section_by_index(index).ok());
        let end = match section {
            // A function without a size reaches to the next one, within its section.
            Some(section) if symbol.size() == 0 && function.end == 0 => {
                section.address().saturating_add(section.size())
            }
            _ => start.saturating_add(symbol.size()),
        };
        function.end = function.end.max(end);
        function.is_exported |= is_exported;
        // Of `__libc_malloc` and `malloc`, the shorter is the one that people know.
        if let Ok(name) = symbol.name()
            && function.name.as_ref().is_none_or(|known| name.len() < known.len())
        {
            function.name = Some(name.to_owned());
        }
    }
}
