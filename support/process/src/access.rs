//! The protection of a page.

use serde::{Deserialize, Serialize};

/// What may be done with a page, in the kernel's `PROT_*` bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access(pub u8);

const READ: u8 = libc::PROT_READ as u8;
const WRITE: u8 = libc::PROT_WRITE as u8;
const EXECUTE: u8 = libc::PROT_EXEC as u8;

impl Access {
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(READ);
    pub const READ_WRITE: Self = Self(READ | WRITE);
    pub const READ_EXECUTE: Self = Self(READ | EXECUTE);
    pub const ALL: Self = Self(READ | WRITE | EXECUTE);

    pub(crate) fn new(readable: bool, writable: bool, executable: bool) -> Self {
        let bit = |is_set, bit| if is_set { bit } else { 0 };
        Self(bit(readable, READ) | bit(writable, WRITE) | bit(executable, EXECUTE))
    }

    /// Allows whatever either of the two allows.
    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn readable(self) -> bool {
        self.0 & READ != 0
    }

    pub fn writable(self) -> bool {
        self.0 & WRITE != 0
    }

    pub fn executable(self) -> bool {
        self.0 & EXECUTE != 0
    }
}
