//! Where translated code finds things: in its thread's area, which the GS segment points at, and in the arena.

/// A word for each general register, which holds the program's value while translated code borrows the register.
pub const SAVED: u32 = 0;
/// The program's next instruction, during an indirect branch or on the way to a trap.
pub const TARGET: u32 = 128;
/// What was last added to a variable counter.
pub const AMOUNT: u32 = 136;
pub const MASK: u32 = 144;
pub const TILE_CONFIGURATION: u32 = 192;
const BIT_COUNTS: u32 = 256;
const COUNTERS: u32 = 2048;
pub const AREA_BYTES: u32 = 32 << 20;
pub const MOST_COUNTERS: u32 = (AREA_BYTES - COUNTERS) / 8;

pub fn saved(register_number: usize) -> u32 {
    SAVED + 8 * register_number as u32
}

pub fn counter(index: u32) -> u32 {
    COUNTERS + 8 * index
}

/// A table of how many of a byte's lowest `bits` are set, for 1, 2, 4 or 8. `popcnt` would change the flags.
pub fn bit_counts(bits: u16) -> u32 {
    BIT_COUNTS + 256 * bits.ilog2()
}

/// What a new area must hold: offsets and bytes.
pub fn area_constants() -> impl Iterator<Item = (u32, Vec<u8>)> {
    [1, 2, 4, 8]
        .into_iter()
        .map(|bits| (bit_counts(bits), (0..256u32).map(|byte| (byte % (1 << bits)).count_ones() as u8).collect()))
}

/// Traps when an indirect branch finds no entry. It is at zero, so that the table starts out pointing at it.
pub const LOOKUP_TRAP: u32 = 0;
/// Traps when a direct branch's target has no valid translation.
pub const LINK_TRAP: u32 = 64;
/// Faults in place of an instruction that cannot be fetched.
pub const FAULT: u32 = 128;
/// Makes a system call for the tracer.
pub const GADGET: u32 = 192;
/// For each value of an address's low 16 bits, the offset of the first entry that an indirect branch tries.
pub const TABLE: u32 = 4096;
pub const CODE: u32 = TABLE + (4 << 16);
pub const ARENA_BYTES: u32 = 512 << 20;
