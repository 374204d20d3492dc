//! Reads the symbol table of one of the application's executables or libraries.

use crate::records::{ObjectSymbols, Symbol};
use anyhow::{Context, Result};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol, SymbolKind, elf};
use std::collections::BTreeSet;
use std::path::Path;

pub fn of_file(path: &Path) -> Result<ObjectSymbols> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let file = ElfFile64::<LittleEndian>::parse(&*bytes).map_err(anyhow::Error::msg)?;
    let segment = |kind| file.elf_program_headers().iter().find(|segment| segment.p_type(LittleEndian) == kind);
    let first_address = segment(elf::PT_LOAD).map_or(0, |segment| segment.p_vaddr(LittleEndian));
    // An executable's thread-local variables end at the thread pointer. Where a library's lie is decided at run time.
    let thread_storage = segment(elf::PT_INTERP).and(segment(elf::PT_TLS));
    let storage_bytes = thread_storage
        .map(|segment| segment.p_memsz(LittleEndian).next_multiple_of(segment.p_align(LittleEndian).max(1)));

    let mut symbols = ObjectSymbols::new();
    let mut ambiguous = BTreeSet::new();
    for symbol in file.symbols().filter(|symbol| symbol.section_index().is_some()) {
        let is_thread_local = symbol.kind() == SymbolKind::Tls;
        let origin = if is_thread_local { storage_bytes } else { Some(first_address) };
        // The address of an indirect function's symbol is that of the code which chooses it.
        let is_indirect = symbol.elf_symbol().st_type() == elf::STT_GNU_IFUNC;
        let (Ok(name), Some(origin), false) = (symbol.name(), origin, is_indirect) else { continue };
        let new = Symbol {
            offset: symbol.address().wrapping_sub(origin),
            bytes: symbol.size(),
            is_thread_local,
            is_local: symbol.is_local(),
            start: None,
        };
        // The local symbols come first, so a global one replaces them.
        if symbols.insert(name.into(), new).is_some() {
            ambiguous.insert(name);
        }
    }
    symbols.retain(|name, symbol| !symbol.is_local || !ambiguous.contains(name.as_str()));
    Ok(symbols)
}
