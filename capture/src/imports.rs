//! The loaded objects, and the words through which each calls the others' functions.

use cere_process::sys::{self, Result};
use cere_process::{Access, Addr, ForeignMemory, Span};
use libc::{Elf64_Phdr, Elf64_Sym, c_void, dl_phdr_info};
use object::elf;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub struct Object {
    pub path: CString,
    bias: u64,
    segments: Vec<Elf64_Phdr>,
    /// The calling thread's instance of its variables, or null.
    pub storage: Addr,
}

pub struct Import {
    pub name: CString,
    pub slot: Slot,
}

/// A word that holds a function's address.
#[derive(Clone, Copy)]
pub struct Slot {
    pub at: Addr,
    is_read_only: bool,
}

pub fn loaded() -> Vec<Object> {
    let mut objects = Vec::new();
    each_object(&mut |info| {
        // SAFETY: the dynamic linker gives a C string, and that many headers.
        let (path, segments) = unsafe {
            (CStr::from_ptr(info.dlpi_name), std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()))
        };
        let storage = Addr::of(info.dlpi_tls_data);
        objects.push(Object { path: path.into(), bias: info.dlpi_addr, segments: segments.into(), storage });
    });
    objects
}

/// `None` if nothing was loaded since the last call.
pub fn loaded_if_changed() -> Option<Vec<Object>> {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let mut additions = 0;
    each_object(&mut |info| additions = info.dlpi_adds);
    (SEEN.swap(additions, Relaxed) != additions).then(loaded)
}

fn each_object(mut action: &mut dyn FnMut(&dl_phdr_info)) {
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, action: *mut c_void) -> i32 {
        // SAFETY: `action` is the reference below, and `info` the dynamic linker's.
        unsafe { (*action.cast::<&mut dyn FnMut(&dl_phdr_info)>())(&*info) };
        0
    }
    // SAFETY: `visit` gets what it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut action).cast()) };
}

impl Object {
    fn spans(&self, kind: u32) -> impl Iterator<Item = (Span, &Elf64_Phdr)> {
        let of_kind = self.segments.iter().filter(move |segment| segment.p_type == kind);
        of_kind.map(|segment| (Span::at(Addr(self.bias.wrapping_add(segment.p_vaddr)), segment.p_memsz), segment))
    }

    /// Its loaded segments that have this flag, such as `PF_X`.
    pub fn segments(&self, flag: u32) -> impl Iterator<Item = Span> {
        self.spans(libc::PT_LOAD).filter(move |(_, segment)| segment.p_flags & flag != 0).map(|(span, _)| span)
    }

    pub fn is_executable(&self) -> bool {
        self.path.is_empty()
    }

    /// Where an address of its file is in this process.
    pub fn loaded_at(&self, address: u64) -> Addr {
        Addr(self.bias.wrapping_add(address))
    }

    pub fn holds(&self, address: Addr) -> bool {
        self.spans(libc::PT_LOAD).any(|(span, _)| span.contains(address))
    }

    pub fn file_name_has(&self, part: &str) -> bool {
        self.path.to_string_lossy().rsplit('/').next().is_some_and(|name| name.contains(part))
    }

    /// The calling thread's variables, and their first values.
    pub fn thread_variables(&self) -> Option<(Span, Span)> {
        let (image, segment) = self.spans(libc::PT_TLS).next().filter(|_| self.storage.0 != 0)?;
        Some((Span::at(self.storage, image.len()), Span::at(image.start, segment.p_filesz)))
    }

