//! Takes an object apart into its functions, variables and constants, and names them.

use crate::file::{self, Content, Relocation, Section, Symbol};
use crate::x86_64;
use anyhow::Result;
use cere_dwarf::DebugFile;
use object::SymbolKind;
use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Function,
    Variable,
    Constant,
}

#[derive(Debug)]
pub struct Part<'a> {
    /// Another version of the unit has the same name for it.
    pub name: String,
    /// This is empty for a string.
    pub symbol: &'a str,
    pub kind: Kind,
    pub is_private: bool,
    /// Whether the linker may have taken another unit's different definition in its place.
    pub is_overridable: bool,
    pub is_thread_local: bool,
    /// A common block of Fortran has none.
    pub section: Option<usize>,
    pub start: u64,
    pub bytes: u64,
    pub alignment: u64,
    /// A hash of its content, with the names of what it refers to.
    pub hash: u64,
    pub(crate) symbol_index: Option<usize>,
    pub(crate) is_weak: bool,
}

pub struct Object<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) sections: BTreeMap<usize, Section<'a>>,
    pub(crate) symbols: BTreeMap<usize, Symbol<'a>>,
    pub parts: Vec<Part<'a>>,
    /// The position of the part that starts at each section and offset. Of several names for one thing, a public one counts.
    by_place: BTreeMap<(usize, u64), usize>,
    /// The section that tells what each function catches, by the function's symbol.
    exception_tables: BTreeMap<&'a str, usize>,
}

/// A relocation leads this far from the start of the part at this position.
pub(crate) struct Reference {
    pub part: usize,
    pub addend: i64,
}

