//! The executable and the libraries that the captured process had loaded, read from their images in memory.
//!
//! A replay may need a library function that the application's code did not. A variant may call `memset` in place of a
//! loop, and the loader patches `free` and `getenv`.

use cere_dumps_format::dump::{Role, Snapshot};
use cere_process::{Addr, Span, sys, vdso};
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{Dyn, GnuHashTable, ProgramHeader, Sym};
use object::{LittleEndian as Little, Pod};
use std::collections::BTreeMap;

/// A symbol's version has this bit when it is not the default one.
const HIDDEN_VERSION: u16 = 0x8000;
/// The size of a hash table is not stored, so we read up to this much of its mapping.
const MAX_HASH_TABLE_BYTES: u64 = 1 << 20;

/// What the unwinder needs to know about an executable, a library or a placed variant.
#[derive(Clone, Copy)]
pub struct LoadedObject {
    pub span: Span,
    /// The address of its `.eh_frame_hdr`.
    pub unwind_header: Addr,
}

#[derive(Clone, Copy)]
struct Export {
    address: Addr,
    /// Whether the address is that of a function which chooses the real one for this processor.
    is_indirect: bool,
}

type Exports = BTreeMap<Vec<u8>, Export>;

struct Library {
    object: LoadedObject,
    exports: Exports,
}

pub struct Libraries {
    /// These are in order of address.
    all: Vec<Library>,
    in_vdso: Vec<vdso::Function>,
}

/// Copies `count` values out of this process's memory. Returns `None` if they cannot be read.
pub fn read<T: Pod>(start: Addr, count: usize) -> Option<Vec<T>> {
    let bytes = count * size_of::<T>();
    // The buffer is made of words, so that it is aligned for `T`.
    let mut buffer = vec![0u64; bytes.div_ceil(8)];
    sys::peek(start, &mut object::bytes_of_slice_mut(&mut buffer)[..bytes]).ok()?;
    let (values, _) = object::slice_from_bytes(object::bytes_of_slice(&buffer), count).ok()?;
    Some(values.to_vec())
}

/// Returns the pointer that is stored at `address`, or `None` if it cannot be read.
pub fn word_at(address: Addr) -> Option<Addr> {
    read(address, 1).map(|words| Addr(words[0]))
}

impl Library {
    /// `first` is the mapping that holds the file's header.
    fn at(first: Span) -> Option<Self> {
        let header = read::<FileHeader64<Little>>(first.start, 1)?[0];
        let segments: Vec<ProgramHeader64<Little>> =
            read(first.start + header.e_phoff.get(Little), header.e_phnum.get(Little).into())?;
        let of_kind = |kind| segments.iter().filter(move |segment| segment.p_type(Little) == kind);
        let bias = first.start - of_kind(elf::PT_LOAD).next()?.p_vaddr(Little);
        let span_of =
            |segment: &ProgramHeader64<Little>| Span::at(bias + segment.p_vaddr(Little), segment.p_memsz(Little));

        let end = span_of(of_kind(elf::PT_LOAD).next_back()?).end;
        let unwind_header = of_kind(elf::PT_GNU_EH_FRAME).next().map_or(Addr(0), |segment| span_of(segment).start);
        let dynamic = of_kind(elf::PT_DYNAMIC).next().and_then(|segment| DynamicSection::at(span_of(segment), bias));
        Some(Self {
            object: LoadedObject { span: Span::new(first.start, end), unwind_header },
            exports: dynamic.and_then(|dynamic| dynamic.exports(first)).unwrap_or_default(),
        })
    }
}

struct DynamicSection {
    entries: Vec<Dyn64<Little>>,
    /// What the dynamic linker has added to the file's addresses.
    bias: Addr,
}

impl DynamicSection {
    fn at(span: Span, bias: Addr) -> Option<Self> {
        let entries = read(span.start, span.len() as usize / size_of::<Dyn64<Little>>())?;
        Some(Self { entries, bias })
    }

