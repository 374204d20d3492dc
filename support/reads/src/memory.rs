//! An allocator with no state and no lock, which is therefore safe in a signal handler and after `fork`.

use cere_process::sys;
use std::alloc::{GlobalAlloc, Layout};

/// Gives each allocation a mapping of its own. The library allocates only the first time that it meets a file.
pub struct Pages;

// SAFETY: a new mapping overlaps nothing, and is aligned to a page, which is more than any type here needs.
unsafe impl GlobalAlloc for Pages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
        // SAFETY: the kernel chooses an unused place.
        let mapped = unsafe { sys::call(libc::SYS_mmap, [0, layout.size() as u64, protection, flags, u64::MAX]) };
        mapped.unwrap_or(0) as *mut u8
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller gives up the block, which is a whole mapping.
        let _ = unsafe { sys::call(libc::SYS_munmap, [block as u64, layout.size() as u64]) };
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let arguments = [block as u64, layout.size() as u64, size as u64, libc::MREMAP_MAYMOVE as u64];
        // SAFETY: the caller gives up the block, which is a whole mapping.
        unsafe { sys::call(libc::SYS_mremap, arguments) }.unwrap_or(0) as *mut u8
    }
}
