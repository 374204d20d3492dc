//! Rearranging memory that belongs to the application and to no Rust value.

use crate::sys::{self, Result};
use crate::{Addr, Span};
use serde::{Deserialize, Serialize};

/// Page protection, in the kernel's bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access(pub u8);

impl Access {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const READ_WRITE: Self = Self(3);

    pub fn readable(self) -> bool {
        self.0 & 1 != 0
    }

    pub fn writable(self) -> bool {
        self.0 & 2 != 0
    }

    pub fn executable(self) -> bool {
        self.0 & 4 != 0
    }
}

/// The right to map, unmap, read and write the application's addresses.
#[derive(Clone, Copy)]
pub struct ForeignMemory(());

/// The sixth argument of our own memory calls, which none of them reads. As a page's offset, an anonymous `mmap` takes it.
pub(crate) const OWN_CALL_KEY: u32 = 0x7CE2_E000;

const ANONYMOUS: i32 = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

impl ForeignMemory {
    /// # Safety
    /// The holder may pass only addresses at which no Rust value lives, and nothing else may use them meanwhile.
    /// What it reads or writes must be mapped with that access.
    pub unsafe fn claim() -> Self {
        Self(())
    }

    /// Makes a memory call exactly as the application asked for it.
    pub fn call<const N: usize>(self, number: i64, arguments: [u64; N]) -> Result<u64> {
        let mut all = [0, 0, 0, 0, 0, OWN_CALL_KEY.into()];
        all[..N].copy_from_slice(&arguments);
        // SAFETY: by the contract of `claim`, the addresses hold no Rust value.
        unsafe { sys::call(number, all) }
    }

    fn map_with(self, span: Span, access: Access, flags: i32) -> Result<()> {
        let arguments = [span.start.0, span.len(), access.0.into(), (ANONYMOUS | flags) as u64, u64::MAX];
        self.call(libc::SYS_mmap, arguments).map(drop)
    }

    /// Puts zero pages at `span`, in place of whatever is there.
    pub fn replace(self, span: Span, access: Access) -> Result<()> {
        self.map_with(span, access, libc::MAP_FIXED)
    }

    /// Puts zero pages at `span`, or fails with `EEXIST` where something is mapped.
    pub fn occupy(self, span: Span, access: Access) -> Result<()> {
        self.map_with(span, access, libc::MAP_FIXED_NOREPLACE)
    }

    pub fn unmap(self, span: Span) -> Result<()> {
        self.call(libc::SYS_munmap, [span.start.0, span.len()]).map(drop)
    }

    pub fn protect(self, span: Span, access: Access) -> Result<()> {
        self.call(libc::SYS_mprotect, [span.start.0, span.len(), access.0.into()]).map(drop)
    }

    pub fn advise(self, span: Span, advice: i32) -> Result<()> {
        self.call(libc::SYS_madvise, [span.start.0, span.len(), advice as u64]).map(drop)
    }

    /// Moves the pages of `from` to `to`, which may differ in length, without copying them.
    pub fn relocate(self, from: Span, to: Span) -> Result<()> {
        let flags = if from.start == to.start { 0 } else { libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED };
        self.call(libc::SYS_mremap, [from.start.0, from.len(), to.len(), flags as u64, to.start.0]).map(drop)
    }

    /// Lends the bytes at `span` to `reader`.
    pub fn read<T>(self, span: Span, reader: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: by the contract of `claim`, the span is readable and nothing writes to it meanwhile.
        reader(unsafe { core::slice::from_raw_parts(span.start.pointer(), span.len() as usize) })
    }

    pub fn write(self, to: Addr, bytes: &[u8]) {
        // SAFETY: by the contract of `claim`, the destination is writable and is no Rust value, so it is not `bytes`.
        unsafe { core::ptr::copy_nonoverlapping(bytes.as_ptr(), to.pointer(), bytes.len()) }
    }

    pub fn fill(self, span: Span, byte: u8) {
        // SAFETY: by the contract of `claim`, the span is writable and is no Rust value.
        unsafe { core::ptr::write_bytes(span.start.pointer::<u8>(), byte, span.len() as usize) }
    }

    pub fn copy(self, from: Span, to: Addr) {
        self.read(from, |bytes| self.write(to, bytes));
    }

    /// Loads every cache line of `span`.
    pub fn touch(self, span: Span) {
        for line in (span.start.0..span.end.0).step_by(crate::arch::CACHE_LINE) {
            // SAFETY: by the contract of `claim`, the span is readable.
            unsafe { Addr(line).pointer::<u8>().read_volatile() };
        }
    }

    /// Drops every line of `span` from all caches, by the next [`crate::arch::finish_evictions`].
    pub fn evict(self, span: Span) {
        // SAFETY: by the contract of `claim`, the span is readable.
        unsafe { crate::arch::flush(span) }
    }
}
