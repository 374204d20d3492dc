//! The sections, symbols and relocations of an object, as plain data.

use anyhow::{Result, anyhow};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SymbolKind, elf};
use std::collections::BTreeMap;

pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    Code,
    Variables,
    Constants,
    /// The linker keeps one copy of each of these strings.
    Strings,
    /// The linker does the same with these constants, which all have this many bytes.
    Numbers(u64),
    /// These tell the unwinder of the object's own code.
    UnwindingTables,
}

pub struct Section<'a> {
    pub name: &'a str,
    pub content: Content,
    /// This is empty if the section holds only zeros.
    pub data: &'a [u8],
    pub bytes: u64,
    pub alignment: u64,
    /// The linker keeps one of the equal copies that several objects have of such a section.
    pub is_in_group: bool,
    pub relocations: Vec<Relocation>,
}

pub struct Relocation {
    pub offset: u64,
    pub kind: elf::RelocationType,
    pub symbol: usize,
    pub addend: i64,
    /// Where its own record is in the file.
    pub record: usize,
}

pub struct Symbol<'a> {
    pub name: &'a str,
    pub kind: SymbolKind,
    pub section: Option<usize>,
    /// A common block has its alignment here.
    pub value: u64,
    pub bytes: u64,
    pub is_local: bool,
    pub is_weak: bool,
    pub is_common: bool,
}

pub fn parse(bytes: &[u8]) -> Result<Elf<'_>> {
    Elf::parse(bytes).map_err(|_| anyhow!("it is no machine code"))
}

/// Returns the sections that a running program has, by their indices.
pub fn sections<'a>(elf: &Elf<'a>) -> Result<BTreeMap<usize, Section<'a>>> {
    let mut first_records = BTreeMap::new();
    for header in elf.elf_section_table().iter().filter(|header| header.sh_type(LittleEndian) == elf::SHT_RELA) {
        first_records.insert(header.sh_info(LittleEndian) as usize, header.sh_offset(LittleEndian) as usize);
    }
    let mut all = BTreeMap::new();
    for section in elf.sections() {
        let header = section.elf_section_header();
        let has = |flag| header.sh_flags(LittleEndian).contains(flag);
        if !has(elf::SHF_ALLOC) {
            continue;
        }
        let name = section.name()?;
        let content = match header.sh_entsize(LittleEndian) {
            _ if has(elf::SHF_EXECINSTR) => Content::Code,
            _ if name == ".eh_frame" || name.starts_with(".gcc_except_table") => Content::UnwindingTables,
            // Relocated constants are writable only for the dynamic linker's sake.
            _ if has(elf::SHF_WRITE) && !name.starts_with(".data.rel.ro") => Content::Variables,
            1 if has(elf::SHF_STRINGS) => Content::Strings,
            bytes if has(elf::SHF_MERGE) && !has(elf::SHF_STRINGS) => Content::Numbers(bytes),
            _ => Content::Constants,
        };
        let index = section.index().0;
        let mut relocations = Vec::new();
        for (position, (offset, relocation)) in section.relocations().enumerate() {
            if let (RelocationTarget::Symbol(symbol), RelocationFlags::Elf { r_type: kind }) =
                (relocation.target(), relocation.flags())
            {
                let record = first_records[&index] + position * size_of::<elf::Rela64<LittleEndian>>();
                relocations.push(Relocation { offset, kind, symbol: symbol.0, addend: relocation.addend(), record });
            }
        }
        relocations.sort_by_key(|relocation| relocation.offset);
        let is_in_group = has(elf::SHF_GROUP);
        all.insert(
            index,
            Section {
                name,
                content,
                data: section.data()?,
                bytes: section.size(),
                alignment: section.align(),
                is_in_group,
                relocations,
            },
        );
    }
    Ok(all)
}

/// Returns the symbols by their indices.
pub fn symbols<'a>(elf: &Elf<'a>) -> Result<BTreeMap<usize, Symbol<'a>>> {
    let mut all = BTreeMap::new();
    for symbol in elf.symbols() {
        let plain = Symbol {
            name: symbol.name()?,
            kind: symbol.kind(),
            section: symbol.section_index().map(|index| index.0),
            value: symbol.elf_symbol().st_value.get(LittleEndian),
            bytes: symbol.size(),
            is_local: symbol.is_local(),
            is_weak: symbol.is_weak(),
            is_common: symbol.is_common(),
        };
        all.insert(symbol.index().0, plain);
    }
    Ok(all)
}

impl Section<'_> {
    /// Returns the relocations in `bytes` from `start` on.
    pub fn relocations_in(&self, start: u64, bytes: u64) -> &[Relocation] {
        let position = |offset| self.relocations.partition_point(|relocation| relocation.offset < offset);
        &self.relocations[position(start)..position(start + bytes)]
    }

    pub fn data_in(&self, start: u64, bytes: u64) -> &[u8] {
        self.data.get(start as usize..(start + bytes) as usize).unwrap_or_default()
    }
}
