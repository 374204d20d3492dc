//! Takes the place of the C library's allocator during the calls whose memory is compared.
//!
//! One temporary block more or less changes the address of every later one, and all of the allocator's own data. So here the
//! captured heap is left as it is. New blocks come from memory of our own, and no address is used twice. What is left at the
//! end can then be [compared block by block](super::pairing).
//!
//! These functions run on the application's stack and thread-local storage, and must not panic.

use super::reference::POISONS;
use crate::difference::Block;
use crate::libraries::Libraries;
use crate::parent::end_with;
use crate::patch::Patch;
use anyhow::{Context, Result};
use cere_process::chunks::usable_bytes;
use cere_process::{Addr, ForeignMemory, Lock, Span, SpanSet, heap};
use cere_replay_protocol::Fault;

/// Memory is taken from the kernel in pieces of at least this size.
const PIECE_BYTES: u64 = 64 << 20;
/// This is also the least gap between two blocks, so that a pointer to the end of one is not taken for the next.
const ALIGNMENT: u64 = 16;
/// A new block is filled with the first of these, and a freed one with the second. Code that relies on either then goes wrong.
pub const UNWRITTEN: u8 = POISONS[0];
const FREED: u8 = 0xdd;

/// What one call has allocated and freed.
#[derive(Default)]
pub struct Blocks {
    /// These are in order of address. Dropping the value unmaps their memory.
    pub new: Vec<Block>,
    /// The blocks of the captured heap that the call has freed.
    pub freed: Vec<Span>,
    pieces: Vec<(Span, ForeignMemory)>,
}

impl Blocks {
    /// Returns the new block that `address` points into, or to the end of.
    pub fn around(&self, address: Addr) -> Option<Block> {
        let after = self.new.partition_point(|block| block.span.start <= address);
        self.new[..after].last().copied().filter(|block| address <= block.span.end)
    }
}

impl Drop for Blocks {
    fn drop(&mut self) {
        for &(piece, memory) in &self.pieces {
            let _ = memory.unmap(piece);
        }
    }
}

struct Allocator {
    memory: ForeignMemory,
    /// The pages of the captured heap that can be read and written.
    open: SpanSet,
    blocks: Blocks,
    unused: Span,
}

static ALLOCATOR: Lock<Option<Allocator>> = Lock::new(None);

fn with_allocator<T: Default>(action: impl FnOnce(&mut Allocator) -> T) -> T {
    ALLOCATOR.with(|allocator| allocator.as_mut().map(action)).unwrap_or_default()
}

impl Allocator {
    fn allocate(&mut self, bytes: u64, alignment: u64, filling: u8) -> Option<Addr> {
        let needed = bytes.checked_add(alignment + 2 * ALIGNMENT)?;
        if self.unused.len() < needed {
            self.unused = heap::pages(needed.max(PIECE_BYTES)).ok()?;
            self.blocks.pieces.push((self.unused, self.memory));
        }
        let span = Span::at(Addr(self.unused.start.0.next_multiple_of(alignment.max(ALIGNMENT))), bytes);
        self.unused.start = span.end + ALIGNMENT;
        self.memory.fill(span, filling);
        self.blocks.new.push(Block { span, is_freed: false });
        Some(span.start)
    }

    fn span_of(&self, start: Addr) -> Span {
        match self.blocks.around(start) {
            Some(block) if block.span.start == start && !block.is_freed => block.span,
            None if self.open.contains(start - 8) => Span::at(start, usable_bytes(self.memory, start)),
            None => end_with(Fault::Strayed("freed a block that the captured call left alone".into())),
            Some(_) => end_with(Fault::Crashed("freed what is no block, or freed a block twice".into())),
        }
    }

