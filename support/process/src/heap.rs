//! Memory of our own, far from the application's.
//!
//! Everything that the preloaded library and the loader allocate lies in [`OWN`], a range that neither the kernel nor
//! a C library chooses by itself. So the application's `mmap` calls return what they would without us, and one range
//! check keeps our buffers out of dumps. Addresses are handed out once and never reused.

use crate::sys::{self, Errno, File, Result};
use crate::{Access, Addr, ForeignMemory, PAGE, Span};
use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub const OWN: Span = Span::new(Addr(0x3800_0000_0000), Addr(0x4c00_0000_0000));

const HUGE_PAGE: u64 = 2 << 20;
/// Allocations from this size up get a mapping each, and are really freed.
const LARGE: usize = 32 << 10;
const BLOCK: u64 = 1 << 20;

static NEXT_FREE: AtomicU64 = AtomicU64::new(OWN.start.0);
/// Where the next small allocation goes. On a block's boundary, the block is used up.
static CURSOR: AtomicU64 = AtomicU64::new(0);

fn own_memory() -> ForeignMemory {
    // SAFETY: used only on addresses fresh from `reserve`, or that their owner has given back.
    unsafe { ForeignMemory::claim() }
}

/// Sets unused addresses aside, unmapped, at the same offset in a huge page as `like`, so that moving pages between
/// the two moves whole page tables.
pub fn reserve(like: Span) -> Result<Span> {
    let offset = like.start.0 % HUGE_PAGE;
    let start = NEXT_FREE.fetch_add((offset + like.len() + PAGE).next_multiple_of(HUGE_PAGE), Relaxed);
    let span = Span::at(Addr(start + offset), like.len());
    if span.end <= OWN.end { Ok(span) } else { Err(Errno::ENOMEM) }
}

/// Maps zero pages that nothing else uses.
pub fn pages(bytes: u64) -> Result<Span> {
    let span = reserve(Span::at(Addr(0), bytes).whole_pages())?;
    own_memory().occupy(span, Access::READ_WRITE)?;
    Ok(span)
}

/// Part of a file, mapped as words. A store reaches the file however the process ends, and needs no descriptor.
pub struct SharedWords(Span);

impl SharedWords {
    pub fn map(file: &File, first_word: u64, words: u64) -> Result<Self> {
        let span = reserve(Span::at(Addr(0), words * 8))?;
        file.allocate(first_word * 8, span.len())?;
        let flags = (libc::MAP_SHARED | libc::MAP_FIXED_NOREPLACE) as u64;
        let arguments =
            [span.start.0, span.len(), Access::READ_WRITE.0.into(), flags, file.descriptor(), first_word * 8];
        // SAFETY: the addresses are fresh from `reserve`.
        unsafe { sys::call(libc::SYS_mmap, arguments) }?;
        let mapped = Self(span);
        // Take the page faults now, and not while a region is being timed.
        mapped.iter().step_by(PAGE as usize / 8).for_each(|word| word.store(0, Relaxed));
        Ok(mapped)
    }
}

impl core::ops::Deref for SharedWords {
    type Target = [AtomicU64];
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the span stays mapped, writable and aligned for as long as `self` lives.
        unsafe { core::slice::from_raw_parts(self.0.start.pointer(), self.0.len() as usize / 8) }
    }
}

impl Drop for SharedWords {
    fn drop(&mut self) {
        let _ = own_memory().unmap(self.0);
    }
}

/// An allocator that takes no lock, so a signal handler or a cloned child may use it. It never reuses small blocks.
pub struct Private;

// SAFETY: each allocation is a range of zero pages that was handed out exactly once, by an atomic step.
unsafe impl GlobalAlloc for Private {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let (size, align) = (layout.size() as u64, layout.align() as u64);
        if layout.size() >= LARGE {
            return pages(size).map_or(core::ptr::null_mut(), |span| span.start.pointer());
        }
        loop {
            let cursor = CURSOR.load(Relaxed);
            let mut start = cursor.next_multiple_of(align);
            if start + size > cursor.next_multiple_of(BLOCK) {
                let Ok(block) = pages(BLOCK) else { return core::ptr::null_mut() };
                start = block.start.0;
            }
            if CURSOR.compare_exchange(cursor, start + size, Relaxed, Relaxed).is_ok() {
                return start as *mut u8;
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the same contract. Memory that is never reused is zero.
        unsafe { self.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if layout.size() >= LARGE {
            let _ = own_memory().unmap(Span::at(Addr::of(pointer), layout.size() as u64));
        }
    }
}
