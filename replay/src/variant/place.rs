//! Links one object into the replayed process, within reach of the application's own code and data.
//!
//! Everything goes into one mapping, which cannot be written: the sections, the code first; then for each symbol a word
//! with its address and a jump through that word; then the unwinder's index.

use super::{Symbols, hooks};
use crate::arch::{self, Fixup};
use crate::libraries::Object as Loaded;
use anyhow::{Context, Result, anyhow, bail};
use cere_dumps_format::source::ENTRY;
use cere_process::{Access, Addr, ForeignMemory, Span};
use object::read::elf::{ElfFile64, SectionHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, RelocationFlags, RelocationTarget, SectionKind, elf};
use std::collections::BTreeMap;

const CODE: Access = Access(5);
/// A symbol's word, and its jump.
const SLOT: u64 = 16;
const STEP: u64 = 1 << 18;
const REACH: u64 = 1 << 30;

/// Unmapped when dropped.
pub struct Placed {
    pub entry: Addr,
    span: Span,
    memory: ForeignMemory,
}

impl Placed {
    /// The code starts `offset` bytes into a page, or as soon after as its alignment allows.
    pub fn new(object: &[u8], offset: u64, symbols: &Symbols, memory: ForeignMemory, near: Addr) -> Result<Self> {
        let file = ElfFile64::<LittleEndian>::parse(object)
            .map_err(|_| anyhow!("the compiler made no machine code: leave out flags such as -flto"))?;
        let mut sections: Vec<_> = file.sections().collect();
        sections.retain(|section| section.elf_section_header().sh_flags(LittleEndian).contains(elf::SHF_ALLOC));
        sections.sort_by_key(|section| section.kind() != SectionKind::Text);
        let (mut starts, mut end) = (BTreeMap::new(), offset);
        for section in &sections {
            end = end.next_multiple_of(section.align().max(1));
            starts.insert(section.index().0, end);
            // The unwinder's records end in a zero.
            end += section.size() + 4;
        }
        let slots = end.next_multiple_of(SLOT);
        let index = slots + SLOT * (file.symbols().count() as u64 + 1);
        let span = find_room(memory, near, index + SLOT)?;
        let mut placed = Self { entry: Addr(0), span, memory };

        // As a linker defines them.
        let boundary = |name: &str| {
            let section = file.section_by_name(name.strip_prefix("__start_").or(name.strip_prefix("__stop_"))?)?;
            Some(starts.get(&section.index().0)? + if name.starts_with("__stop_") { section.size() } else { 0 })
        };
        let address_of = |symbol: &object::read::elf::ElfSymbol64<LittleEndian>| match symbol.section_index() {
            Some(section) => {
                Ok(span.start + *starts.get(&section.0).context("a symbol is in no section")? + symbol.address())
            }
            None if symbol.name()? == "_GLOBAL_OFFSET_TABLE_" => Ok(span.start + slots),
            None if let Some(offset) = boundary(symbol.name()?) => Ok(span.start + offset),
            None => symbols.find(symbol.name()?).or(symbol.is_weak().then_some(Addr(0))).with_context(|| {
                format!("it needs `{}`, which the captured program does not have", symbol.name().unwrap_or_default())
            }),
        };
        for section in &sections {
            let start = span.start + starts[&section.index().0];
            memory.write(start, section.data()?);
            for (at, relocation) in section.relocations() {
                let (RelocationTarget::Symbol(target), RelocationFlags::Elf { r_type }) =
                    (relocation.target(), relocation.flags())
                else {
                    bail!("it has a relocation without a symbol");
                };
                let (symbol, slot) = (file.symbol_by_index(target)?, span.start + slots + SLOT * target.0 as u64);
                let target = address_of(&symbol)?;
                memory.write(slot, &arch::slot(target));
                let fixup =
                    Fixup { at: start + at, target, slot, table: span.start + slots, addend: relocation.addend() };
                let (value, bytes) = fixup.resolve(r_type).with_context(|| {
                    format!("its use of `{}` cannot be linked here", symbol.name().unwrap_or_default())
                })?;
                memory.write(fixup.at, &value.to_le_bytes()[..bytes]);
            }
        }
        placed.entry =
            address_of(&file.symbol_by_name(ENTRY).with_context(|| format!("the IR has no function `{ENTRY}`"))?)?;

        if let Some(records) = file.section_by_name(".eh_frame") {
            // Version 1; the records' address in eight bytes; no table, so the unwinder searches them in order.
            let records = span.start + starts[&records.index().0];
            memory.write(span.start + index, &[1, 0x04, 0xff, 0xff]);
            memory.write(span.start + index + 4, &records.0.to_le_bytes());
            hooks::add_object(Loaded { span, unwind_index: span.start + index });
        }
        memory.protect(span, CODE).map_err(anyhow::Error::msg)?;
        Ok(placed)
    }
}

/// Below the executable if possible, since its heap may grow above.
fn find_room(memory: ForeignMemory, near: Addr, bytes: u64) -> Result<Span> {
    let (origin, steps) = (Addr(near.0 / STEP * STEP), (STEP..REACH).step_by(STEP as usize));
    let starts =
        steps.clone().map(|step| origin - step).take_while(|start| start.0 > 0).chain(steps.map(|step| origin + step));
    let mut spans = starts.map(|start| Span::at(start, bytes).whole_pages());
    spans
        .find(|&span| memory.occupy(span, Access::READ_WRITE).is_ok())
        .context("no addresses are free near the program")
}

impl Drop for Placed {
    fn drop(&mut self) {
        hooks::remove_object(self.span);
        let _ = self.memory.unmap(self.span);
    }
}
