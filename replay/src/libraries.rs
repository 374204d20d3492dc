//! The objects that the captured process had loaded, read from their images in memory. A replay may need a library
//! function that the application's code did not, as a variant does that calls `memset` for a loop.

use cere_dumps_format::dump::{Role, Snapshot};
use cere_process::{Addr, Span, sys};
use object::elf::{self, Dyn64, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{Dyn, GnuHashTable, ProgramHeader, Sym};
use object::{LittleEndian as Little, Pod};
use std::collections::BTreeMap;

/// Set in a symbol's version when it is not the default one.
const HIDDEN_VERSION: u16 = 0x8000;

#[derive(Clone, Copy)]
pub struct Object {
    pub span: Span,
    /// Its `.eh_frame_hdr`.
    pub unwind_index: Addr,
}

struct Library {
    object: Object,
    /// Each exported symbol's address, and whether that is of a function that picks the real one.
    exports: BTreeMap<Vec<u8>, (Addr, bool)>,
}

pub struct Libraries(Vec<Library>);

pub fn read<T: Pod>(start: Addr, count: usize) -> Option<Vec<T>> {
    // Words, for their alignment.
    let mut words = vec![0u64; (count * size_of::<T>()).div_ceil(8)];
    sys::peek(start, &mut object::bytes_of_slice_mut(&mut words)[..count * size_of::<T>()]).ok()?;
    Some(object::slice_from_bytes(object::bytes_of_slice(&words), count).ok()?.0.to_vec())
}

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
        let span =
            |segment: &ProgramHeader64<Little>| Span::at(bias + segment.p_vaddr(Little), segment.p_memsz(Little));
        let object = Object {
            span: Span::new(first.start, of_kind(elf::PT_LOAD).map(span).next_back()?.end),
            unwind_index: of_kind(elf::PT_GNU_EH_FRAME).next().map_or(Addr(0), |segment| span(segment).start),
        };
        let exports = of_kind(elf::PT_DYNAMIC).next().and_then(|dynamic| exports(span(dynamic), bias, first));
        Some(Self { object, exports: exports.unwrap_or_default() })
    }
}

fn exports(dynamic: Span, bias: Addr, first: Span) -> Option<BTreeMap<Vec<u8>, (Addr, bool)>> {
    let entries: Vec<Dyn64<Little>> = read(dynamic.start, dynamic.len() as usize / size_of::<Dyn64<Little>>())?;
    let value = |tag| entries.iter().find(|entry| entry.d_tag(Little) == tag).map(|entry| entry.d_val(Little));
    // The dynamic linker has added the bias to some of them.
    let address = |tag| value(tag).map(|value| if value < bias.0 { bias + value } else { Addr(value) });
    let hashes = address(elf::DT_GNU_HASH)?;
    let hashes: Vec<u32> = read(hashes, (first.end - hashes).min(1 << 20) as usize / 4)?;
    let hashes = GnuHashTable::<FileHeader64<Little>>::parse(Little, object::bytes_of_slice(&hashes)).ok()?;
    let count = hashes.symbol_table_length(Little)? as usize;
    let symbols: Vec<Sym64<Little>> = read(address(elf::DT_SYMTAB)?, count)?;
    let names: Vec<u8> = read(address(elf::DT_STRTAB)?, value(elf::DT_STRSZ)? as usize)?;
    let versions =
        address(elf::DT_VERSYM).and_then(|start| read::<u16>(start, count)).unwrap_or_else(|| vec![0; count]);
    let export = |(symbol, version): (&Sym64<Little>, u16)| {
        let name = names.get(symbol.st_name(Little) as usize..)?.split(|&byte| byte == 0).next()?;
        let is_usable =
            !symbol.is_undefined(Little) && symbol.st_type() != elf::STT_TLS && version & HIDDEN_VERSION == 0;
        is_usable.then(|| (name.to_vec(), (bias + symbol.st_value(Little), symbol.st_type() == elf::STT_GNU_IFUNC)))
    };
    Some(symbols.iter().zip(versions).filter_map(export).collect())
}

impl Libraries {
    pub fn of(snapshot: &Snapshot) -> Self {
        let firsts = snapshot.objects().into_iter().map(|images| images[0]);
        let headers = firsts.filter(|mapping| matches!(mapping.role, Role::Image { offset: 0, .. }));
        Self(headers.filter_map(|mapping| Library::at(mapping.span)).collect())
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.0.iter().map(|library| library.object)
    }

    /// The address that each object exports under that name.
    pub fn definitions(&self, name: &str) -> impl Iterator<Item = Addr> {
        self.0.iter().filter_map(move |library| Some(library.exports.get(name.as_bytes())?.0))
    }

    pub fn find(&self, name: &str) -> Option<Addr> {
        let &(address, is_chooser) = self.0.iter().find_map(|library| library.exports.get(name.as_bytes()))?;
        if !is_chooser {
            return Some(address);
        }
        // SAFETY: the library says that this function takes nothing and returns an address. It reads the processor's
        // features from the captured dynamic linker, and so chooses as it did for the application.
        Some(unsafe { std::mem::transmute::<u64, extern "C" fn() -> Addr>(address.0)() })
    }
}
