//! Reads the functions that a loaded object defines from its file, since the dynamic linker knows only the exported ones.

use cere_process::sys::File;
use object::elf::{self, FileHeader64, SectionHeader64, Sym64};
use object::read::elf::{SectionHeader, Sym};
use object::{NativeEndian as Native, Pod};

pub struct Function {
    pub name: String,
    /// The address as the file has it, without what the dynamic linker adds.
    pub address: u64,
    pub bytes: u64,
    pub is_exported: bool,
}

/// Reads a table of `T` from that part of the file.
fn read<T: Pod>(file: &File, offset: u64, bytes: u64) -> Option<Vec<T>> {
    // The buffer consists of words so that it is aligned for `T`.
    let mut words = vec![0u64; bytes.div_ceil(8) as usize];
    let raw = &mut object::bytes_of_slice_mut(&mut words)[..bytes as usize];
    if file.read_at(offset, raw).ok()? != raw.len() {
        return None;
    }
    let (table, _) = object::slice_from_bytes(raw, raw.len() / size_of::<T>()).ok()?;
    Some(table.to_vec())
}

/// Returns the functions whose names pass `is_wanted`. An exported function is listed twice unless the file is stripped.
pub fn functions(path: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Option<Vec<Function>> {
    let file = File::open(path, libc::O_RDONLY).ok()?;
    let header: FileHeader64<Native> = *read(&file, 0, size_of::<FileHeader64<Native>>() as u64)?.first()?;
    let section_bytes = u64::from(header.e_shnum.get(Native)) * size_of::<SectionHeader64<Native>>() as u64;
    let sections: Vec<SectionHeader64<Native>> = read(&file, header.e_shoff.get(Native), section_bytes)?;
    let mut found = Vec::new();
    for table in sections.iter().filter(|section| [elf::SHT_DYNSYM, elf::SHT_SYMTAB].contains(&section.sh_type(Native)))
    {
        let strings = sections.get(table.sh_link(Native) as usize)?;
        let names: Vec<u8> = read(&file, strings.sh_offset(Native), strings.sh_size(Native))?;
        let symbols: Vec<Sym64<Native>> = read(&file, table.sh_offset(Native), table.sh_size(Native))?;
        for symbol in symbols.iter().filter(|symbol| symbol.st_type() == elf::STT_FUNC && !symbol.is_undefined(Native))
        {
            let name = names.get(symbol.st_name(Native) as usize..)?.split(|&byte| byte == 0).next()?;
            if is_wanted(name) {
                found.push(Function {
                    name: String::from_utf8_lossy(name).into(),
                    address: symbol.st_value(Native),
                    bytes: symbol.st_size(Native),
                    is_exported: table.sh_type(Native) == elf::SHT_DYNSYM,
                });
            }
        }
    }
    Some(found)
}
