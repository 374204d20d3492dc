//! Leads the captured C library's calls into the vDSO to this kernel's own.
//!
//! The captured vDSO belongs to a process that is gone. It reads the time from pages that the kernel keeps up to date,
//! which no dump can hold.

use cere_process::{Addr, ForeignMemory, Span, arch};
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, SymbolKind};

struct Function {
    name: Vec<u8>,
    address: Addr,
}

fn functions(memory: ForeignMemory, image: Span) -> Vec<Function> {
    // SAFETY: This process has one thread so far, and the closure only reads.
    unsafe { memory.lend(image, |bytes| parse_functions(bytes, image)) }
}

fn parse_functions(bytes: &[u8], image: Span) -> Vec<Function> {
    let Ok(file) = ElfFile64::<NativeEndian>::parse(bytes) else { return Vec::new() };
    let mut functions = Vec::new();
    for symbol in file.dynamic_symbols() {
        if symbol.kind() == SymbolKind::Text
            && symbol.address() < image.len()
            && let Ok(name) = symbol.name_bytes()
        {
            functions.push(Function { name: name.to_vec(), address: image.start + symbol.address() });
        }
    }
    functions
}

/// Makes each function of the captured vDSO jump to the live one of that name. If there is none, it faults when it is
/// called.
pub fn redirect(memory: ForeignMemory, captured: Span, live: Option<Span>) {
    let Some(live) = live else { return };
    let targets = functions(memory, live);
    for function in functions(memory, captured) {
        if let Some(target) = targets.iter().find(|target| target.name == function.name) {
            memory.write(function.address, &arch::jump_to(target.address));
        }
    }
}
