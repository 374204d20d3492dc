//! The relocator, which links one object file into the replayed process.
//!
//! # The problem
//!
//! A variant is a plain object file, and it must use the captured program's variables and functions where they are. A
//! real link would have to reproduce the whole program at its old addresses. A shared library would reach every
//! variable through a table, and so would not be the code that the user's own build gets. Code that is compiled for an
//! executable reaches its variables by 32-bit distances or addresses, so it must lie within 2 GiB of them.
//!
//! # The approach
//!
//! We do a static linker's work for one object, in memory. Everything goes into one mapping, at the nearest free
//! addresses to the application's own code:
//!
//! 1. The sections come first, starting with the code, at an offset that the caller chooses. So the same object can be
//!    timed at several alignments.
//! 2. Then each symbol has a *slot*, with its address and a jump to that address. The slots are both the GOT and the
//!    PLT, so a call can reach a library that lies far away.
//! 3. Next is the header by which the unwinder finds the object's `.eh_frame`, so that exceptions pass through it, and
//!    room for code that the caller adds.
//! 4. Then come the object's variables, if it has any. All that held state in the captured program is that one's, so
//!    these are new, only ever read, or only ever written. The rest of the mapping is made read-only.
//! 5. The last page has no access. It is the address of every name that the captured program lacks.

use super::unwinding;
use crate::arch::{self, DETOUR_BYTES, Fixup, SLOT_BYTES};
use crate::libraries::LoadedObject;
use anyhow::{Context, Result, anyhow, bail};
use cere_process::{Access, Addr, ForeignMemory, PAGE, Span};
use object::read::elf::{ElfFile64, ElfSection64, ElfSymbol64, SectionHeader};
use object::{
    LittleEndian, Object, ObjectSection, ObjectSymbol, Relocation, RelocationFlags, RelocationTarget, SectionKind,
    SymbolKind, elf,
};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

type File<'a> = ElfFile64<'a, LittleEndian>;
type Section<'a> = ElfSection64<'a, 'a, LittleEndian>;
type Symbol<'a> = ElfSymbol64<'a, 'a, LittleEndian>;

/// We look for free addresses in steps of this size, up to [`REACH`] away from the application's code.
const STEP: u64 = 1 << 18;
const REACH: u64 = 1 << 30;
const CACHE_LINE_BYTES: u64 = 64;
/// Each section is followed by this many zeros, because the unwinder's records must end in them.
const TERMINATOR_BYTES: u64 = 4;
/// The start of an `.eh_frame_hdr`. It has version 1, and gives the records' address in eight bytes. It has no count
/// and no table, so the unwinder searches the records in order.
const UNWIND_HEADER: [u8; 4] = [1, 0x04, 0xff, 0xff];

/// Where the captured program has what an object names.
pub trait Symbols {
    /// Finds a name that the object uses and does not define.
    fn find(&self, name: &str) -> Option<Addr>;

    /// Finds the application's own copy of what the object defines. Pointers must go on pointing to that.
    fn original(&self, name: &str) -> Option<Addr>;
}

/// An object that has its place in this process. Dropping it unmaps it.
pub struct Placed {
    /// The functions that it offers to other objects.
    pub functions: BTreeMap<String, Addr>,
    /// The variables and constants that it offers to them.
    pub data: BTreeMap<String, Addr>,
    /// The names that it uses and the captured program lacks. Code that never runs may use such names.
    pub missing: BTreeSet<String>,
    /// There is room here for one detour for each of its functions.
    pub detours: Span,
    /// The sections of constants in which no symbol names anything.
    pub nameless_constants: Vec<Span>,
    span: Span,
    layout: Layout,
    /// What its variables hold at first.
    first_values: Vec<u8>,
    memory: ForeignMemory,
}

fn parse(object: &[u8]) -> Result<File<'_>> {
    File::parse(object).map_err(|_| anyhow!("the compiler made no machine code: leave out flags such as -flto"))
}

