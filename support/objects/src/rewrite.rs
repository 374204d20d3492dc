//! Makes an object refer to its private parts by public names, so that a loader can bind those to an earlier version's.

use crate::file::{self, Content};
use crate::parts::{Kind, Object, Part, Reference};
use crate::x86_64;
use anyhow::{Context, Result};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, Object as _, ObjectSection, elf};
use std::collections::BTreeMap;
use std::mem::offset_of;

type Sym = elf::Sym64<LittleEndian>;
type Rela = elf::Rela64<LittleEndian>;
type Header = elf::SectionHeader64<LittleEndian>;

/// A copy of the object. Its symbols and their names grow, so those are put at its end when they are complete.
struct Editor {
    bytes: Vec<u8>,
    symbols: Vec<u8>,
    names: Vec<u8>,
    first_header: usize,
}

impl Editor {
    fn set_in_header(&mut self, section: usize, field: usize, value: u64) {
        let start = self.first_header + section * size_of::<Header>() + field;
        self.bytes[start..start + 8].copy_from_slice(&value.to_le_bytes());
    }

    /// Adds a public symbol, and returns its index.
    fn add_symbol(&mut self, name: &str, part: &Part) -> usize {
        const PUBLIC: u8 = 1 << 4;
        let kind = match part.kind {
            _ if part.is_thread_local => 6,
            Kind::Function => 2,
            Kind::Variable | Kind::Constant => 1,
        };
        self.symbols.extend((self.names.len() as u32).to_le_bytes());
        self.symbols.extend([PUBLIC | kind, 0]);
        self.symbols.extend((part.section.unwrap_or(0) as u16).to_le_bytes());
        self.symbols.extend([part.start, part.bytes].map(u64::to_le_bytes).as_flattened());
        self.names.extend(name.bytes().chain([0]));
        self.symbols.len() / size_of::<Sym>() - 1
    }

    fn undefine(&mut self, symbol: usize) {
        let start = symbol * size_of::<Sym>();
        self.symbols[start + offset_of!(Sym, st_shndx)..start + size_of::<Sym>()].fill(0);
    }

    fn retarget(&mut self, record: usize, symbol: usize, addend: i64) {
        // The upper half of this field is the symbol's index.
        let index = record + offset_of!(Rela, r_info) + 4;
        self.bytes[index..index + 4].copy_from_slice(&(symbol as u32).to_le_bytes());
        self.bytes[record + offset_of!(Rela, r_addend)..][..8].copy_from_slice(&addend.to_le_bytes());
    }

    fn append_section(&mut self, section: usize, content: &[u8]) {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self.set_in_header(section, offset_of!(Header, sh_offset), self.bytes.len() as u64);
        self.set_in_header(section, offset_of!(Header, sh_size), content.len() as u64);
        self.bytes.extend(content);
    }
}

impl Object<'_> {
    /// Lists the relocations by which the program sees the address of a part without naming it, each by its record.
    fn private_addresses(&self) -> impl Iterator<Item = (usize, Reference)> {
        let sources = self.sections.values().filter(|section| section.content != Content::UnwindingTables);
        let all = sources.flat_map(|section| section.relocations.iter().map(move |relocation| (section, relocation)));
        all.filter_map(|(section, relocation)| {
            let reference = self.reference(section, relocation)?;
            let is_start = reference.addend + x86_64::bias(section, relocation) == 0;
            let is_seen = self.parts[reference.part].kind != Kind::Function
                || (is_start && x86_64::takes_address(section, relocation));
            is_seen.then_some((relocation.record, reference))
        })
    }

    /// Lists the functions that other code can enter: the public ones, and those whose addresses are taken.
    pub fn entries(&self) -> Vec<&Part<'_>> {
        let mut is_entry: Vec<_> = self.parts.iter().map(|part| !part.is_private).collect();
        self.private_addresses().for_each(|(_, reference)| is_entry[reference.part] = true);
        self.parts
            .iter()
            .zip(is_entry)
            .filter(|(part, is_entry)| *is_entry && part.kind == Kind::Function)
            .map(|(part, _)| part)
            .collect()
    }

    /// Returns the object with a public symbol for each private part whose address is used or that `is_entered`. That symbol is
    /// the part's name and the `suffix`. A part that `is_taken_over` loses its definition.
    pub fn rewritten(
        &self,
        suffix: &str,
        is_entered: impl Fn(&Part) -> bool,
        is_taken_over: impl Fn(&Part) -> bool,
    ) -> Result<Vec<u8>> {
        let elf = file::parse(self.bytes)?;
        anyhow::ensure!(elf.elf_section_table().len() < 0xff00, "it has too many sections");
        let table = elf.section_by_name(".symtab").context("it has no symbols")?;
        let names = elf.section_by_index(table.elf_section_header().link(LittleEndian))?;
        let first_header = elf.elf_header().e_shoff(LittleEndian) as usize;
        let mut editor = Editor {
            bytes: self.bytes.into(),
            symbols: table.data()?.into(),
            names: names.data()?.into(),
            first_header,
        };

        let mut added = BTreeMap::new();
        let mut public_symbol = |editor: &mut Editor, position: usize| {
            let part = &self.parts[position];
            let own = part.symbol_index.filter(|_| !part.is_private);
            own.unwrap_or_else(|| {
                *added.entry(position).or_insert_with(|| editor.add_symbol(&format!("{}{suffix}", part.name), part))
            })
        };
        for (record, Reference { part, addend }) in self.private_addresses() {
            let symbol = public_symbol(&mut editor, part);
            editor.retarget(record, symbol, addend);
        }
        let mut is_needed = BTreeMap::new();
        for (position, part) in self.parts.iter().enumerate() {
            if is_taken_over(part) {
                let symbol = public_symbol(&mut editor, position);
                editor.undefine(symbol);
            } else if is_entered(part) {
                public_symbol(&mut editor, position);
            }
            if let Some(section) = part.section.filter(|_| part.kind == Kind::Variable) {
                *is_needed.entry(section).or_insert(false) |= !is_taken_over(part);
            }
        }
        // A section without flags is not loaded. It may have been gigabytes of zeros.
        for (section, _) in is_needed.into_iter().filter(|(_, is_needed)| !is_needed) {
            editor.set_in_header(section, offset_of!(Header, sh_flags), 0);
        }
        let symbols = std::mem::take(&mut editor.symbols);
        editor.append_section(table.index().0, &symbols);
        let all_names = std::mem::take(&mut editor.names);
        editor.append_section(names.index().0, &all_names);
        Ok(editor.bytes)
    }
}
