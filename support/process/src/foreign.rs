//! Checked access to memory that belongs to the application, and to no Rust value.
//!
//! A capture and a replay map, unmap and overwrite memory at addresses that come from a dump, from the kernel's list of
//! mappings, or from a system call of the application. They do so in about a hundred places. An `unsafe` block at each would
//! repeat one reason that nobody could check there, and a wrong address would silently corrupt our own data.
//!
//! So we divide the address space instead. Our Rust values live in places that are known: this executable or library, and
//! the part of [`heap::OWN`] that holds the allocator's blocks and our own stacks. [`ForeignMemory`] compares every span with
//! those, and refuses one that reaches them. The comparison takes no lock and allocates nothing, so a signal handler may use
//! it. Its safe methods copy bytes and hand out no reference, so no write can change a slice that someone holds.
//!
//! What a comparison cannot establish is that those places are all that matters in this process. That is the promise of
//! [`ForeignMemory::claim`], which is made once in the capture's clone and once in the loader.

use crate::sys::{self, Errno, Result};
use crate::{Access, Addr, Span, arch, heap, raw};
use alloc::vec::Vec;

/// The right to map, unmap, read and write every address that holds nothing of our own.
///
/// A refused change of the mappings fails with `EPERM`, and a refused read or write panics. Reading or writing a page that
/// does not allow it raises `SIGSEGV`, as it would in the application.
#[derive(Clone, Copy)]
pub struct ForeignMemory {
    own_object: Span,
    in_use: &'static [Span],
}

impl ForeignMemory {
    /// `in_use` lists further mappings that our own code needs, such as its C library. They may be read, and not changed.
    ///
    /// # Safety
    /// The allocator must be [`heap::Private`], and whatever else our own code relies on must be in `in_use`. If something has
    /// to stay outside, such as a hook's frame on the application's stack, the holders must leave it intact while it is in use.
    /// No bytes may be read or written through the result while another thread writes them.
    #[inline]
    pub unsafe fn claim(in_use: &'static [Span]) -> Self {
        Self { own_object: arch::own_object(), in_use }
    }

    #[inline]
    fn holds_rust_values(self, span: Span) -> bool {
        span.overlap(heap::RUST_VALUES).is_some() || span.overlap(self.own_object).is_some()
    }

    #[inline]
    fn may_change(self, span: Span) -> bool {
        !self.holds_rust_values(span) && self.in_use.iter().all(|&needed| span.overlap(needed).is_none())
    }

    fn check(self, span: Span) -> Result<()> {
        if self.may_change(span) { Ok(()) } else { Err(Errno::EPERM) }
    }

    #[inline]
    fn source(self, span: Span) -> *const u8 {
        assert!(!self.holds_rust_values(span), "a read of the application's memory reaches our own");
        non_null(span)
    }

    #[inline]
    fn destination(self, span: Span) -> *mut u8 {
        assert!(self.may_change(span), "a write to the application's memory reaches our own");
        non_null(span)
    }

    /// Puts zero pages at `span`, in place of whatever is there.
    pub fn replace(self, span: Span, access: Access) -> Result<()> {
        self.check(span)?;
        // SAFETY: the span holds nothing of ours.
        unsafe { raw::map(span, access) }
    }

    /// Puts zero pages at `span`, or fails with `EEXIST` where something is mapped or the addresses are ours.
    pub fn occupy(self, span: Span, access: Access) -> Result<()> {
        self.check(span).map_err(|_| Errno::EEXIST)?;
        raw::occupy(span, access)
    }

    pub fn unmap(self, span: Span) -> Result<()> {
        self.check(span)?;
        // SAFETY: the span holds nothing of ours.
        unsafe { raw::unmap(span) }
    }

    pub fn protect(self, span: Span, access: Access) -> Result<()> {
        self.check(span)?;
        // SAFETY: the span holds nothing of ours.
        unsafe { raw::protect(span, access) }
    }

    /// Advice that only decides which frames back the pages may be given for any address.
    pub fn advise(self, span: Span, advice: i32) -> Result<()> {
        const MADV_COLLAPSE: i32 = 25;
        let keeps_content = matches!(
            advice,
            libc::MADV_HUGEPAGE
                | libc::MADV_NOHUGEPAGE
                | libc::MADV_POPULATE_READ
                | libc::MADV_POPULATE_WRITE
                | MADV_COLLAPSE
        );
        if !keeps_content {
            self.check(span)?;
        }
        // SAFETY: the advice changes no content, or the span holds nothing of ours.
        unsafe { raw::advise(span, advice) }
    }

