//! Lets exceptions pass through a variant.
//!
//! The captured unwinder asks glibc's `_dl_find_object` which object an address lies in, and that knows no variant. So
//! we replace it. Our function runs on the application's stack and thread-local storage, and must neither wait nor
//! panic.

use crate::libraries::{Libraries, LoadedObject};
use crate::patch::Patch;
use anyhow::Result;
use cere_process::{Addr, ForeignMemory, Lock, Span};

/// The application's loaded objects, and the placed variants.
static OBJECTS: Lock<Vec<LoadedObject>> = Lock::new(Vec::new());

/// The start of glibc's `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: Addr,
    end: Addr,
    link_map: Addr,
    unwind_header: Addr,
}

/// Replaces the captured `_dl_find_object` for good, if the application has one.
pub fn install(memory: ForeignMemory, libraries: &Libraries) -> Result<()> {
    OBJECTS.try_with(|objects| objects.extend(libraries.objects()));
    if let Some(function) = libraries.find("_dl_find_object") {
        Patch::leading_to(memory, function, find_object as *const ()).map_err(anyhow::Error::msg)?.apply();
    }
    Ok(())
}

pub fn add_object(object: LoadedObject) {
    OBJECTS.try_with(|objects| objects.push(object));
}

pub fn remove_object(span: Span) {
    OBJECTS.try_with(|objects| objects.retain(|object| object.span != span));
}

extern "C" fn find_object(address: Addr, result: &mut FoundObject) -> i32 {
    let found = OBJECTS.try_with(|objects| objects.iter().find(|object| object.span.contains(address)).copied());
    let Some(Some(LoadedObject { span, unwind_header })) = found else { return -1 };
    *result = FoundObject { flags: 0, start: span.start, end: span.end, link_map: Addr(0), unwind_header };
    0
}