    /// Looks in this object and in what it needs. The object is never unloaded afterwards.
    pub fn find(&self, name: &CStr) -> Option<Addr> {
        let path = if self.path.is_empty() { std::ptr::null() } else { self.path.as_ptr() };
        // SAFETY: the object is loaded already, so no code of it runs.
        let handle = unsafe { libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        (!handle.is_null()).then(|| look_up(handle, name))?
    }

    /// The function that `import` leads to, even if it has not been called yet.
    pub fn target(&self, import: &Import) -> Option<Addr> {
        let bound = import.slot.get().filter(|&address| address.0 != 0 && !self.holds(address));
        bound.or_else(|| find(&import.name)).or_else(|| self.find(&import.name))
    }

    /// The functions that it calls by name, and whose names are `wanted`.
    pub fn imports(&self, wanted: impl Fn(&str) -> bool) -> Vec<Import> {
        let Some((dynamic, _)) = self.spans(libc::PT_DYNAMIC).next() else { return Vec::new() };
        // SAFETY: the segment is mapped, and consists of pairs of words.
        let entries: &[[u64; 2]] = unsafe { table(dynamic) };
        let value = |tag: elf::DynamicTag| entries.iter().find(|entry| entry[0] == tag.0 as u64).map(|entry| entry[1]);
        // The dynamic linker has added the bias to some of them.
        let address = |tag| value(tag).map(|value| Addr(if value < self.bias { self.bias + value } else { value }));
        let Some((symbols, names)) = address(elf::DT_SYMTAB).zip(address(elf::DT_STRTAB)) else { return Vec::new() };
        let protected = |at: Addr| {
            self.spans(libc::PT_GNU_RELRO).any(|(span, _)| span.start.page_down() <= at && at < span.end.page_down())
        };
        let lists = [(elf::DT_JMPREL, elf::DT_PLTRELSZ), (elf::DT_RELA, elf::DT_RELASZ)];
        let lists = lists.into_iter().filter_map(|(start, bytes)| Some(Span::at(address(start)?, value(bytes)?)));
        // SAFETY: the dynamic linker has read these same tables, and followed their indices.
        let relocations = lists.flat_map(|list| unsafe { table::<[u64; 3]>(list) });
        let import = |&[offset, info, _]: &[u64; 3]| {
            // SAFETY: as above.
            let name = unsafe {
                let symbol = &*symbols.pointer::<Elf64_Sym>().add((info >> 32) as usize);
                CStr::from_ptr((names + symbol.st_name.into()).pointer())
            };
            let at = Addr(self.bias.wrapping_add(offset));
            let slot = Slot { at, is_read_only: protected(at) };
            name.to_str().is_ok_and(&wanted).then(|| Import { name: name.into(), slot })
        };
        relocations.filter(|entry| crate::arch::IMPORTS.contains(&(entry[1] as u32))).filter_map(import).collect()
    }
}

/// # Safety
/// `span` holds `T`s for as long as they are used.
unsafe fn table<'a, T>(span: Span) -> &'a [T] {
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(span.start.pointer(), span.len() as usize / size_of::<T>()) }
}

/// What the program's own reference to `name` would get.
pub fn find(name: &CStr) -> Option<Addr> {
    look_up(libc::RTLD_DEFAULT, name)
}

fn look_up(handle: *mut c_void, name: &CStr) -> Option<Addr> {
    // SAFETY: looks a name up. Reading the error clears it, so that the program's own `dlerror` does not find ours.
    unsafe {
        let found = libc::dlsym(handle, name.as_ptr());
        libc::dlerror();
        (!found.is_null()).then(|| Addr::of(found))
    }
}

impl Slot {
    /// `None` once its object is unloaded.
    pub fn get(self) -> Option<Addr> {
        let mut word = [0; 8];
        sys::peek(self.at, &mut word).ok().map(|()| Addr(u64::from_ne_bytes(word)))
    }

    /// # Safety
    /// `function` does what the callers expect, and the slot's object is loaded.
    pub unsafe fn set(self, function: Addr) -> Result<()> {
        // SAFETY: the page holds the object's tables, and no Rust value. The word is aligned, and changes at once.
        let (memory, word) = unsafe { (ForeignMemory::claim(), AtomicU64::from_ptr(self.at.pointer())) };
        let protect = |access| if self.is_read_only { memory.protect(Span::page_of(self.at), access) } else { Ok(()) };
        protect(Access::READ_WRITE)?;
        word.store(function.0, Relaxed);
        protect(Access::READ)
    }
}