    /// Moves the pages of `from` to `to`, which may differ in length, without copying them.
    pub fn relocate(self, from: Span, to: Span) -> Result<()> {
        self.check(from)?;
        self.check(to)?;
        // SAFETY: neither span holds anything of ours.
        unsafe { raw::relocate(from, to) }
    }

    /// Makes a call that rearranges memory, exactly as the application asked for it. Any other call fails with `ENOSYS`.
    pub fn perform(self, number: u64, arguments: [u64; 6]) -> Result<u64> {
        let [start, bytes, new_bytes, flags, new_start, _] = arguments;
        let span = Span::at(Addr(start), bytes);
        let has_flag = |flag: i32| flags as i32 & flag != 0;
        match number as i64 {
            libc::SYS_mmap if has_flag(libc::MAP_FIXED) => self.check(span)?,
            // The kernel chooses a free place.
            libc::SYS_mmap => {}
            libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_madvise => self.check(span)?,
            libc::SYS_mremap => {
                // An old length of zero asks for a second view of the mapping at that address.
                self.check(Span::at(span.start, bytes.max(1)))?;
                if has_flag(libc::MREMAP_FIXED) {
                    self.check(Span::at(Addr(new_start), new_bytes))?;
                }
            }
            _ => return Err(Errno::ENOSYS),
        }
        // SAFETY: the call affects only the spans that were just checked, which hold nothing of ours.
        unsafe { sys::call(number as i64, arguments) }
    }

    /// Lends the bytes at `span` to `reader`, for a caller that cannot afford a copy.
    ///
    /// # Safety
    /// Nothing may change or unmap the span until `reader` returns.
    #[inline]
    pub unsafe fn lend<T>(self, span: Span, reader: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: no Rust value lives in the span, and the caller promises that it stays as it is.
        reader(unsafe { core::slice::from_raw_parts(self.source(span), span.len() as usize) })
    }

    #[inline]
    pub fn read_into(self, from: Addr, into: &mut [u8]) {
        let source = self.source(Span::at(from, into.len() as u64));
        // SAFETY: no Rust value lives at the source. `into` may lie on the application's stack, so the two may overlap.
        unsafe { core::ptr::copy(source, into.as_mut_ptr(), into.len()) }
    }

    #[inline]
    pub fn bytes<const N: usize>(self, from: Addr) -> [u8; N] {
        let mut bytes = [0; N];
        self.read_into(from, &mut bytes);
        bytes
    }

    #[inline]
    pub fn word(self, at: Addr) -> u64 {
        u64::from_ne_bytes(self.bytes(at))
    }

    pub fn append_to(self, span: Span, into: &mut Vec<u8>) {
        // SAFETY: growing a vector changes only our own heap.
        unsafe { self.lend(span, |bytes| into.extend_from_slice(bytes)) }
    }

    pub fn to_vec(self, span: Span) -> Vec<u8> {
        // SAFETY: making a vector changes only our own heap.
        unsafe { self.lend(span, <[u8]>::to_vec) }
    }

    /// Whether the memory at `at` equals `bytes`.
    pub fn holds(self, at: Addr, bytes: &[u8]) -> bool {
        // SAFETY: comparing changes nothing.
        unsafe { self.lend(Span::at(at, bytes.len() as u64), |found| found == bytes) }
    }

    #[inline]
    pub fn write(self, to: Addr, bytes: &[u8]) {
        let destination = self.destination(Span::at(to, bytes.len() as u64));
        // SAFETY: no Rust value lives at the destination, so it does not overlap `bytes` either.
        unsafe { core::ptr::copy_nonoverlapping(bytes.as_ptr(), destination, bytes.len()) }
    }

    #[inline]
    pub fn set_word(self, at: Addr, value: u64) {
        self.write(at, &value.to_ne_bytes());
    }

    pub fn fill(self, span: Span, byte: u8) {
        // SAFETY: no Rust value lives in the span.
        unsafe { core::ptr::write_bytes(self.destination(span), byte, span.len() as usize) }
    }

    /// The source and the destination may overlap.
    pub fn copy(self, from: Span, to: Addr) {
        let source = self.source(from);
        let destination = self.destination(Span::at(to, from.len()));
        // SAFETY: no Rust value lives in either span.
        unsafe { core::ptr::copy(source, destination, from.len() as usize) }
    }

