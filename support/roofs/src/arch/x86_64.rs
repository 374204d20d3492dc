//! The timed loops. They are assembly, so that they are the same in every profile and with every compiler.

use crate::data::{Block, Precision};
use std::arch::{asm, is_x86_feature_detected};

/// This many independent chains of arithmetic keep two units busy that have a latency of six cycles.
const CHAINS: u64 = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Extension {
    Sse2,
    Avx,
    Fma,
    Avx512,
}

/// Vector instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub struct Unit(Extension);

/// Runs `$step` on twelve registers, `$rounds` times. All operands are zero, which no unit takes a slow path for.
macro_rules! chains {
    ($rounds:expr, $clear:literal, $step:expr, $leave:literal) => {
        asm!(
            ".irp r,0,1,2,3,4,5,6,7,8,9,10,11,12,13", $clear, ".endr",
            ".p2align 6", "2:", $step, "dec rcx", "jnz 2b", $leave,
            inout("rcx") $rounds => _, clobber_abi("C"), options(nomem, nostack),
        )
    };
}

/// Every chain multiplies and adds in one instruction.
macro_rules! fused {
    ($rounds:expr, $register:literal, $suffix:literal) => {
        chains!(
            $rounds,
            r"vxorps xmm\r, xmm\r, xmm\r",
            concat!(
                ".irp r,0,1,2,3,4,5,6,7,8,9,10,11\n vfmadd231",
                $suffix,
                " ",
                $register,
                r"\r, ",
                $register,
                "12, ",
                $register,
                "13\n.endr"
            ),
            "vzeroupper"
        )
    };
}

/// Half of the chains multiply and half add, since older cores have a unit for each.
macro_rules! unfused {
    ($rounds:expr, $clear:literal, $multiply:literal, $add:literal, $leave:literal) => {
        chains!(
            $rounds,
            $clear,
            concat!(".irp r,0,1,2,3,4,5\n", $multiply, "\n.endr\n.irp r,6,7,8,9,10,11\n", $add, "\n.endr"),
            $leave
        )
    };
}

/// Runs `$step` at each of `$offsets` in every block, which is at `rdi` in one array and at `rsi` in the other.
macro_rules! sweep {
    ($sums:expr, $terms:expr, $blocks:expr, $passes:expr, $offsets:literal, $step:literal, $leave:literal) => {
        asm!(
            "3:", "mov rdi, r8", "mov rsi, r9", "mov rcx, r10",
            ".p2align 5", "2:", concat!(".irp at,", $offsets), $step, ".endr",
            "add rdi, {size}", "add rsi, {size}", "dec rcx", "jnz 2b", "dec r11", "jnz 3b", $leave,
            size = const size_of::<Block>(),
            in("r8") $sums, in("r9") $terms, in("r10") $blocks, inout("r11") $passes => _,
            clobber_abi("C"), options(nostack),
        )
    };
}

impl Unit {
    /// Returns the units of this processor, the widest last.
    pub fn all() -> Vec<Self> {
        let present = [
            (Extension::Sse2, true),
            (Extension::Avx, is_x86_feature_detected!("avx")),
            (Extension::Fma, is_x86_feature_detected!("avx") && is_x86_feature_detected!("fma")),
            (Extension::Avx512, is_x86_feature_detected!("avx512f")),
        ];
        present.into_iter().filter(|&(_, is_present)| is_present).map(|(extension, _)| Self(extension)).collect()
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Extension::Sse2 => "SSE2",
            Extension::Avx => "AVX",
            Extension::Fma => "AVX with FMA",
            Extension::Avx512 => "AVX-512",
        }
    }

    /// Computes in registers. Returns the floating-point operations done.
    pub fn compute(self, precision: Precision, rounds: u64) -> u64 {
        use {Extension::*, Precision::*};
        assert!(rounds > 0);
        // SAFETY: a `Unit` exists only for instructions that the processor has. The loops end, touch no memory, and
        // change only registers that a call may change.
        unsafe {
            match (self.0, precision) {
                (Sse2, Double) => {
                    unfused!(rounds, r"xorps xmm\r, xmm\r", r"mulpd xmm\r, xmm12", r"addpd xmm\r, xmm13", "")
                }
                (Sse2, Single) => {
                    unfused!(rounds, r"xorps xmm\r, xmm\r", r"mulps xmm\r, xmm12", r"addps xmm\r, xmm13", "")
                }
                (Avx, Double) => unfused!(
                    rounds,
                    r"vxorps xmm\r, xmm\r, xmm\r",
                    r"vmulpd ymm\r, ymm\r, ymm12",
                    r"vaddpd ymm\r, ymm\r, ymm13",
                    "vzeroupper"
                ),
                (Avx, Single) => unfused!(
                    rounds,
                    r"vxorps xmm\r, xmm\r, xmm\r",
                    r"vmulps ymm\r, ymm\r, ymm12",
                    r"vaddps ymm\r, ymm\r, ymm13",
                    "vzeroupper"
                ),
                (Fma, Double) => fused!(rounds, "ymm", "pd"),
                (Fma, Single) => fused!(rounds, "ymm", "ps"),
                (Avx512, Double) => fused!(rounds, "zmm", "pd"),
                (Avx512, Single) => fused!(rounds, "zmm", "ps"),
            }
        }
        let (doubles_per_vector, operations_per_lane) = match self.0 {
            Sse2 => (2, 1),
            Avx => (4, 1),
            Fma => (4, 2),
            Avx512 => (8, 2),
        };
        let lanes = if precision == Double { doubles_per_vector } else { 2 * doubles_per_vector };
        rounds * CHAINS * lanes * operations_per_lane
    }

    /// Adds `terms` to `sums`, `passes` times. Returns the bytes loaded and stored.
    pub fn add(self, sums: &mut [Block], terms: &[Block], passes: u64) -> u64 {
        assert!(sums.len() == terms.len() && !sums.is_empty() && passes > 0);
        let to = sums.as_mut_ptr();
        let from = terms.as_ptr();
        let blocks = terms.len();
        // SAFETY: the processor has the instructions, as above. Each array has `blocks` aligned blocks, and the offsets
        // cover exactly one.
        unsafe {
            match self.0 {
                Extension::Sse2 => sweep!(
                    to,
                    from,
                    blocks,
                    passes,
                    "0,16,32,48,64,80,96,112,128,144,160,176,192,208,224,240",
                    "movapd xmm0, [rdi + \\at]\n addpd xmm0, [rsi + \\at]\n movapd [rdi + \\at], xmm0",
                    ""
                ),
                Extension::Avx | Extension::Fma => sweep!(
                    to,
                    from,
                    blocks,
                    passes,
                    "0,32,64,96,128,160,192,224",
                    "vmovapd ymm0, [rdi + \\at]\n vaddpd ymm0, ymm0, [rsi + \\at]\n vmovapd [rdi + \\at], ymm0",
                    "vzeroupper"
                ),
                Extension::Avx512 => sweep!(
                    to,
                    from,
                    blocks,
                    passes,
                    "0,64,128,192",
                    "vmovapd zmm0, [rdi + \\at]\n vaddpd zmm0, zmm0, [rsi + \\at]\n vmovapd [rdi + \\at], zmm0",
                    "vzeroupper"
                ),
            }
        }
        // Each element takes two loads and a store.
        3 * size_of_val(terms) as u64 * passes
    }
}
