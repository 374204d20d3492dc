//! The system calls that rearrange memory, with no check of where.
//!
//! Code that works all over the application's memory uses [`crate::ForeignMemory`], which checks each address. These
//! functions are for a single place that has its own reason to know that the addresses are right.

use crate::sys::{self, Result};
use crate::{Access, Span};

/// The sixth argument of our own memory calls, by which a seccomp filter can know them. None of the calls reads it, and it is
/// a multiple of a page so that an anonymous `mmap` accepts it as an offset.
pub(crate) const OWN_CALL_KEY: u32 = 0x7CE2_E000;

/// # Safety
/// As for [`sys::call`].
unsafe fn call_with_key<const N: usize>(number: i64, arguments: [u64; N]) -> Result<()> {
    let mut all = [0, 0, 0, 0, 0, OWN_CALL_KEY.into()];
    all[..N].copy_from_slice(&arguments);
    // SAFETY: the caller vouches for the call.
    unsafe { sys::call(number, all) }.map(drop)
}

fn arguments_of_mmap(span: Span, access: Access, placement: i32) -> [u64; 5] {
    const NO_FILE: u64 = u64::MAX;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | placement;
    [span.start.0, span.len(), access.0.into(), flags as u64, NO_FILE]
}

/// Puts zero pages at `span`, or fails with `EEXIST` where something is mapped.
pub fn occupy(span: Span, access: Access) -> Result<()> {
    // SAFETY: with this flag the call changes no existing mapping.
    unsafe { call_with_key(libc::SYS_mmap, arguments_of_mmap(span, access, libc::MAP_FIXED_NOREPLACE)) }
}

/// Puts zero pages at `span`, in place of whatever is there.
///
/// # Safety
/// No Rust code may depend on what was there.
pub unsafe fn map(span: Span, access: Access) -> Result<()> {
    // SAFETY: the call affects only `span`, which the caller gives up.
    unsafe { call_with_key(libc::SYS_mmap, arguments_of_mmap(span, access, libc::MAP_FIXED)) }
}

/// # Safety
/// No Rust code may use `span` again.
pub unsafe fn unmap(span: Span) -> Result<()> {
    // SAFETY: the call affects only `span`, which the caller gives up.
    unsafe { call_with_key(libc::SYS_munmap, [span.start.0, span.len()]) }
}

/// # Safety
/// No Rust code may need more than `access` to `span`.
pub unsafe fn protect(span: Span, access: Access) -> Result<()> {
    // SAFETY: the call only takes away access that the caller says is not needed.
    unsafe { call_with_key(libc::SYS_mprotect, [span.start.0, span.len(), access.0.into()]) }
}

/// # Safety
/// If the advice can discard pages, here or in a child, no Rust code may depend on them.
pub unsafe fn advise(span: Span, advice: i32) -> Result<()> {
    // SAFETY: the caller vouches for the advice.
    unsafe { call_with_key(libc::SYS_madvise, [span.start.0, span.len(), advice as u64]) }
}

/// Moves the pages of `from` to `to`, which may differ in length, without copying them.
///
/// # Safety
/// No Rust code may depend on what was in either span.
pub(crate) unsafe fn relocate(from: Span, to: Span) -> Result<()> {
    let flags = if from.start == to.start { 0 } else { libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED };
    // SAFETY: the call affects only the two spans, which the caller gives up.
    unsafe { call_with_key(libc::SYS_mremap, [from.start.0, from.len(), to.len(), flags as u64, to.start.0]) }
}
