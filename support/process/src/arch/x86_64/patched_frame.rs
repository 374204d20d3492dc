//! What a patched probe hands to the hook in the place of a function's arguments.

use core::mem::offset_of;

/// It holds the registers before the call, and then those after it. The arguments on the stack lie one word above it.
#[repr(C)]
pub struct PatchedFrame {
    /// These are `rbx`, `rcx`, `rsi`, `rdi`, `rbp` and `r8` to `r15`. They carry no result, and may hold leftovers that differ
    /// from call to call.
    pub other_general: [u64; 13],
    /// These start with `xmm2`.
    pub other_vectors: [[u64; 2]; 14],
    pub rax_and_rdx: [u64; 2],
    pub xmm0_and_xmm1: [[u64; 2]; 2],
    /// A `long double` is returned on the x87 stack, and a complex one takes two places there.
    pub x87_count: u64,
    pub x87: [[u64; 2]; 2],
}

impl PatchedFrame {
    /// The offsets of the registers that pass integers and pointers, in the order of the arguments.
    pub const INTEGER_ARGUMENTS: [usize; 6] = [24, 16, offset_of!(Self, rax_and_rdx) + 8, 8, 40, 48];
}