pub fn hash_of(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*blake3::hash(bytes).as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

/// A compiler numbers the static variables of functions, and a new one changes the numbers of the others.
fn without_number(symbol: &str) -> &str {
    symbol.rsplit_once('.').filter(|(_, ending)| ending.parse::<u32>().is_ok()).map_or(symbol, |(start, _)| start)
}

impl<'a> Object<'a> {
    /// In the object's strings, the first of the two `spellings` counts as the second. They are two paths of its source.
    pub fn parse(bytes: &'a [u8], spellings: Option<[&str; 2]>) -> Result<Self> {
        let elf = file::parse(bytes)?;
        let sections = file::sections(&elf)?;
        let table =
            |(&index, section): (&usize, &Section<'a>)| Some((section.name.strip_prefix(".gcc_except_table.")?, index));
        let exception_tables = sections.iter().filter_map(table).collect();
        let symbols = file::symbols(&elf)?;
        let mut object =
            Self { bytes, sections, symbols, parts: Vec::new(), by_place: BTreeMap::new(), exception_tables };
        object.add_named_parts();
        object.add_strings();
        object.name_private_variables()?;
        let mut hashes = HashMap::new();
        for position in 0..object.parts.len() {
            object.hash_part(position, spellings, &mut hashes);
        }
        for (position, part) in object.parts.iter_mut().enumerate() {
            part.hash = hashes[&position];
            if part.is_private && part.kind == Kind::Constant {
                part.name = format!("{}.constant.{:016x}", without_number(part.symbol), part.hash);
            }
        }
        Ok(object)
    }

    fn add(&mut self, part: Part<'a>) {
        // The private symbols come first.
        self.by_place.extend(part.section.map(|section| ((section, part.start), self.parts.len())));
        self.parts.push(part);
    }

    fn add_named_parts(&mut self) {
        let mut parts = Vec::new();
        for (&index, symbol) in &self.symbols {
            let section = symbol.section.and_then(|section| self.sections.get(&section));
            let kind = match section.map(|section| section.content) {
                _ if !matches!(symbol.kind, SymbolKind::Text | SymbolKind::Data | SymbolKind::Tls) => continue,
                Some(Content::Code) => Kind::Function,
                Some(Content::Variables) => Kind::Variable,
                Some(Content::Constants | Content::Numbers(_)) => Kind::Constant,
                None if symbol.is_common => Kind::Variable,
                _ => continue,
            };
            parts.push(Part {
                name: symbol.name.into(),
                symbol: symbol.name,
                kind,
                is_private: symbol.is_local,
                is_overridable: symbol.is_weak && section.is_some_and(|section| !section.is_in_group),
                is_thread_local: symbol.kind == SymbolKind::Tls,
                section: symbol.section,
                start: if symbol.is_common { 0 } else { symbol.value },
                bytes: symbol.bytes,
                alignment: match section {
                    None => symbol.value,
                    Some(section) if symbol.value == 0 => section.alignment,
                    Some(_) => 1,
                },
                hash: 0,
                symbol_index: Some(index),
                is_weak: symbol.is_weak,
            });
        }
        parts.into_iter().for_each(|part| self.add(part));
    }

    /// Returns the section and the offset of the string or the number that a relocation leads into, if it does.
    fn merged_place(&self, relocation: &Relocation) -> Option<(usize, u64)> {
        let symbol = &self.symbols[&relocation.symbol];
        let section = symbol.section?;
        let is_merged = matches!(self.sections.get(&section)?.content, Content::Strings | Content::Numbers(_));
        // An assembler uses such a section's own symbol only for the very start of an entry.
        is_merged.then(|| {
            (section, if symbol.kind == SymbolKind::Section { relocation.addend as u64 } else { symbol.value })
        })
    }

    fn add_strings(&mut self) {
        let relocations = self.sections.values().flat_map(|section| &section.relocations);
        let places: Vec<_> = relocations.filter_map(|relocation| self.merged_place(relocation)).collect();
        for (index, start) in places {
            let section = &self.sections[&index];
            if section.content == Content::Strings && !self.by_place.contains_key(&(index, start)) {
                let letters = section.data.iter().skip(start as usize).take_while(|&&byte| byte != 0).count();
                self.add(Part {
                    name: String::new(),
                    symbol: "",
                    kind: Kind::Constant,
                    is_private: true,
                    is_overridable: false,
                    is_thread_local: false,
                    section: Some(index),
                    start,
                    bytes: letters as u64 + 1,
                    alignment: 1,
                    hash: 0,
                    symbol_index: None,
                    is_weak: false,
                });
            }
        }
    }

    /// gcc's numbers also change with the flags, so a function's variable is named after that function, as clang does. The namesakes
    /// that remain are told apart by their order. Their names also hold their count, so none is taken for another when that changes.
    fn name_private_variables(&mut self) -> Result<()> {
        let is_private_variable = |part: &Part| part.is_private && part.kind == Kind::Variable;
        let is_numbered = |part: &Part| is_private_variable(part) && without_number(part.symbol) != part.symbol;
        let has_numbers = self.parts.iter().any(is_numbered);
        let owners = if has_numbers { DebugFile::parse(self.bytes)?.owners_of_variables()? } else { BTreeMap::new() };
        let mut namesakes = BTreeMap::<String, Vec<&mut Part>>::new();
        for part in self.parts.iter_mut().filter(|part| is_private_variable(part)) {
            let name = without_number(part.symbol);
            let owner =
                part.section.and_then(|section| owners.get(&(section, part.start))).filter(|_| is_numbered(part));
            namesakes.entry(owner.map_or(name.into(), |owner| format!("{owner}.{name}"))).or_default().push(part);
        }
        for (name, mut parts) in namesakes {
            let count = parts.len();
            parts.sort_by_key(|part| (part.symbol.len(), part.symbol));
            for (rank, part) in parts.into_iter().enumerate() {
                part.name = if count == 1 { name.clone() } else { format!("{name}.{rank}.{count}") };
            }
        }
        Ok(())
    }

    /// Returns the part that a relocation in `source` leads to, unless it names that by a public symbol.
    pub(crate) fn reference(&self, source: &Section, relocation: &Relocation) -> Option<Reference> {
        let symbol = &self.symbols[&relocation.symbol];
        let index = symbol.section.filter(|_| symbol.is_local)?;
        let offset = symbol.value as i64 + relocation.addend;
        let part = if let Some(place) = self.merged_place(relocation) {
            *self.by_place.get(&place)?
        } else {
            // A loop may count from an address before its array.
            let meant = (offset + x86_64::bias(source, relocation)).max(0) as u64;
            let (_, &part) = self.by_place.range((index, 0)..=(index, meant)).next_back()?;
            let Part { kind, bytes, .. } = self.parts[part];
            // A constant may share its section with some that have no names.
            (kind != Kind::Constant || bytes == self.sections[&index].bytes).then_some(part)?
        };
        Some(Reference { part, addend: offset - self.parts[part].start as i64 })
    }

    pub(crate) fn relocations_of(&self, part: &Part) -> impl Iterator<Item = (&Section<'a>, &Relocation)> {
        let section = part.section.map(|section| &self.sections[&section]);
        let (start, bytes) = (part.start, part.bytes);
        section
            .into_iter()
            .flat_map(move |section| section.relocations_in(start, bytes).iter().map(move |one| (section, one)))
    }

    /// Lists the offsets in its section at which `part` uses one of the object's functions, each with that one's symbol.
    pub fn uses_of_functions(&self, part: &Part) -> Vec<(u64, &'a str)> {
        let used = |(section, relocation): (&Section, &Relocation)| {
            let symbol = &self.symbols[&relocation.symbol];
            let is_code = self.sections.get(&symbol.section?)?.content == Content::Code;
            let name =
                self.reference(section, relocation).map_or(symbol.name, |reference| self.parts[reference.part].symbol);
            is_code.then_some((relocation.offset, name))
        };
        self.relocations_of(part).filter_map(used).collect()
    }

    fn hash_part(&self, position: usize, spellings: Option<[&str; 2]>, known: &mut HashMap<usize, u64>) -> u64 {
        if let Some(&hash) = known.get(&position) {
            return hash;
        }
        // A table may point to itself.
        known.insert(position, 0);
        let part = &self.parts[position];
        let mut content =
            part.section.map_or(&[][..], |section| self.sections[&section].data_in(part.start, part.bytes)).to_vec();
        if content.iter().all(|&byte| byte == 0) {
            content = format!("{} zeros", part.bytes).into();
        } else if let Some([spelling, usual]) = spellings.filter(|_| part.symbol.is_empty())
            && let Ok(text) = str::from_utf8(&content)
        {
            content = text.replace(spelling, usual).into();
        }
        for (section, relocation) in self.relocations_of(part) {
            let target = match self.reference(section, relocation) {
                Some(Reference { part, addend })
                    if self.parts[part].kind == Kind::Constant && self.parts[part].is_private =>
                {
                    format!("{} {addend}", self.hash_part(part, spellings, known))
                }
                Some(Reference { part, addend }) => format!("{} {addend}", self.parts[part].name),
                None => self.describe_target(relocation),
            };
            content.extend(format!("{} {target}", relocation.offset - part.start).bytes());
        }
        // The types that a function catches are not in its code.
        if let Some(table) = self.exception_tables.get(part.symbol).map(|index| &self.sections[index]) {
            content.extend(table.data);
            content.extend(table.relocations.iter().flat_map(|entry| self.describe_target(entry).into_bytes()));
        }
        let hash = hash_of(&content);
        known.insert(position, hash);
        hash
    }

    /// Describes what is no part: another unit's symbol, a number, or a table of jumps.
    fn describe_target(&self, relocation: &Relocation) -> String {
        let symbol = &self.symbols[&relocation.symbol];
        let Some(section) = symbol.section.filter(|_| symbol.is_local).and_then(|index| self.sections.get(&index))
        else {
            return format!("{} {}", symbol.name, relocation.addend);
        };
        if let (Content::Numbers(bytes), Some((_, start))) = (section.content, self.merged_place(relocation)) {
            return format!("{:?}", section.data_in(start, bytes));
        }
        let targets: Vec<_> = section.relocations.iter().map(|entry| entry.addend).collect();
        format!("{} {targets:?} {}", hash_of(section.data), symbol.value as i64 + relocation.addend)
    }
}
