//! The size of the caches, and moving lines into and out of them.
//!
//! Loading or evicting a line changes no value, so both are safe at any address. One that is not readable raises `SIGSEGV`.

use crate::Span;
use core::arch::asm;
use core::arch::x86_64::{__cpuid_count, _mm_mfence, CpuidResult};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub const CACHE_LINE: usize = 64;

fn lines(span: Span) -> impl Iterator<Item = u64> {
    (span.start.0..span.end.0).step_by(CACHE_LINE)
}

pub(crate) fn load_lines(span: Span) {
    for line in lines(span) {
        // SAFETY: the instruction writes only a scratch register, and Rust never sees the byte.
        unsafe { asm!("movzx {:e}, byte ptr [{}]", out(reg) _, in(reg) line, options(nostack, preserves_flags)) };
    }
}

/// The lines are only sure to be gone after [`finish_evictions`].
pub(crate) fn evict_lines(span: Span) {
    let has_quick_flush = has_clflushopt();
    for line in lines(span) {
        if has_quick_flush {
            // SAFETY: the processor has the instruction, and it changes no value.
            unsafe { asm!("clflushopt [{}]", in(reg) line, options(nostack)) };
        } else {
            // SAFETY: every x86-64 processor has the instruction, and it changes no value.
            unsafe { asm!("clflush [{}]", in(reg) line, options(nostack)) };
        }
    }
}

/// Waits until all lines that were evicted have left the caches.
pub fn finish_evictions() {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { _mm_mfence() }
}

/// The answer is remembered, because `cpuid` takes microseconds in a virtual machine.
fn has_clflushopt() -> bool {
    const ASKED: u32 = 1;
    const CLFLUSHOPT: u32 = 1 << 23;
    static FLAGS: AtomicU32 = AtomicU32::new(0);
    if FLAGS.load(Relaxed) == 0 {
        FLAGS.store(__cpuid_count(7, 0).ebx | ASKED, Relaxed);
    }
    FLAGS.load(Relaxed) & CLFLUSHOPT != 0
}

/// The size of the largest cache that a core has to itself.
///
/// We ask in two ways and take the larger answer. Older AMD processors list no caches, and in the extended leaf of `cpuid` a
/// Skylake Xeon reports 256 KiB for its 1 MiB.
pub fn core_cache_bytes() -> u64 {
    let kibibytes = u64::from(__cpuid_count(0x8000_0006, 0).ecx >> 16);
    (kibibytes.max(256) << 10).max(cache_bytes(2).unwrap_or(0))
}

/// The size of the cache that a core shares with others, if the processor lists one.
pub fn shared_cache_bytes() -> Option<u64> {
    cache_bytes(3)
}

fn cache_bytes(level: u32) -> Option<u64> {
    const INTEL_LEAF: u32 = 4;
    const AMD_LEAF: u32 = 0x8000_001d;
    let leaf = if __cpuid_count(0x8000_0000, 0).eax >= AMD_LEAF { AMD_LEAF } else { INTEL_LEAF };
    let mut caches = (0..8).map(|index| __cpuid_count(leaf, index)).take_while(|cache| cache.eax & 31 != 0);
    caches.find(|cache| cache.eax >> 5 & 7 == level).map(listed_bytes)
}

/// `cpuid` gives each dimension of a cache less one.
fn listed_bytes(cache: CpuidResult) -> u64 {
    let ways = u64::from(cache.ebx >> 22) + 1;
    let partitions = u64::from(cache.ebx >> 12 & 1023) + 1;
    let line_bytes = u64::from(cache.ebx & 4095) + 1;
    let sets = u64::from(cache.ecx) + 1;
    ways * partitions * line_bytes * sets
}

#[cfg(test)]
mod tests {
    fn least_bytes_by_kernel(index: u32) -> Option<u64> {
        let path = |core| format!("/sys/devices/system/cpu/cpu{core}/cache/index{index}/size");
        let sizes = (0..).map_while(|core| std::fs::read_to_string(path(core)).ok());
        sizes.map(|size| size.trim().trim_end_matches('K').parse::<u64>().unwrap() << 10).min()
    }

    #[test]
    fn no_cache_is_smaller_than_the_kernel_says() {
        assert!(super::core_cache_bytes() >= least_bytes_by_kernel(2).unwrap_or(256 << 10));
        assert!(super::shared_cache_bytes().unwrap_or(u64::MAX) >= least_bytes_by_kernel(3).unwrap_or(0));
    }
}
