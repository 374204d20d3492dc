//! Functions of the loader that replayed code calls. They run on the application's stack and thread storage, so they use
//! no thread-local variable and never panic.

use crate::libraries::{Libraries, Object};
use crate::patch::Patch;
use anyhow::Result;
use cere_process::{Addr, ForeignMemory, Span, SpanSet};
use std::sync::Mutex;

/// The C library's `free`, whose first bytes can be swapped for a jump to ours.
struct Free {
    memory: ForeignMemory,
    patch: Patch,
    writable: SpanSet,
    digest: u64,
}

static FREE: Mutex<Option<Free>> = Mutex::new(None);
/// The loaded objects and the placed variants, for the unwinder.
static OBJECTS: Mutex<Vec<Object>> = Mutex::new(Vec::new());

pub(super) fn with<T, R>(state: &Mutex<T>, action: impl FnOnce(&mut T) -> R) -> Option<R> {
    state.try_lock().ok().map(|mut state| action(&mut state))
}

pub fn install(memory: ForeignMemory, libraries: &Libraries, writable: SpanSet) -> Result<()> {
    let patch = |name, ours| {
        libraries.find(name).map(|at| Patch::leading_to(memory, at, ours).map_err(anyhow::Error::msg)).transpose()
    };
    with(&OBJECTS, |objects| objects.extend(libraries.objects()));
    patch("_dl_find_object", find_object as *const ())?.iter().for_each(|patch| patch.set(true));
    // Only glibc has this name, and only its chunks are known here.
    if let Some(patch) = patch("__libc_free", wipe_and_free as *const ())? {
        with(&FREE, |free| *free = Some(Free { memory, patch, writable, digest: 0 }));
    }
    Ok(())
}

pub fn add_object(object: Object) {
    with(&OBJECTS, |objects| objects.push(object));
}

pub fn remove_object(span: Span) {
    with(&OBJECTS, |objects| objects.retain(|object| object.span != span));
}

/// glibc's `_dl_find_object`, which knows no variant.
extern "C" fn find_object(address: Addr, result: &mut [Addr; 5]) -> i32 {
    let found = with(&OBJECTS, |objects| objects.iter().find(|object| object.span.contains(address)).copied());
    found.flatten().map_or(-1, |Object { span, unwind_index }| {
        *result = [Addr(0), span.start, span.end, Addr(0), unwind_index];
        0
    })
}

fn divert_free(is_ours: bool) -> Option<Addr> {
    let divert = |free: &mut Free| {
        free.patch.set(is_ours);
        free.patch.function
    };
    with(&FREE, |free| free.as_mut().map(divert))?
}

/// What freed memory holds is no result, and differs between variants: an exception leaves code addresses there.
/// Returns a digest of the blocks that `call` freed.
pub fn wiping_freed_memory<T>(call: impl FnOnce() -> Result<T>) -> Result<u64> {
    divert_free(true);
    let called = call();
    divert_free(false);
    let digest = with(&FREE, |free| free.as_mut().map(|free| std::mem::take(&mut free.digest)));
    called.map(|_| digest.flatten().unwrap_or_default())
}

extern "C" fn wipe_and_free(block: Addr) {
    const IS_MAPPED: u64 = 2;
    let wipe = |free: &mut Free| {
        let header = free.memory.word(block - 8);
        free.digest = (free.digest.rotate_left(7) ^ block.0).wrapping_mul(header | 1);
        if header & IS_MAPPED == 0 {
            let usable = Span::at(block, (header & !7).saturating_sub(8));
            free.writable.within(usable).for_each(|part| free.memory.fill(part, 0));
        }
    };
    with(&FREE, |free| free.as_mut().filter(|_| block.0 != 0).map(wipe));
    if let Some(real) = divert_free(false) {
        // SAFETY: that is the address of the captured C library's `free`, which is whole again.
        unsafe { std::mem::transmute::<u64, extern "C" fn(Addr)>(real.0)(block) };
        divert_free(true);
    }
}