impl Placed {
    /// Finds room for `object` near the address `near`. Its code starts `offset` bytes into a page, or as soon after that as its
    /// alignment allows. Objects that use each other all get their room before any is linked.
    ///
    /// A function that has a section of its own, and a `former_place`, starts `offset` bytes further into a cache line than that.
    pub fn reserve(
        object: &[u8],
        offset: u64,
        former_place: impl Fn(&str) -> Option<Addr>,
        memory: ForeignMemory,
        near: Addr,
    ) -> Result<Self> {
        let file = parse(object)?;
        let firsts = file.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.address() == 0);
        let former_places =
            firsts.filter_map(|symbol| Some((symbol.section_index()?.0, former_place(symbol.name().ok()?)?))).collect();
        let layout = Layout::new(&loaded_sections(&file), file.symbols().count(), offset, &former_places);
        let span = map_near(memory, near, layout.no_access + PAGE)?;
        let detours = Span::new(span.start + layout.detours, span.start + layout.variables);
        let [functions, data] = Default::default();
        // From here on, an error drops this and so unmaps the object.
        let mut placed = Self {
            functions,
            data,
            missing: BTreeSet::new(),
            detours,
            nameless_constants: Vec::new(),
            span,
            layout,
            first_values: Vec::new(),
            memory,
        };
        for symbol in file.symbols().filter(|symbol| symbol.is_global()) {
            if let Some(start) = symbol.section_index().and_then(|section| placed.section(section.0)) {
                let offered = if symbol.kind() == SymbolKind::Text { &mut placed.functions } else { &mut placed.data };
                offered.insert(symbol.name()?.into(), start + symbol.address());
            }
        }
        let named: BTreeSet<_> = file
            .symbols()
            .filter(|symbol| symbol.size() > 0)
            .filter_map(|symbol| Some(symbol.section_index()?.0))
            .collect();
        let is_constant =
            |section: &Section| matches!(section.kind(), SectionKind::ReadOnlyData | SectionKind::ReadOnlyString);
        let nameless = file.sections().filter(|section| is_constant(section) && !named.contains(&section.index().0));
        placed.nameless_constants =
            nameless.filter_map(|section| Some(Span::at(placed.section(section.index().0)?, section.size()))).collect();
        Ok(placed)
    }

    /// `object` must be the one that the room was found for.
    pub fn link(&mut self, object: &[u8], symbols: &dyn Symbols) -> Result<()> {
        let Self { span, memory, .. } = *self;
        let file = parse(object)?;
        let linker = Linker { file: &file, layout: &self.layout, span, symbols, memory, missing: RefCell::default() };
        for section in &loaded_sections(&file) {
            linker.load(section)?;
        }
        linker.register_for_unwinding();
        self.missing = linker.missing.take();
        self.first_values = memory.to_vec(Span::new(self.detours.end, span.start + self.layout.no_access));
        self.protect_code(Access::READ_EXECUTE)?;
        memory.protect(Span::at(span.start + self.layout.no_access, PAGE), Access::NONE).map_err(anyhow::Error::msg)
    }

    pub fn protect_code(&self, access: Access) -> Result<()> {
        self.memory.protect(Span::new(self.span.start, self.detours.end), access).map_err(anyhow::Error::msg)
    }

    /// Returns where the section with that index starts, if it is loaded.
    pub fn section(&self, index: usize) -> Option<Addr> {
        Some(self.span.start + *self.layout.sections.get(&index)?)
    }

    /// Lists the names and the starts of the loaded sections of `object`.
    pub fn sections(&self, object: &[u8]) -> Result<Vec<(String, Addr)>> {
        let file = parse(object)?;
        let start = |section: &Section| Some((section.name().ok()?.to_owned(), self.section(section.index().0)?));
        Ok(loaded_sections(&file).iter().filter_map(start).collect())
    }

    pub fn reset_variables(&self) {
        self.memory.write(self.detours.end, &self.first_values);
    }
}

