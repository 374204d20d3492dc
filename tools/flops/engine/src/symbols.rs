//! Finds the function around a place in a file: by the file's symbols, or, if it is stripped, by its unwinding table.

use crate::report::Function;
use cere_instructions::Tally;
use gimli::UnwindSection;
use object::read::elf::ElfFile64;
use object::{Object as _, ObjectSection, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

/// What an executable mapping shows, which is usually an executable or a library.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Object {
    /// This is a path, a label such as `[vdso]`, or nothing.
    pub name: Vec<u8>,
    pub inode: u64,
}

impl Object {
    fn label(&self) -> String {
        if self.name.is_empty() { "[anonymous]".into() } else { String::from_utf8_lossy(&self.name).into() }
    }
}

/// An offset in an object's file. Unlike an address, it means the same in every process.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub object: Rc<Object>,
    pub offset: u64,
}

impl Place {
    pub fn plus(&self, bytes: u64) -> Self {
        Self { object: self.object.clone(), offset: self.offset + bytes }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "offset {:#x} of {}", self.offset, self.object.label())
    }
}

/// Adds the blocks' counts up by function, and sorts the functions as the report has them.
pub fn sum_by_function(blocks: HashMap<Place, Tally>) -> Vec<Function> {
    let mut tables = HashMap::new();
    let mut by_start = BTreeMap::new();
    for (Place { object, offset }, tally) in blocks {
        let table = tables.entry(object.clone()).or_insert_with(|| FunctionTable::read(&object).unwrap_or_default());
        let (address, extent) = table.function_at(offset).unzip();
        let function = by_start.entry((object.clone(), address)).or_insert_with(|| Function {
            name: extent.and_then(|extent| extent.name.clone()),
            object: object.label(),
            address,
            tally: Tally::default(),
        });
        function.tally += tally;
    }
    let mut functions: Vec<_> = by_start.into_values().collect();
    functions.sort_by_key(|function| Reverse((function.tally.flops(), function.tally.instructions)));
    functions
}

type Elf<'a> = ElfFile64<'a, object::Endianness, &'a ReadCache<File>>;

struct Segment {
    file_offset: u64,
    length: u64,
    address: u64,
}

#[derive(Default)]
struct Extent {
    /// This is zero while the end is unknown.
    end: u64,
    name: Option<String>,
}

#[derive(Default)]
struct FunctionTable {
    segments: Vec<Segment>,
    by_start: BTreeMap<u64, Extent>,
}

impl FunctionTable {
    /// Returns `None` if the object is no ELF file, or has been removed or replaced since it was mapped.
    fn read(object: &Object) -> Option<Self> {
        let file = File::open(OsStr::from_bytes(&object.name)).ok()?;
        if file.metadata().ok()?.ino() != object.inode {
            return None;
        }
        let cache = ReadCache::new(file);
        let elf = Elf::parse(&cache).ok()?;
        let mut table = Self::default();
        for segment in elf.segments() {
            let (file_offset, length) = segment.file_range();
            table.segments.push(Segment { file_offset, length, address: segment.address() });
        }
        table.add_unwinding_entries(&elf);
        table.add_symbols(&elf);
        Some(table)
    }

    fn add_unwinding_entries(&mut self, elf: &Elf) {
        let Some(section) = elf.section_by_name(".eh_frame") else { return };
        let frames = gimli::EhFrame::new(section.data().unwrap_or_default(), gimli::LittleEndian);
        let bases = gimli::BaseAddresses::default().set_eh_frame(section.address());
        let mut entries = frames.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            if let gimli::CieOrFde::Fde(entry) = entry
                && let Ok(entry) = entry.parse(gimli::EhFrame::cie_from_offset)
            {
                self.by_start.insert(entry.initial_address(), Extent { end: entry.end_address(), name: None });
            }
        }
    }

    fn add_symbols(&mut self, elf: &Elf) {
        for symbol in elf.symbols().chain(elf.dynamic_symbols()) {
            if symbol.kind() != SymbolKind::Text || !symbol.is_definition() {
                continue;
            }
            let extent = self.by_start.entry(symbol.address()).or_default();
            let section = symbol.section_index().and_then(|index| elf.section_by_index(index).ok());
            let end = match section {
                // A function without a size reaches to the next one, within its section.
                Some(section) if symbol.size() == 0 && extent.end == 0 => {
                    section.address().saturating_add(section.size())
                }
                _ => symbol.address().saturating_add(symbol.size()),
            };
            extent.end = extent.end.max(end);
            // Of `__libc_malloc` and `malloc`, the shorter is the one that people know.
            if let Ok(name) = symbol.name()
                && extent.name.as_ref().is_none_or(|known| name.len() < known.len())
            {
                extent.name = Some(name.to_owned());
            }
        }
    }

    /// Returns the start and the extent of the function around an offset in the file.
    fn function_at(&self, offset: u64) -> Option<(u64, &Extent)> {
        let holds_offset =
            |segment: &&Segment| offset >= segment.file_offset && offset - segment.file_offset < segment.length;
        let segment = self.segments.iter().find(holds_offset)?;
        let address = segment.address.wrapping_add(offset - segment.file_offset);
        let (&start, extent) = self.by_start.range(..=address).next_back()?;
        (address < extent.end).then_some((start, extent))
    }
}
