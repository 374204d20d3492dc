//! The loaded objects, and the words through which each calls the others' functions.

use crate::arch;
use cere_process::sys::{self, Result};
use cere_process::{Access, Addr, Span, raw};
use libc::{Elf64_Phdr, Elf64_Sym, c_void, dl_phdr_info};
use object::elf;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The executable, or a shared library.
pub struct Object {
    /// This is empty for the executable.
    path: CString,
    /// What the dynamic linker has added to the addresses in the file.
    bias: u64,
    segments: Vec<Elf64_Phdr>,
    /// The calling thread's instance of the object's thread-local variables, or null.
    thread_storage: Addr,
}

/// A function that an object calls by name.
pub struct Import {
    pub name: CString,
    pub slot: Slot,
}

/// A word in an object's global offset table, which holds a function's address.
#[derive(Clone, Copy)]
pub struct Slot {
    pub at: Addr,
    is_read_only: bool,
}

/// An object's thread-local variables.
pub struct ThreadVariables {
    /// The calling thread's instance.
    pub instance: Span,
    /// The values that each thread starts with. The rest of an instance starts as zeros.
    pub image: Span,
}

pub fn loaded() -> Vec<Object> {
    let mut objects = Vec::new();
    each_object(&mut |info| {
        // SAFETY: the dynamic linker gives a C string.
        let path = unsafe { CStr::from_ptr(info.dlpi_name) };
        // SAFETY: the dynamic linker gives that many headers.
        let segments = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let thread_storage = Addr::of(info.dlpi_tls_data);
        objects.push(Object { path: path.into(), bias: info.dlpi_addr, segments: segments.into(), thread_storage });
    });
    objects
}

/// Returns `None` if nothing has been loaded since the last call.
pub fn loaded_if_changed() -> Option<Vec<Object>> {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let mut additions = 0;
    each_object(&mut |info| additions = info.dlpi_adds);
    (SEEN.swap(additions, Relaxed) != additions).then(loaded)
}

fn each_object(mut action: &mut dyn FnMut(&dl_phdr_info)) {
    unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, action: *mut c_void) -> i32 {
        // SAFETY: `action` is the reference that is passed below, and `info` is the dynamic linker's.
        unsafe { (*action.cast::<&mut dyn FnMut(&dl_phdr_info)>())(&*info) };
        0
    }
    // SAFETY: `visit` gets the data that it expects.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut action).cast()) };
}

impl Object {
    fn headers(&self, kind: u32) -> impl Iterator<Item = &Elf64_Phdr> {
        self.segments.iter().filter(move |segment| segment.p_type == kind)
    }

    fn span_of(&self, segment: &Elf64_Phdr) -> Span {
        Span::at(self.loaded_at(segment.p_vaddr), segment.p_memsz)
    }

    fn spans(&self, kind: u32) -> impl Iterator<Item = Span> {
        self.headers(kind).map(|segment| self.span_of(segment))
    }

    /// Returns the loaded segments that have `flag`, such as `PF_X`.
    pub fn segments(&self, flag: u32) -> impl Iterator<Item = Span> {
        let with_flag = self.headers(libc::PT_LOAD).filter(move |segment| segment.p_flags & flag != 0);
        with_flag.map(|segment| self.span_of(segment))
    }

    pub fn is_executable(&self) -> bool {
        self.path.is_empty()
    }

    /// Returns where an address of the object's file is in this process.
    pub fn loaded_at(&self, address: u64) -> Addr {
        Addr(self.bias.wrapping_add(address))
    }

    pub fn holds(&self, address: Addr) -> bool {
        self.spans(libc::PT_LOAD).any(|span| span.contains(address))
    }

    pub fn file_name_has(&self, part: &str) -> bool {
        self.path.to_string_lossy().rsplit('/').next().is_some_and(|name| name.contains(part))
    }

    /// Returns `None` if the object has no such variables, or the calling thread has no instance of them yet.
    pub fn thread_variables(&self) -> Option<ThreadVariables> {
        let segment = self.headers(libc::PT_TLS).next()?;
        if self.thread_storage.0 == 0 {
            return None;
        }
        Some(ThreadVariables {
            instance: Span::at(self.thread_storage, segment.p_memsz),
            image: Span::at(self.loaded_at(segment.p_vaddr), segment.p_filesz),
        })
    }