impl Drop for Placed {
    fn drop(&mut self) {
        unwinding::remove_object(self.span);
        let _ = self.memory.unmap(self.span);
    }
}

/// Returns the sections that a running program needs, with the code first.
fn loaded_sections<'a>(file: &'a File<'a>) -> Vec<Section<'a>> {
    let mut sections: Vec<_> = file.sections().collect();
    sections.retain(|section| section.elf_section_header().sh_flags(LittleEndian).contains(elf::SHF_ALLOC));
    sections.sort_by_key(|section| section.kind() != SectionKind::Text);
    sections
}

/// Relocated constants are writable only for the dynamic linker's sake.
fn holds_variables(section: &Section) -> bool {
    let is_writable = section.elf_section_header().sh_flags(LittleEndian).contains(elf::SHF_WRITE);
    is_writable && !section.name().is_ok_and(|name| name.starts_with(".data.rel.ro"))
}

/// The offset of each part in the mapping.
struct Layout {
    /// The sections' offsets, by their index in the file.
    sections: BTreeMap<usize, u64>,
    slots: u64,
    unwind_header: u64,
    detours: u64,
    variables: u64,
    no_access: u64,
}

impl Layout {
    fn new(
        sections: &[Section],
        symbol_count: usize,
        first_offset: u64,
        former_places: &BTreeMap<usize, Addr>,
    ) -> Self {
        let mut offsets = BTreeMap::new();
        let mut lay_out = |mut end: u64, are_variables: bool| {
            for section in sections.iter().filter(|section| holds_variables(section) == are_variables) {
                if let Some(place) = former_places.get(&section.index().0) {
                    end += (place.0 + first_offset).wrapping_sub(end) % CACHE_LINE_BYTES;
                }
                let start = end.next_multiple_of(section.align().max(1));
                offsets.insert(section.index().0, start);
                end = start + section.size() + TERMINATOR_BYTES;
            }
            end
        };
        let slots = lay_out(first_offset, false).next_multiple_of(SLOT_BYTES);
        // A symbol's slot goes by its index, and the file's symbols are numbered from 1.
        let unwind_header = slots + SLOT_BYTES * (symbol_count as u64 + 1);
        let detours = (unwind_header + (UNWIND_HEADER.len() + size_of::<Addr>()) as u64).next_multiple_of(DETOUR_BYTES);
        let variables = (detours + DETOUR_BYTES * symbol_count as u64).next_multiple_of(PAGE);
        let no_access = lay_out(variables, true).next_multiple_of(PAGE);
        Self { sections: offsets, slots, unwind_header, detours, variables, no_access }
    }
}

/// Maps writable pages as near to `near` as possible. It tries below first, since the application's heap may grow
/// above.
fn map_near(memory: ForeignMemory, near: Addr, bytes: u64) -> Result<Span> {
    let origin = Addr(near.0 / STEP * STEP);
    let distances = (STEP..REACH).step_by(STEP as usize);
    let below = distances.clone().map(|distance| origin - distance).take_while(|&start| start != Addr(0));
    let above = distances.map(|distance| origin + distance);
    for start in below.chain(above) {
        let span = Span::at(start, bytes).whole_pages();
        if memory.occupy(span, Access::READ_WRITE).is_ok() {
            return Ok(span);
        }
    }
    bail!("no addresses are free near the program")
}

/// Fills an object's mapping.
struct Linker<'a> {
    file: &'a File<'a>,
    layout: &'a Layout,
    span: Span,
    symbols: &'a dyn Symbols,
    memory: ForeignMemory,
    missing: RefCell<BTreeSet<String>>,
}

