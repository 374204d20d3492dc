//! The registers that control floating-point arithmetic.

use core::arch::asm;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[repr(C)]
pub struct FloatControl {
    /// MXCSR, which has SSE's rounding mode, flush-to-zero and the sticky flags.
    pub sse: u32,
    /// The x87 control word.
    pub x87: u16,
}

/// A rounding mode. Except for the first, each has the number that both control registers use for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    AsCaptured = 0,
    Down = 1,
    Up = 2,
    TowardZero = 3,
}

impl FloatControl {
    pub fn current() -> Self {
        let mut control = Self::default();
        // SAFETY: the two instructions store into the two fields.
        unsafe { asm!("stmxcsr [{0}]", "fnstcw [{0} + 4]", in(reg) &raw mut control, options(nostack)) };
        control
    }

    /// Returns the same settings with another rounding mode.
    pub fn rounding(self, mode: Rounding) -> Self {
        const SSE_SHIFT: u32 = 13;
        const X87_SHIFT: u32 = 10;
        if mode == Rounding::AsCaptured {
            return self;
        }
        let sse = self.sse & !(3 << SSE_SHIFT) | (mode as u32) << SSE_SHIFT;
        let x87 = self.x87 & !(3 << X87_SHIFT) | (mode as u16) << X87_SHIFT;
        Self { sse, x87 }
    }
}