    /// Looks for a symbol in this object and in those that it needs. The object is never unloaded afterwards.
    pub fn find(&self, name: &CStr) -> Option<Addr> {
        let path = if self.is_executable() { std::ptr::null() } else { self.path.as_ptr() };
        // SAFETY: the object is loaded already, so no code of it runs.
        let handle = unsafe { libc::dlopen(path, libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        if handle.is_null() {
            return None;
        }
        // SAFETY: the handle is from `dlopen`.
        unsafe { look_up(handle, name) }
    }

    /// Returns the function that `import` leads to, even if it has not been called yet.
    pub fn target(&self, import: &Import) -> Option<Addr> {
        // Until its first call, a lazily bound slot leads back into its own object.
        let bound = import.slot.get().filter(|&address| address.0 != 0 && !self.holds(address));
        bound.or_else(|| find(&import.name)).or_else(|| self.find(&import.name))
    }

    /// Returns those of the object's imports whose names pass `is_wanted`.
    pub fn imports(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Import> {
        let mut imports = Vec::new();
        let Some(symbols) = self.dynamic_address(elf::DT_SYMTAB) else { return imports };
        let Some(names) = self.dynamic_address(elf::DT_STRTAB) else { return imports };
        let lazy = self.relocations(elf::DT_JMPREL, elf::DT_PLTRELSZ);
        let eager = self.relocations(elf::DT_RELA, elf::DT_RELASZ);
        for relocation in lazy.iter().chain(eager) {
            if !arch::IMPORT_RELOCATIONS.contains(&relocation.kind) {
                continue;
            }
            // SAFETY: the dynamic linker has followed these same indices.
            let name = unsafe {
                let symbol = &*symbols.pointer::<Elf64_Sym>().add(relocation.symbol as usize);
                CStr::from_ptr((names + symbol.st_name.into()).pointer())
            };
            if name.to_str().is_ok_and(&is_wanted) {
                imports.push(Import { name: name.into(), slot: self.slot(self.loaded_at(relocation.address)) });
            }
        }
        imports
    }

    fn slot(&self, at: Addr) -> Slot {
        // The dynamic linker protects only up to the last page boundary in such a segment.
        let protects = |span: Span| Span::new(span.start.page_down(), span.end.page_down()).contains(at);
        Slot { at, is_read_only: self.spans(libc::PT_GNU_RELRO).any(protects) }
    }

    fn dynamic_value(&self, tag: elf::DynamicTag) -> Option<u64> {
        // SAFETY: the segment is mapped, and consists of such entries.
        let entries: &[DynamicEntry] = unsafe { table(self.spans(libc::PT_DYNAMIC).next()?) };
        entries.iter().find(|entry| entry.tag == tag.0 as u64).map(|entry| entry.value)
    }

    fn dynamic_address(&self, tag: elf::DynamicTag) -> Option<Addr> {
        let value = self.dynamic_value(tag)?;
        // The dynamic linker has added the bias to some of the entries.
        Some(Addr(if value < self.bias { self.bias + value } else { value }))
    }

    fn relocations(&self, start: elf::DynamicTag, bytes: elf::DynamicTag) -> &[Relocation] {
        match (self.dynamic_address(start), self.dynamic_value(bytes)) {
            // SAFETY: the dynamic linker has read this same table.
            (Some(start), Some(bytes)) => unsafe { table(Span::at(start, bytes)) },
            _ => &[],
        }
    }
}

/// ELF's `Elf64_Dyn`.
#[repr(C)]
struct DynamicEntry {
    tag: u64,
    value: u64,
}

/// ELF's `Elf64_Rela`, on a little-endian processor.
#[repr(C)]
struct Relocation {
    address: u64,
    kind: u32,
    symbol: u32,
    addend: i64,
}

/// # Safety
/// `span` must hold values of `T` for as long as the result is used.
unsafe fn table<'a, T>(span: Span) -> &'a [T] {
    if span.is_empty() {
        return &[];
    }
    // SAFETY: the caller vouches for the span.
    unsafe { std::slice::from_raw_parts(span.start.pointer(), span.len() as usize / size_of::<T>()) }
}

/// Returns what the program's own reference to `name` would get.
pub fn find(name: &CStr) -> Option<Addr> {
    // SAFETY: this handle is always valid.
    unsafe { look_up(libc::RTLD_DEFAULT, name) }
}

/// # Safety
/// `handle` must be one that `dlsym` accepts.
unsafe fn look_up(handle: *mut c_void, name: &CStr) -> Option<Addr> {
    // SAFETY: the caller vouches for the handle.
    let found = unsafe { libc::dlsym(handle, name.as_ptr()) };
    // Reading the error clears it, so that the program's own `dlerror` does not find ours.
    // SAFETY: the result is not used.
    unsafe { libc::dlerror() };
    (!found.is_null()).then(|| Addr::of(found))
}

/// The definition of a function that comes after this library's, which is usually the C library's. It is looked up once.
pub struct NextFunction {
    name: &'static CStr,
    address: AtomicU64,
}

impl NextFunction {
    pub const fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicU64::new(0) }
    }

    pub fn address(&self) -> u64 {
        if self.address.load(Relaxed) == 0 {
            // SAFETY: this only looks a name up.
            let found = unsafe { libc::dlsym(libc::RTLD_NEXT, self.name.as_ptr()) };
            self.address.store(found as u64, Relaxed);
        }
        self.address.load(Relaxed)
    }
}

impl Slot {
    /// Returns `None` once the slot's object has been unloaded.
    pub fn get(self) -> Option<Addr> {
        sys::peek_word(self.at).ok().map(Addr)
    }

    /// # Safety
    /// `function` must do what the slot's callers expect, and the slot's object must be loaded.
    pub unsafe fn set(self, function: Addr) -> Result<()> {
        let page = Span::page_of(self.at);
        if self.is_read_only {
            // SAFETY: this takes no access away.
            unsafe { raw::protect(page, Access::READ_WRITE) }?;
        }
        // SAFETY: the word is aligned and writable. It changes at once, so another thread calls one function or the other.
        unsafe { AtomicU64::from_ptr(self.at.pointer()) }.store(function.0, Relaxed);
        if self.is_read_only {
            // SAFETY: the page had this protection before.
            unsafe { raw::protect(page, Access::READ) }?;
        }
        Ok(())
    }
}
