//! The instruction-set extensions that a processor has. A dump may only be replayed where its code's extensions exist.

use core::arch::x86_64::__cpuid_count;
use serde::{Deserialize, Serialize};

/// The extensions of one processor, as bits in the order of `EXTENSIONS`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Features(pub u64);

/// An extension, and the place in `cpuid`'s answers that says whether it is there.
struct Extension {
    name: &'static str,
    leaf: u32,
    register: Register,
    bit: u32,
}

enum Register {
    Ebx,
    Ecx,
    Edx,
}

const fn extension(name: &'static str, leaf: u32, register: Register, bit: u32) -> Extension {
    Extension { name, leaf, register, bit }
}

const EXTENDED_LEAF: u32 = 0x8000_0001;

/// Dumps store positions in this list, so a new extension must go at its end.
const EXTENSIONS: &[Extension] = &[
    extension("sse3", 1, Register::Ecx, 0),
    extension("pclmul", 1, Register::Ecx, 1),
    extension("ssse3", 1, Register::Ecx, 9),
    extension("fma", 1, Register::Ecx, 12),
    extension("sse4.1", 1, Register::Ecx, 19),
    extension("sse4.2", 1, Register::Ecx, 20),
    extension("movbe", 1, Register::Ecx, 22),
    extension("popcnt", 1, Register::Ecx, 23),
    extension("aes", 1, Register::Ecx, 25),
    extension("avx", 1, Register::Ecx, 28),
    extension("f16c", 1, Register::Ecx, 29),
    extension("bmi", 7, Register::Ebx, 3),
    extension("avx2", 7, Register::Ebx, 5),
    extension("bmi2", 7, Register::Ebx, 8),
    extension("rtm", 7, Register::Ebx, 11),
    extension("avx512f", 7, Register::Ebx, 16),
    extension("avx512dq", 7, Register::Ebx, 17),
    extension("adx", 7, Register::Ebx, 19),
    extension("avx512cd", 7, Register::Ebx, 28),
    extension("sha", 7, Register::Ebx, 29),
    extension("avx512bw", 7, Register::Ebx, 30),
    extension("avx512vl", 7, Register::Ebx, 31),
    extension("avx512vbmi", 7, Register::Ecx, 1),
    extension("gfni", 7, Register::Ecx, 8),
    extension("vaes", 7, Register::Ecx, 9),
    extension("avx512vnni", 7, Register::Ecx, 11),
    extension("avx512fp16", 7, Register::Edx, 23),
    extension("amx", 7, Register::Edx, 24),
    extension("lzcnt", EXTENDED_LEAF, Register::Ecx, 5),
    extension("sse4a", EXTENDED_LEAF, Register::Ecx, 6),
    extension("fma4", EXTENDED_LEAF, Register::Ecx, 16),
];

impl Features {
    pub fn current() -> Self {
        let mut bits = 0;
        for leaf in [1, 7, EXTENDED_LEAF] {
            let answer = __cpuid_count(leaf, 0);
            for (index, extension) in EXTENSIONS.iter().enumerate().filter(|(_, extension)| extension.leaf == leaf) {
                let flags = match extension.register {
                    Register::Ebx => answer.ebx,
                    Register::Ecx => answer.ecx,
                    Register::Edx => answer.edx,
                };
                bits |= u64::from(flags >> extension.bit & 1) << index;
            }
        }
        Self(bits)
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.beyond(Self(0))
    }

    /// Returns the names of the extensions that `other` lacks.
    pub fn beyond(self, other: Self) -> impl Iterator<Item = &'static str> {
        let extra = self.0 & !other.0;
        (0..EXTENSIONS.len()).filter(move |index| extra >> index & 1 == 1).map(|index| EXTENSIONS[index].name)
    }
}