    fn free(&mut self, start: Addr) {
        let span = self.span_of(start);
        let Ok(position) = self.blocks.new.binary_search_by_key(&start, |block| block.span.start) else {
            self.open.within(span).for_each(|part| self.memory.fill(part, FREED));
            return self.blocks.freed.push(span);
        };
        self.blocks.new[position].is_freed = true;
        // Whole pages are given back, since a slice may allocate gigabytes in all.
        let inner = Span::new(span.start.page_up(), span.end.page_down().max(span.start.page_up()));
        self.memory.fill(span, FREED);
        let _ = self.memory.advise(inner, libc::MADV_DONTNEED);
    }

    fn reallocate(&mut self, start: Addr, bytes: u64) -> Option<Addr> {
        let new = self.allocate(bytes, ALIGNMENT, UNWRITTEN)?;
        if start != Addr(0) {
            let kept = Span::at(start, self.span_of(start).len().min(bytes));
            let parts = if self.blocks.around(start).is_some() { vec![kept] } else { self.open.within(kept).collect() };
            for part in parts {
                self.memory.copy(part, new + (part.start - start));
            }
            self.free(start);
        }
        Some(new)
    }
}

extern "C" fn malloc(bytes: u64) -> Addr {
    memalign(ALIGNMENT, bytes)
}

extern "C" fn memalign(alignment: u64, bytes: u64) -> Addr {
    with_allocator(|allocator| allocator.allocate(bytes, alignment, UNWRITTEN)).unwrap_or_default()
}

extern "C" fn posix_memalign(result: Addr, alignment: u64, bytes: u64) -> i32 {
    let block = memalign(alignment, bytes);
    with_allocator(|allocator| allocator.memory.set_word(result, block.0));
    if block == Addr(0) { libc::ENOMEM } else { 0 }
}

extern "C" fn calloc(count: u64, bytes: u64) -> Addr {
    with_allocator(|allocator| allocator.allocate(count.checked_mul(bytes)?, ALIGNMENT, 0)).unwrap_or_default()
}

extern "C" fn realloc(block: Addr, bytes: u64) -> Addr {
    with_allocator(|allocator| allocator.reallocate(block, bytes)).unwrap_or_default()
}

extern "C" fn free(block: Addr) {
    if block != Addr(0) {
        with_allocator(|allocator| allocator.free(block));
    }
}

extern "C" fn malloc_usable_size(block: Addr) -> u64 {
    if block == Addr(0) { 0 } else { with_allocator(|allocator| allocator.span_of(block).len()) }
}

/// Runs `call` with our allocator in the place of glibc's. `open` has the captured pages that can be written.
pub fn during<T>(
    memory: ForeignMemory,
    libraries: &Libraries,
    open: SpanSet,
    call: impl FnOnce() -> Result<T>,
) -> Result<Blocks> {
    let own_function = libraries.find("gnu_get_libc_version").context("the program has no glibc")?;
    let glibc =
        libraries.objects().find(|object| object.span.contains(own_function)).context("glibc is not loaded")?.span;
    let ours = [
        ("malloc", malloc as *const ()),
        ("calloc", calloc as _),
        ("realloc", realloc as _),
        ("free", free as _),
        ("memalign", memalign as _),
        ("aligned_alloc", memalign as _),
        ("posix_memalign", posix_memalign as _),
        ("malloc_usable_size", malloc_usable_size as _),
    ];
    let mut patches = Vec::new();
    for (name, replacement) in ours {
        for function in libraries.definitions(name).filter(|&function| glibc.contains(function)) {
            patches.push(Patch::leading_to(memory, function, replacement).map_err(anyhow::Error::msg)?);
        }
    }

    let allocator = Allocator { memory, open, blocks: Blocks::default(), unused: Span::default() };
    ALLOCATOR.with(|state| *state = Some(allocator));
    patches.iter().for_each(Patch::apply);
    let called = call();
    patches.iter().for_each(Patch::remove);
    let mut blocks = ALLOCATOR.with(Option::take).context("the allocator is gone")?.blocks;
    blocks.freed.sort_by_key(|span| span.start);
    called.map(|_| blocks)
}
