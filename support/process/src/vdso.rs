//! The vDSO, the kernel's own library, by which a program reads a clock without a system call.

use crate::Addr;
use alloc::vec::Vec;
use object::read::elf::ElfFile64;
use object::{NativeEndian, Object, ObjectSymbol, SymbolKind};

/// The name of each function that reads a clock, and the system call that does the same.
pub const CLOCKS: [(&[u8], i64); 3] = [
    (b"__vdso_clock_gettime", libc::SYS_clock_gettime),
    (b"__vdso_gettimeofday", libc::SYS_gettimeofday),
    (b"__vdso_time", libc::SYS_time),
];

pub struct Function {
    pub name: Vec<u8>,
    pub address: Addr,
}

/// Lists the functions of a vDSO that has these bytes, and lies at `start`.
pub fn functions(bytes: &[u8], start: Addr) -> Vec<Function> {
    let Ok(file) = ElfFile64::<NativeEndian>::parse(bytes) else { return Vec::new() };
    let mut functions = Vec::new();
    for symbol in file.dynamic_symbols() {
        if symbol.kind() == SymbolKind::Text
            && symbol.address() < bytes.len() as u64
            && let Ok(name) = symbol.name_bytes()
        {
            functions.push(Function { name: name.to_vec(), address: start + symbol.address() });
        }
    }
    functions
}