    /// Loads every cache line of `span`.
    pub fn touch(self, span: Span) {
        arch::load_lines(span);
    }

    /// Drops every line of `span` from all caches, by the next [`arch::finish_evictions`].
    pub fn evict(self, span: Span) {
        arch::evict_lines(span);
    }
}

/// Rust allows no access through a null pointer, and no null slice even if it is empty.
#[inline]
fn non_null(span: Span) -> *mut u8 {
    if span.is_empty() {
        return core::ptr::dangling_mut();
    }
    assert!(span.start.0 != 0, "an access to the application's memory goes through a null pointer");
    span.start.pointer()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PAGE;
    use core::alloc::{GlobalAlloc, Layout};
    use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
    use std::panic::catch_unwind;

    static VARIABLE: AtomicU64 = AtomicU64::new(7);

    fn memory(in_use: &'static [Span]) -> ForeignMemory {
        // SAFETY: each test changes only pages that it has mapped itself.
        unsafe { ForeignMemory::claim(in_use) }
    }

    fn assert_cannot_change(memory: ForeignMemory, address: Addr) {
        let page = Span::page_of(address);
        let free = heap::pages(PAGE).unwrap();
        let refused = Err(Errno::EPERM);
        assert_eq!(memory.unmap(page), refused);
        assert_eq!(memory.replace(page, Access::READ_WRITE), refused);
        assert_eq!(memory.protect(page, Access::NONE), refused);
        assert_eq!(memory.advise(page, libc::MADV_DONTNEED), refused);
        assert_eq!(memory.relocate(free, page), refused);
        assert_eq!(memory.relocate(page, free), refused);

        let perform = |number: i64, arguments| memory.perform(number as u64, arguments).map(drop);
        let fixed_map = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED) as u64;
        let fixed_move = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as u64;
        assert_eq!(perform(libc::SYS_munmap, [page.start.0, PAGE, 0, 0, 0, 0]), refused);
        assert_eq!(perform(libc::SYS_mmap, [page.start.0, PAGE, 0, fixed_map, u64::MAX, 0]), refused);
        assert_eq!(perform(libc::SYS_mremap, [free.start.0, PAGE, PAGE, fixed_move, page.start.0, 0]), refused);
        assert_eq!(perform(libc::SYS_uname, [address.0, 0, 0, 0, 0, 0]), Err(Errno::ENOSYS));

        assert!(catch_unwind(|| memory.set_word(address, 0)).is_err());
        assert!(catch_unwind(|| memory.fill(Span::at(address, 8), 0)).is_err());
        assert!(catch_unwind(|| memory.copy(Span::at(free.start, 8), address)).is_err());
    }

    #[test]
    fn our_variables_heap_and_stacks_can_be_neither_read_nor_changed() {
        let memory = memory(&[]);
        // SAFETY: the layout is not empty.
        let block = unsafe { heap::Private.alloc(Layout::new::<u64>()) };
        for address in [Addr::of(&raw const VARIABLE), Addr::of(block), heap::stack(PAGE).unwrap().start] {
            assert_cannot_change(memory, address);
            assert!(catch_unwind(|| memory.word(address)).is_err());
        }
        assert_eq!(VARIABLE.load(Relaxed), 7);
    }

    #[test]
    fn a_mapping_that_is_in_use_can_only_be_read() {
        let pages = heap::pages(2 * PAGE).unwrap();
        let needed = Span::page_of(pages.start + PAGE);
        let memory = memory(vec![needed].leak());
        assert_cannot_change(memory, needed.start);
        assert!(catch_unwind(|| memory.set_word(needed.start - 7, 1)).is_err());
        memory.set_word(needed.start - 8, 1);
        assert_eq!([memory.word(needed.start - 8), memory.word(needed.start)], [1, 0]);
    }

    #[test]
    fn other_pages_can_be_written_copied_and_moved() {
        let memory = memory(&[]);
        let first = heap::pages(PAGE).unwrap();
        let second = heap::pages(PAGE).unwrap();
        memory.write(first.start, b"abcd");
        memory.copy(Span::at(first.start, 4), first.start + 2);
        memory.relocate(first, second).unwrap();
        assert_eq!(memory.to_vec(Span::at(second.start, 6)), b"ababcd");
        assert!(memory.holds(second.start, b"abab") && !memory.holds(second.start, b"abcd"));
        assert_eq!(memory.occupy(second, Access::READ), Err(Errno::EEXIST));
        assert_eq!(memory.occupy(first, Access::READ), Ok(()));
    }
}
