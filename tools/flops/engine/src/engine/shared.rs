//! Memory that both the program and the tracer have mapped. It outlives the program, however that ends.

use super::tracee::Proxy;
use anyhow::{Context, Result};
use cere_process::{Addr, Span};
use memmap2::MmapRaw;
use std::sync::atomic::{AtomicU32, AtomicU64};

pub struct Shared {
    /// Where the program has it.
    pub span: Span,
    own: MmapRaw,
}

pub enum Placement {
    Anywhere,
    Near(Addr),
    Over(Addr),
}

impl Shared {
    pub fn map(proxy: &Proxy, bytes: u32, protection: i32, placement: Placement) -> Result<Self> {
        let map = || {
            let descriptor = proxy.call(libc::SYS_memfd_create, [proxy.gadget.0 + 2, libc::MFD_CLOEXEC.into()])?;
            let path = proxy.tracee.proc_path(format_args!("fd/{descriptor}"));
            let file = std::fs::File::options().read(true).write(true).open(path)?;
            file.set_len(bytes.into())?;
            let (address, fixed) = match placement {
                Placement::Anywhere => (Addr(0), 0),
                Placement::Near(address) => (address, 0),
                Placement::Over(address) => (address, libc::MAP_FIXED),
            };
            let flags = (libc::MAP_SHARED | fixed) as u64;
            let start = proxy.call(libc::SYS_mmap, [address.0, bytes.into(), protection as u64, flags, descriptor])?;
            let shared = Self { span: Span::at(Addr(start), bytes.into()), own: MmapRaw::map_raw(&file)? };
            // The mapping may have replaced the gadget.
            if fixed != 0 {
                shared.write((proxy.gadget - address) as u32, &crate::arch::CALL_GADGET);
            }
            proxy.call(libc::SYS_close, [descriptor])?;
            proxy.call(libc::SYS_madvise, [start, bytes.into(), libc::MADV_DONTDUMP as u64])?;
            anyhow::Ok(shared)
        };
        map().with_context(|| {
            format!("cannot share {} MiB of addresses with it: check `ulimit -v`, `-f` and `-n`, and that it stays dumpable", bytes >> 20)
        })
    }

    fn pointer(&self, offset: u32, bytes: usize) -> *mut u8 {
        assert!(offset as usize + bytes <= self.own.len());
        self.own.as_mut_ptr().wrapping_add(offset as usize)
    }

    /// For bytes that the program does not use yet.
    pub fn write(&self, offset: u32, bytes: &[u8]) {
        // SAFETY: the range is inside the mapping, to which this process holds no reference but atomic ones.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), self.pointer(offset, bytes.len()), bytes.len()) };
    }

    pub fn words(&self, offset: u32, count: usize) -> &[AtomicU64] {
        assert!(offset.is_multiple_of(8));
        // SAFETY: the range is inside the mapping and aligned, and any bits are a valid atomic.
        unsafe { std::slice::from_raw_parts(self.pointer(offset, 8 * count).cast(), count) }
    }

    pub fn word(&self, offset: u32) -> &AtomicU64 {
        &self.words(offset, 1)[0]
    }

    pub fn half_word(&self, offset: u32) -> &AtomicU32 {
        assert!(offset.is_multiple_of(4));
        // SAFETY: as in `words`.
        unsafe { AtomicU32::from_ptr(self.pointer(offset, 4).cast()) }
    }

    pub fn point_link(&self, offset: u32, destination: u32) {
        // SAFETY: `pointer` checks that the four bytes are in the mapping.
        unsafe { crate::arch::point_link(self.pointer(offset, 4), offset, destination) };
    }
}
