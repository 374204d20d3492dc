//! Memory of our own, far from the application's.
//!
//! Everything that the preloaded library and the loader allocate lies in [`OWN`], a range that neither the kernel nor
//! a C library chooses by itself. So the application's `mmap` calls return what they would without us, and one range
//! check keeps our buffers out of dumps. Addresses are handed out once and never reused.
//!
//! The range has two parts. Rust values live in the first, which [`crate::ForeignMemory`] refuses to touch. The second has
//! the plain [`pages`] that we fill with code or data for the application.

use crate::sys::{self, Errno, File, Result};
use crate::{Access, Addr, PAGE, Span, raw};
use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const OWN: Span = Span::new(Addr(0x3800_0000_0000), Addr(0x4c00_0000_0000));
/// The part of [`OWN`] for the allocator's blocks, our own stacks and mapped files.
pub(crate) const RUST_VALUES: Span = Span::new(OWN.start, Addr(0x4800_0000_0000));

const HUGE_PAGE: u64 = 2 << 20;
const WORD: u64 = size_of::<AtomicU64>() as u64;

/// A range from which addresses are handed out in order.
struct Range {
    next: AtomicU64,
    end: Addr,
}

static FOR_RUST_VALUES: Range = Range { next: AtomicU64::new(RUST_VALUES.start.0), end: RUST_VALUES.end };
static FOR_PLAIN_PAGES: Range = Range { next: AtomicU64::new(RUST_VALUES.end.0), end: OWN.end };

impl Range {
    /// Sets addresses aside without mapping them. They start at a huge page, and at least one unmapped page follows them.
    fn reserve(&self, bytes: u64) -> Result<Span> {
        // A larger step could carry the counter around, and so hand out addresses again.
        if bytes > OWN.len() {
            return Err(Errno::ENOMEM);
        }
        let step = (bytes + PAGE).next_multiple_of(HUGE_PAGE);
        let span = Span::at(Addr(self.next.fetch_add(step, Relaxed)), bytes);
        if span.end <= self.end { Ok(span) } else { Err(Errno::ENOMEM) }
    }

    fn map(&self, bytes: u64) -> Result<Span> {
        let span = self.reserve(Addr(bytes).page_up().0)?;
        raw::occupy(span, Access::READ_WRITE)?;
        Ok(span)
    }
}

/// Maps zero pages that nothing else uses. They are for plain bytes, and [`crate::ForeignMemory`] can reach them.
pub fn pages(bytes: u64) -> Result<Span> {
    FOR_PLAIN_PAGES.map(bytes)
}

/// Maps a stack for our own functions, which [`crate::ForeignMemory`] cannot reach.
pub fn stack(bytes: u64) -> Result<Span> {
    FOR_RUST_VALUES.map(bytes)
}

/// Sets addresses aside for stacks that are mapped later.
pub(crate) fn reserve_stacks(bytes: u64) -> Result<Span> {
    FOR_RUST_VALUES.reserve(bytes)
}

/// Part of a file, mapped as words. A store reaches the file however the process ends, and needs no descriptor.
pub struct SharedWords(Span);

impl SharedWords {
    /// Makes the file long enough, and maps `words` words of it. They must be new, and the first must start a page.
    pub fn map(file: &File, first_word: u64, words: u64) -> Result<Self> {
        let offset = first_word * WORD;
        let span = FOR_RUST_VALUES.reserve(words * WORD)?;
        file.allocate(offset, span.len())?;
        let flags = (libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE) as u64;
        let arguments = [span.start.0, span.len(), Access::READ_WRITE.0.into(), flags, file.descriptor(), offset];
        // SAFETY: with these flags the call changes no existing mapping.
        unsafe { sys::call(libc::SYS_mmap, arguments) }?;
        let mapped = Self(span);
        // We take the page faults now, and not while a region is being timed.
        for word in mapped.iter().step_by((PAGE / WORD) as usize) {
            word.store(0, Relaxed);
        }
        Ok(mapped)
    }
}

impl core::ops::Deref for SharedWords {
    type Target = [AtomicU64];
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the span stays mapped, writable and aligned for as long as `self` lives.
        unsafe { core::slice::from_raw_parts(self.0.start.pointer(), (self.0.len() / WORD) as usize) }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        // SAFETY: the words are only reached through `self`.
        let _ = unsafe { raw::unmap(self.0) };
    }
}

/// An allocator that takes no lock, so a signal handler or a cloned child may use it. It never reuses small allocations.
pub struct Private;

/// An allocation of this size or more gets a mapping of its own, and is really freed.
const LARGE: usize = 32 << 10;
/// Smaller allocations are cut from blocks of this size.
const BLOCK: u64 = 1 << 20;
/// The address for the next small allocation. If it is a multiple of [`BLOCK`], the block is used up.
static CURSOR: AtomicU64 = AtomicU64::new(0);

fn allocate_small(bytes: u64, alignment: u64) -> Result<Addr> {
    loop {
        let cursor = CURSOR.load(Relaxed);
        let mut start = cursor.next_multiple_of(alignment);
        if start + bytes > cursor.next_multiple_of(BLOCK) {
            start = FOR_RUST_VALUES.map(BLOCK)?.start.0;
        }
        if CURSOR.compare_exchange(cursor, start + bytes, Relaxed, Relaxed).is_ok() {
            return Ok(Addr(start));
        }
    }
}

// SAFETY: each allocation is a range of zeros that was handed out exactly once, by an atomic step.
unsafe impl GlobalAlloc for Private {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let bytes = layout.size() as u64;
        let start = if layout.size() >= LARGE {
            FOR_RUST_VALUES.map(bytes).map(|span| span.start)
        } else {
            allocate_small(bytes, layout.align() as u64)
        };
        start.map_or(core::ptr::null_mut(), Addr::pointer)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the two methods have the same contract, and memory that is never reused is zero.
        unsafe { self.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if layout.size() >= LARGE {
            // SAFETY: the caller gives up the allocation, which is a mapping of its own.
            let _ = unsafe { raw::unmap(Span::at(Addr::of(pointer), layout.size() as u64)) };
        }
    }
}
