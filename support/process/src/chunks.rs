//! Reads the size that the captured C library keeps before each block of its heap.

use crate::{Addr, ForeignMemory, PAGE};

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

/// Returns the size of the block at an address that may hold none. `word` reads memory.
pub fn block_bytes(block: Addr, word: impl FnOnce(u64) -> Option<u64>) -> Option<u64> {
    let header = word(block.0.checked_sub(HEADER_BYTES)?)?;
    is_header(header, block).then(|| usable_by(header))
}

/// Tells whether glibc could have put `header` before a block at that address.
fn is_header(header: u64, block: Addr) -> bool {
    const LEAST_CHUNK: u64 = 32;
    const LARGEST_CHUNK: u64 = 1 << 40;
    let alignment = if header & HAS_OWN_MAPPING == 0 { 2 * HEADER_BYTES } else { PAGE };
    let chunk = header & !FLAGS;
    block.0.is_multiple_of(2 * HEADER_BYTES)
        && chunk.is_multiple_of(alignment)
        && (LEAST_CHUNK..LARGEST_CHUNK).contains(&chunk)
}
