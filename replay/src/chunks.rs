//! Reads the size that the captured C library keeps before each block of its heap.

use cere_process::{Addr, ForeignMemory};

// glibc keeps a word before each block. It holds the chunk's size, which includes that word, and three flags.
pub const HEADER_BYTES: u64 = 8;
const FLAGS: u64 = 7;
pub const HAS_OWN_MAPPING: u64 = 2;

/// Returns the size of the block that has this word before it. A chunk with a mapping of its own has a second word.
pub fn usable_by(header: u64) -> u64 {
    let words = if header & HAS_OWN_MAPPING == 0 { 1 } else { 2 };
    (header & !FLAGS).saturating_sub(words * HEADER_BYTES)
}

pub fn usable_bytes(memory: ForeignMemory, block: Addr) -> u64 {
    usable_by(memory.word(block - HEADER_BYTES))
}

/// Tells whether glibc could have put `header` before a block at that address.
pub fn is_header(header: u64, block: Addr) -> bool {
    const LEAST_CHUNK: u64 = 32;
    const LARGEST_CHUNK: u64 = 1 << 40;
    let alignment = if header & HAS_OWN_MAPPING == 0 { 2 * HEADER_BYTES } else { cere_process::PAGE };
    let chunk = header & !FLAGS;
    block.0.is_multiple_of(2 * HEADER_BYTES)
        && chunk.is_multiple_of(alignment)
        && (LEAST_CHUNK..LARGEST_CHUNK).contains(&chunk)
}
