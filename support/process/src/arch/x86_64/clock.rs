//! The time-stamp counter, and a probe of how busy a core is.

use core::arch::asm;
use core::arch::x86_64::{_mm_lfence, _rdtsc};

/// Assembly that leaves the time-stamp counter in `rax`, after all earlier instructions and before all later ones.
/// It overwrites `rdx`. The application and the loader both time a region with it.
#[macro_export]
macro_rules! read_clock {
    () => {
        "lfence\n rdtsc\n lfence\n shl rdx, 32\n or rax, rdx"
    };
}

/// Reads the time-stamp counter after all earlier instructions.
pub fn clock() -> u64 {
    // SAFETY: every x86-64 processor has both instructions.
    unsafe {
        _mm_lfence();
        _rdtsc()
    }
}

/// Returns the cycles from one reading of the [`clock`] to the next. An interrupt may lengthen a batch, so the quickest counts.
pub fn clock_cycles() -> u64 {
    const BATCHES: u64 = 4;
    const READINGS: u64 = 8;
    let time_batch = |_| {
        let first = clock();
        let last = (0..READINGS).fold(first, |_, _| clock());
        last.saturating_sub(first) / READINGS
    };
    (0..BATCHES).map(time_batch).min().unwrap_or_default()
}

/// Returns a figure that doubles while this core's other hardware thread is busy, whatever the clock rate.
///
/// It is the time of instructions that only take issue slots, divided by the time of instructions that wait for each other.
/// Measuring it takes under a millisecond.
pub fn crowding() -> f64 {
    let started = clock();
    // SAFETY: the loop changes only its counter and the flags.
    unsafe {
        asm!(
            ".p2align 6",
            "2:",
            ".rept 60",
            "nop",
            ".endr",
            "dec {0:e}",
            "jnz 2b",
            inout(reg) 80_000 => _,
            options(nomem, nostack),
        );
    }
    let between = clock();
    // SAFETY: the loop changes only its counter, a scratch register and the flags.
    unsafe {
        asm!(
            "2:",
            ".rept 8",
            "imul {1}, {1}",
            ".endr",
            "dec {0:e}",
            "jnz 2b",
            inout(reg) 10_000 => _,
            inout(reg) 3u64 => _,
            options(nomem, nostack),
        );
    }
    (between - started) as f64 / (clock() - between) as f64
}
