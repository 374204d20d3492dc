//! Functions of the loader that replayed code calls. They run on the application's stack and thread storage, so they use
//! no thread-local variable and never panic.

use crate::libraries::{Libraries, Object};
use crate::patch::Patch;
use anyhow::Result;
use cere_process::{Addr, ForeignMemory, PAGE, Span, SpanSet};
use std::collections::BTreeMap;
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
static FLOATS: Mutex<Floats> = Mutex::new(Floats(BTreeMap::new()));

fn with<T, R>(state: &Mutex<T>, action: impl FnOnce(&mut T) -> R) -> Option<R> {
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
        let header = free.memory.read(Span::at(block - 8, 8), |bytes| bytes.try_into().map_or(0, u64::from_ne_bytes));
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

/// For each four bytes, by page: 4 for a `float`, 8 and 9 for the halves of a `double`, and otherwise 0.
#[derive(Default)]
pub struct Floats(BTreeMap<Addr, Vec<u8>>);

impl Floats {
    fn get(&self, address: Addr) -> u8 {
        self.0.get(&address.page_down()).map_or(0, |marks| marks[(address.0 % PAGE / 4) as usize])
    }

    fn set(&mut self, address: Addr, mark: u8) {
        if mark != 0 || self.0.contains_key(&address.page_down()) {
            let marks = self.0.entry(address.page_down()).or_insert_with(|| vec![0; PAGE as usize / 4]);
            marks[(address.0 % PAGE / 4) as usize] = mark;
        }
    }

    /// The number that the byte at `address` was last stored as a part of.
    pub fn around(&self, address: Addr) -> Option<Span> {
        let quad = Addr(address.0 & !3);
        match [quad - 4, quad, quad + 4].map(|at| self.get(at)) {
            [_, 4, _] => Some(Span::at(quad, 4)),
            [_, 8, 9] => Some(Span::at(quad, 8)),
            [8, 9, _] => Some(Span::at(quad - 4, 8)),
            _ => None,
        }
    }

    /// `mark` says what lies at each offset. A write that is not aligned to four bytes counts as no number.
    fn write(&mut self, to: Addr, bytes: u64, mark: impl Fn(&Self, u64) -> u8) {
        for quad in (to.0 & !3..to.0 + bytes).step_by(4).map(Addr) {
            let is_whole = to.0.is_multiple_of(4) && quad + 4 <= to + bytes;
            self.set(quad, if is_whole { mark(self, quad - to) } else { 0 });
        }
    }
}

pub fn on_store() -> Addr {
    extern "C" fn hook(to: Addr, bytes: u64, width: u64) {
        with(&FLOATS, |floats| floats.write(to, bytes, |_, at| width as u8 + u8::from(width == 8 && at % 8 == 4)));
    }
    Addr::of(hook as *const ())
}

pub fn on_copy() -> Addr {
    extern "C" fn hook(to: Addr, from: Addr, bytes: u64) {
        let mark = |floats: &Floats, at| if from.0.is_multiple_of(4) { floats.get(from + at) } else { 0 };
        with(&FLOATS, |floats| floats.write(to, bytes, mark));
    }
    Addr::of(hook as *const ())
}

pub fn take_floats() -> Floats {
    with(&FLOATS, std::mem::take).unwrap_or_default()
}
