//! Makes the branch predictor forget a call.

use std::arch::asm;

/// Fills the branch predictor's history tables with noise, by taking each of 256 branches at random, over and over. The
/// branches are few enough to leave most of the region's code and branch targets in place.
///
/// A Zen 3 needs about a million of them. After an eighth of that, a branchy loop still ran in half of its real time.
pub fn scrub_predictor(seed: u64) {
    // SAFETY: The code touches only the registers that it names.
    unsafe {
        asm!(
            "2:",
            ".rept 8",
            "imul {seed}, {multiplier}",
            "inc {seed}",
            "mov {bits}, {seed}",
            ".rept 32",
            "add {bits}, {bits}",
            "jc 3f",
            "nop",
            "3:",
            ".endr",
            ".endr",
            "dec {rounds}",
            "jnz 2b",
            seed = inout(reg) seed => _,
            multiplier = in(reg) 0x5851_f42d_4c95_7f2d_u64,
            bits = out(reg) _,
            rounds = inout(reg) 4000_u64 => _,
            options(nomem, nostack),
        );
    }
}
