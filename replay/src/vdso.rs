//! The captured C library calls into the vDSO of a process that is gone, whose clock pages no dump can hold.

use cere_process::{Addr, ForeignMemory, Span, arch};
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, SymbolKind};

fn functions(memory: ForeignMemory, image: Span) -> Vec<(Vec<u8>, Addr)> {
    let parse = |bytes: &[u8]| {
        let Ok(file) = ElfFile64::<NativeEndian>::parse(bytes) else { return Vec::new() };
        let code =
            file.dynamic_symbols().filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.address() < image.len());
        code.filter_map(|symbol| Some((symbol.name_bytes().ok()?.to_vec(), image.start + symbol.address()))).collect()
    };
    parse(&memory.to_vec(image))
}

/// Makes each function of the captured vDSO jump to this kernel's. One that it lacks faults when called.
pub fn redirect(memory: ForeignMemory, captured: Span, live: Option<Span>) {
    let live = live.map(|image| functions(memory, image)).unwrap_or_default();
    for (name, address) in functions(memory, captured) {
        if let Some((_, target)) = live.iter().find(|function| function.0 == name) {
            memory.write(address, &arch::jump_to(*target));
        }
    }
}