    /// `first` is the object's first mapping, which holds its hash table.
    fn exports(&self, first: Span) -> Option<Exports> {
        let value = |tag| self.entries.iter().find(|entry| entry.d_tag(Little) == tag).map(|entry| entry.d_val(Little));
        // The dynamic linker has already added the bias to some of the addresses.
        let address = |tag| value(tag).map(|value| if value < self.bias.0 { self.bias + value } else { Addr(value) });

        let count = count_symbols(address(elf::DT_GNU_HASH)?, first)?;
        let symbols: Vec<Sym64<Little>> = read(address(elf::DT_SYMTAB)?, count)?;
        let names: Vec<u8> = read(address(elf::DT_STRTAB)?, value(elf::DT_STRSZ)? as usize)?;
        let versions = address(elf::DT_VERSYM).and_then(|start| read::<u16>(start, count));
        let versions = versions.unwrap_or_else(|| vec![0; count]);

        let export = |(symbol, version): (&Sym64<Little>, u16)| {
            if symbol.is_undefined(Little) || symbol.st_type() == elf::STT_TLS || version & HIDDEN_VERSION != 0 {
                return None;
            }
            let name = names.get(symbol.st_name(Little) as usize..)?.split(|&byte| byte == 0).next()?;
            let address = self.bias + symbol.st_value(Little);
            Some((name.to_vec(), Export { address, is_indirect: symbol.st_type() == elf::STT_GNU_IFUNC }))
        };
        Some(symbols.iter().zip(versions).filter_map(export).collect())
    }
}

/// In memory, only the hash table tells how long the symbol table is.
fn count_symbols(hash_table: Addr, mapping: Span) -> Option<usize> {
    let bytes = (mapping.end - hash_table).min(MAX_HASH_TABLE_BYTES);
    let words: Vec<u32> = read(hash_table, bytes as usize / size_of::<u32>())?;
    let table = GnuHashTable::<FileHeader64<Little>>::parse(Little, object::bytes_of_slice(&words)).ok()?;
    Some(table.symbol_table_length(Little)? as usize)
}

impl Libraries {
    /// Reads the objects of a snapshot that has been restored.
    pub fn of(snapshot: &Snapshot) -> Self {
        let first_images = snapshot.objects().into_iter().map(|images| images[0]);
        let with_headers = first_images.filter(|image| matches!(image.role, Role::Image { offset: 0, .. }));
        let functions = |span: Span| Some(vdso::functions(&read(span.start, span.len() as usize)?, span.start));
        let vdso = snapshot.mappings.iter().find(|mapping| mapping.role == Role::Vdso);
        Self {
            all: with_headers.filter_map(|image| Library::at(image.span)).collect(),
            in_vdso: vdso.and_then(|mapping| functions(mapping.span)).unwrap_or_default(),
        }
    }

    pub fn objects(&self) -> impl Iterator<Item = LoadedObject> {
        self.all.iter().map(|library| library.object)
    }

    /// Returns the address that each object exports under that name.
    pub fn definitions(&self, name: &str) -> impl Iterator<Item = Addr> {
        self.all.iter().filter_map(move |library| Some(library.exports.get(name.as_bytes())?.address))
    }

    /// Returns the address of the first object's symbol of that name.
    pub fn find(&self, name: &str) -> Option<Addr> {
        let export = self.all.iter().find_map(|library| library.exports.get(name.as_bytes()))?;
        if !export.is_indirect {
            return Some(export.address);
        }
        // For `time` and `gettimeofday` the C library would search the vDSO, through tables that a dump does not hold.
        if let Some(function) =
            self.in_vdso.iter().find(|function| function.name == format!("__vdso_{name}").as_bytes())
        {
            return Some(function.address);
        }
        // SAFETY: The library says that this function takes nothing and returns an address. It reads the processor's
        // features from the captured dynamic linker, and so chooses as it did for the application.
        Some(unsafe { std::mem::transmute::<u64, extern "C" fn() -> Addr>(export.address.0)() })
    }
}
