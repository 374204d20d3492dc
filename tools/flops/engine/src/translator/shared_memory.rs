//! Memory that both the program and the tracer have mapped. It outlives the program, however that ends.

use super::remote_calls::RemoteCaller;
use crate::arch::{self, CALL_GADGET, GADGET_NAME_OFFSET};
use anyhow::{Context, Result};
use cere_process::{Addr, Span};
use memmap2::MmapRaw;
use std::fs::File;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub struct SharedMemory {
    /// The addresses at which the program has it.
    pub span: Span,
    our_mapping: MmapRaw,
}

/// Says where in the program the memory is to be mapped.
#[derive(Clone, Copy)]
pub enum Placement {
    Anywhere,
    Near(Addr),
    /// It replaces the arena at this address, which holds the caller's gadget.
    OverArena(Addr),
}

impl SharedMemory {
    /// Has the program create an anonymous file and map it with `protection`, and maps the same file here.
    pub fn map(caller: &RemoteCaller, bytes: u32, protection: i32, placement: Placement) -> Result<Self> {
        Self::try_to_map(caller, bytes, protection, placement).with_context(|| {
            format!(
                "cannot share {} MiB of addresses with it: check `ulimit -v`, `-f` and `-n`, and that it stays dumpable",
                bytes >> 20
            )
        })
    }

    fn try_to_map(caller: &RemoteCaller, bytes: u32, protection: i32, placement: Placement) -> Result<Self> {
        let name = caller.gadget + GADGET_NAME_OFFSET;
        let descriptor = caller.call(libc::SYS_memfd_create, &[name.0, libc::MFD_CLOEXEC.into()])?;
        let path = caller.tracee.proc_path(format_args!("fd/{descriptor}"));
        let file = File::options().read(true).write(true).open(path)?;
        file.set_len(bytes.into())?;

        let (address, flags) = match placement {
            Placement::Anywhere => (Addr(0), libc::MAP_SHARED),
            Placement::Near(address) => (address, libc::MAP_SHARED),
            Placement::OverArena(address) => (address, libc::MAP_SHARED | libc::MAP_FIXED),
        };
        let start =
            caller.call(libc::SYS_mmap, &[address.0, bytes.into(), protection as u64, flags as u64, descriptor])?;
        let shared = Self { span: Span::at(Addr(start), bytes.into()), our_mapping: MmapRaw::map_raw(&file)? };
        if let Placement::OverArena(arena) = placement {
            // The mapping has replaced the gadget, which the next calls need.
            shared.write((caller.gadget - arena) as u32, &CALL_GADGET);
        }
        caller.call(libc::SYS_close, &[descriptor])?;
        caller.call(libc::SYS_madvise, &[start, bytes.into(), libc::MADV_DONTDUMP as u64])?;
        Ok(shared)
    }

    /// Returns a pointer to `bytes` bytes at `offset`, and panics unless they are all in the mapping.
    fn checked_pointer(&self, offset: u32, bytes: usize) -> *mut u8 {
        assert!(offset as usize + bytes <= self.our_mapping.len());
        self.our_mapping.as_mut_ptr().wrapping_add(offset as usize)
    }

    /// Writes bytes that the program does not use yet. The write is not atomic.
    pub fn write(&self, offset: u32, bytes: &[u8]) {
        let destination = self.checked_pointer(offset, bytes.len());
        // SAFETY: the range is inside the mapping, to which this process holds no reference but atomic ones.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), destination, bytes.len()) };
    }

    pub fn words(&self, offset: u32, count: usize) -> &[AtomicU64] {
        assert!(offset.is_multiple_of(8));
        let first = self.checked_pointer(offset, 8 * count);
        // SAFETY: the range is inside the mapping and aligned, and any bits are a valid atomic.
        unsafe { std::slice::from_raw_parts(first.cast(), count) }
    }

    pub fn word(&self, offset: u32) -> &AtomicU64 {
        &self.words(offset, 1)[0]
    }

    pub fn half_word(&self, offset: u32) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        let pointer = self.checked_pointer(offset, 4);
        // SAFETY: the four bytes are inside the mapping and aligned, and any bits are a valid atomic.
        unsafe { AtomicU32::from_ptr(pointer.cast()) }
    }

    /// Points the link at `offset` to `destination`, another offset. Running threads may be using the link.
    pub fn point_link(&self, offset: u32, destination: u32) {
        let link = self.checked_pointer(offset, 4);
        // SAFETY: the four bytes are inside our mapping, which is writable.
        unsafe { arch::point_link(link, offset, destination) };
    }
}
