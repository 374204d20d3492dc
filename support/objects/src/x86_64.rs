//! What the relocations of x86-64 mean.

use crate::file::{Content, Relocation, Section};
use object::elf;
use std::ops::Range;

const DISTANCE_BYTES: i64 = 4;

fn is_distance(relocation: &Relocation) -> bool {
    matches!(relocation.kind, elf::R_X86_64_PC32 | elf::R_X86_64_PLT32)
}

/// An instruction's distance counts from the end of its field, so the addend is less than the place that it means.
pub fn bias(source: &Section, relocation: &Relocation) -> i64 {
    if source.content == Content::Code && is_distance(relocation) { DISTANCE_BYTES } else { 0 }
}

/// Whether the program gets to see the address. A branch only goes there, and so does an entry of a table of distances.
pub fn takes_address(source: &Section, relocation: &Relocation) -> bool {
    if !is_distance(relocation) {
        return true;
    }
    // The byte before the distance is an opcode in a branch. Otherwise it selects an operand relative to `rip`.
    let before = source.data.get((relocation.offset as usize).wrapping_sub(1));
    source.content == Content::Code && before.is_some_and(|byte| byte & 0b1100_0111 == 0b101)
}

/// Returns the offsets in the section that a linker may write. It also rewrites the instructions around an indirect access.
pub fn written_by_linker(relocation: &Relocation) -> Range<u64> {
    let offset = relocation.offset;
    match relocation.kind {
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 | elf::R_X86_64_32 | elf::R_X86_64_32S => offset..offset + 4,
        _ => offset.saturating_sub(4)..offset + 12,
    }
}

/// Returns the sum of the symbol's address and the addend, from the bytes that a linker has written `at` that address.
pub fn linked_target(relocation: &Relocation, at: u64, written: &[u8]) -> Option<u64> {
    let short = || Some(i64::from(i32::from_le_bytes(*written.first_chunk()?)));
    match relocation.kind {
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => Some(at.wrapping_add_signed(short()?)),
        elf::R_X86_64_32 | elf::R_X86_64_32S => Some(short()? as u64),
        // Some linkers leave this to the dynamic linker alone.
        elf::R_X86_64_64 => Some(u64::from_le_bytes(*written.first_chunk()?)).filter(|&address| address != 0),
        _ => None,
    }
}
