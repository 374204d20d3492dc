//! Tells a debugger of the captured objects, as if the dynamic linker had loaded them.
//!
//! Whenever the dynamic linker has loaded or unloaded something, a debugger reads the list of objects that hangs from
//! `_r_debug`. The linker itself never reads that list's head. So we point the head at a list of our own, and then
//! unload a library to make the debugger look.

use crate::symbols::MappedObject;
use anyhow::{Context, Result, ensure};
use object::LittleEndian as Little;
use object::elf::{FileHeader64, PT_DYNAMIC, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::ptr::null_mut;

/// The start of `struct r_debug`, from `<link.h>`.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *mut Link,
    on_change: u64,
    state: c_int,
    /// The bias of the dynamic linker itself.
    linker: u64,
}

/// The start of `struct link_map`, which is one entry of the list.
#[derive(Clone, Copy)]
#[repr(C)]
struct Link {
    bias: u64,
    name: *const c_char,
    dynamic: u64,
    next: *mut Link,
    previous: *mut Link,
}

pub fn is_gdb_attached() -> bool {
    name_of_tracer().is_some_and(|name| name.starts_with("gdb"))
}

fn name_of_tracer() -> Option<String> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let id = status.lines().find_map(|line| line.strip_prefix("TracerPid:"))?.trim();
    std::fs::read_to_string(format!("/proc/{id}/comm")).ok()
}

fn link_for(object: &MappedObject) -> Option<Link> {
    let file = std::fs::read(&object.file).ok()?;
    let header = FileHeader64::<Little>::parse(&*file).ok()?;
    let segments = header.program_headers(Little, &*file).ok()?;
    let address_of = |kind| Some(segments.iter().find(|segment| segment.p_type(Little) == kind)?.p_vaddr(Little));
    let bias = object.start.0 - address_of(PT_LOAD)?;
    let dynamic = bias + address_of(PT_DYNAMIC)?;
    let name = CString::new(object.file.as_os_str().as_bytes()).ok()?.into_raw();
    Some(Link { bias, name, dynamic, next: null_mut(), previous: null_mut() })
}

/// Makes a doubly linked list that is never freed, and returns its head. There must be at least one link.
fn chain(links: Vec<Link>) -> *mut Link {
    let count = links.len();
    let first = links.leak().as_mut_ptr();
    for index in 0..count {
        let previous = if index > 0 { first.wrapping_add(index - 1) } else { null_mut() };
        let next = if index + 1 < count { first.wrapping_add(index + 1) } else { null_mut() };
        // SAFETY: The index lies within the leaked slice, to which nothing else refers.
        unsafe {
            (*first.add(index)).previous = previous;
            (*first.add(index)).next = next;
        }
    }
    first
}

/// Of the loader's own objects, only its executable and the dynamic linker stay in the list. So in the debugger,
/// `malloc` and its like mean the application's.
pub fn announce(objects: &[MappedObject]) -> Result<()> {
    // SAFETY: glibc exports the structure, and its links live as long as their objects. The library is a part of glibc
    // that the loader does not use, and it runs no code.
    unsafe {
        let rendezvous = libc::dlsym(libc::RTLD_DEFAULT, c"_r_debug".as_ptr()).cast::<Rendezvous>();
        let rendezvous = rendezvous.as_mut().context("the dynamic linker has no list for debuggers")?;
        let unneeded = libc::dlopen(c"libBrokenLocale.so.1".as_ptr(), libc::RTLD_LAZY);
        ensure!(!unneeded.is_null(), "cannot alert the debugger without glibc's libBrokenLocale.so.1");

        let mut links = Vec::new();
        for (position, own) in std::iter::successors(rendezvous.first.as_ref(), |link| link.next.as_ref()).enumerate() {
            let is_executable = position == 0;
            if is_executable || own.bias == rendezvous.linker {
                links.push(*own);
            }
        }
        links.extend(objects.iter().filter_map(link_for));
        rendezvous.first = chain(links);
        libc::dlclose(unneeded);
    }
    Ok(())
}