impl Linker<'_> {
    /// Returns `None` for a section that is not loaded.
    fn start_of(&self, section: object::SectionIndex) -> Option<Addr> {
        Some(self.span.start + *self.layout.sections.get(&section.0)?)
    }

    fn first_slot(&self) -> Addr {
        self.span.start + self.layout.slots
    }

    /// Copies a section into place, and applies its relocations.
    fn load(&self, section: &Section) -> Result<()> {
        let start = self.start_of(section.index()).context("a section has no place")?;
        self.memory.write(start, section.data()?);
        for (offset, relocation) in section.relocations() {
            self.relocate(start + offset, &relocation)?;
        }
        Ok(())
    }

    fn relocate(&self, at: Addr, relocation: &Relocation) -> Result<()> {
        let (RelocationTarget::Symbol(index), RelocationFlags::Elf { r_type }) =
            (relocation.target(), relocation.flags())
        else {
            bail!("it has a relocation without a symbol");
        };
        let symbol = self.file.symbol_by_index(index)?;
        let is_plain_call = arch::is_call(r_type) && symbol.elf_symbol().st_type() != elf::STT_GNU_IFUNC;
        let own_function = self.own_address(&symbol).filter(|_| is_plain_call);
        let target = own_function.map_or_else(|| self.address_of(&symbol), Ok)?;
        let slot = self.first_slot() + SLOT_BYTES * index.0 as u64;
        self.memory.write(slot, &arch::slot(target));

        let fixup = Fixup { at, target, slot, table: self.first_slot(), addend: relocation.addend() };
        let Some((value, bytes)) = fixup.resolve(r_type) else {
            bail!("its use of `{}` cannot be linked here", symbol.name().unwrap_or_default());
        };
        self.memory.write(at, &value.to_le_bytes()[..bytes]);
        Ok(())
    }

    /// Returns where the object itself has the symbol, if it defines it.
    fn own_address(&self, symbol: &Symbol) -> Option<Addr> {
        Some(self.start_of(symbol.section_index()?)? + symbol.address())
    }

    /// Returns the address by which the program knows the symbol.
    fn address_of(&self, symbol: &Symbol) -> Result<Addr> {
        let name = symbol.name()?;
        if symbol.section_index().is_some() {
            let is_indirect = symbol.elf_symbol().st_type() == elf::STT_GNU_IFUNC;
            if symbol.kind() == SymbolKind::Tls || is_indirect {
                bail!("its use of `{name}` cannot be linked here");
            }
            let original = if symbol.is_global() { self.symbols.original(name) } else { None };
            return original.or_else(|| self.own_address(symbol)).context("a symbol is in no section");
        }
        match self.defined_by_linker(name).or_else(|| self.symbols.find(name)) {
            Some(address) => Ok(address),
            None if symbol.is_weak() => Ok(Addr(0)),
            None => {
                self.missing.borrow_mut().insert(name.into());
                Ok(self.span.start + self.layout.no_access)
            }
        }
    }

    /// A linker defines the start of the GOT, and the two ends of each section.
    fn defined_by_linker(&self, name: &str) -> Option<Addr> {
        if name == "_GLOBAL_OFFSET_TABLE_" {
            return Some(self.first_slot());
        }
        if let Some(section) = name.strip_prefix("__start_") {
            return self.start_of(self.file.section_by_name(section)?.index());
        }
        let section = self.file.section_by_name(name.strip_prefix("__stop_")?)?;
        Some(self.start_of(section.index())? + section.size())
    }

    fn register_for_unwinding(&self) {
        let section = self.file.section_by_name(".eh_frame");
        let Some(records) = section.and_then(|section| self.start_of(section.index())) else { return };
        let unwind_header = self.span.start + self.layout.unwind_header;
        self.memory.write(unwind_header, &UNWIND_HEADER);
        self.memory.write(unwind_header + UNWIND_HEADER.len() as u64, &records.0.to_le_bytes());
        unwinding::add_object(LoadedObject { span: self.span, unwind_header });
    }
}
