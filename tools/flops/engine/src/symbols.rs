//! Finds the function around a place in a file: by its symbols, or where it is stripped by its unwinding table.

use crate::report::Function;
use crate::tally::Tally;
use gimli::UnwindSection;
use object::{Object as _, ObjectSection, ObjectSegment, ObjectSymbol};
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

/// What a mapping shows.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Object {
    /// A path, a label such as `[vdso]`, or nothing.
    pub name: Vec<u8>,
    pub inode: u64,
}

impl Object {
    fn label(&self) -> String {
        if self.name.is_empty() { "[anonymous]".into() } else { String::from_utf8_lossy(&self.name).into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub object: Rc<Object>,
    /// In the file.
    pub offset: u64,
}

impl Place {
    pub fn plus(&self, bytes: u64) -> Self {
        Self { object: self.object.clone(), offset: self.offset + bytes }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "offset {:#x} of {}", self.offset, self.object.label())
    }
}

#[derive(Default)]
struct Table {
    /// Offset, length and address.
    segments: Vec<(u64, u64, u64)>,
    /// By start: the end, and the name.
    functions: BTreeMap<u64, (u64, Option<String>)>,
}

impl Table {
    /// There is none for what is no ELF file, or has been removed or replaced.
    fn read(object: &Object) -> Option<Self> {
        let file = std::fs::File::open(OsStr::from_bytes(&object.name)).ok()?;
        file.metadata().ok().filter(|metadata| metadata.ino() == object.inode)?;
        let cache = object::ReadCache::new(file);
        let elf = object::read::elf::ElfFile64::<object::Endianness, _>::parse(&cache).ok()?;
        let segments =
            elf.segments().map(|segment| (segment.file_range().0, segment.file_range().1, segment.address()));
        let mut table = Self { segments: segments.collect(), functions: BTreeMap::new() };

        if let Some(section) = elf.section_by_name(".eh_frame") {
            let frames = gimli::EhFrame::new(section.data().unwrap_or_default(), gimli::LittleEndian);
            let bases = gimli::BaseAddresses::default().set_eh_frame(section.address());
            let mut entries = frames.entries(&bases);
            while let Ok(Some(entry)) = entries.next() {
                if let gimli::CieOrFde::Fde(entry) = entry
                    && let Ok(entry) = entry.parse(gimli::EhFrame::cie_from_offset)
                {
                    table.functions.insert(entry.initial_address(), (entry.end_address(), None));
                }
            }
        }
        let symbols = elf.symbols().chain(elf.dynamic_symbols());
        for symbol in symbols.filter(|symbol| symbol.kind() == object::SymbolKind::Text && symbol.is_definition()) {
            let (end, name) = table.functions.entry(symbol.address()).or_default();
            // One without a size reaches to the next, within its section.
            let section = symbol.section_index().and_then(|index| elf.section_by_index(index).ok());
            let (start, size) = match section.filter(|_| symbol.size() == 0 && *end == 0) {
                Some(section) => (section.address(), section.size()),
                None => (symbol.address(), symbol.size()),
            };
            *end = start.saturating_add(size).max(*end);
            // Of `__libc_malloc` and `malloc`, the shorter is the one that people know.
            let new = symbol.name().ok().map(str::to_owned);
            *name = name.take().into_iter().chain(new).min_by_key(String::len);
        }
        Some(table)
    }

    fn function(&self, offset: u64) -> Option<(u64, &Option<String>)> {
        let &(start, _, base) =
            self.segments.iter().find(|&&(start, length, _)| offset >= start && offset - start < length)?;
        let address = base.wrapping_add(offset - start);
        let (&start, (end, name)) = self.functions.range(..=address).next_back()?;
        (address < *end).then_some((start, name))
    }
}

/// Adds the blocks' counts up by function.
pub fn functions(places: HashMap<Place, Tally>) -> Vec<Function> {
    let (mut tables, mut found) = (HashMap::new(), BTreeMap::new());
    for (Place { object, offset }, tally) in places {
        let table = tables.entry(object.clone()).or_insert_with(|| Table::read(&object).unwrap_or_default());
        let (address, name) = table.function(offset).unzip();
        let new =
            || Function { name: name.cloned().flatten(), object: object.label(), address, tally: Tally::default() };
        found.entry((object.clone(), address)).or_insert_with(new).tally += tally;
    }
    let mut functions: Vec<_> = found.into_values().collect();
    functions.sort_by_key(|function| std::cmp::Reverse((function.tally.flops(), function.tally.instructions)));
    functions
}
