//! Replacing the first bytes of a captured function for a while.

use cere_process::arch::jump_to;
use cere_process::{Access, Addr, ForeignMemory, Span, sys};

const WRITABLE_CODE: Access = Access(7);

/// No thread may be at the function's start while it changes.
pub struct Patch {
    pub function: Addr,
    memory: ForeignMemory,
    own: Vec<u8>,
    other: Vec<u8>,
}

impl Patch {
    /// Changes nothing yet.
    pub fn new(memory: ForeignMemory, function: Addr, code: &[u8]) -> sys::Result<Self> {
        let start = Span::at(function, code.len() as u64);
        memory.protect(start.whole_pages(), WRITABLE_CODE)?;
        Ok(Self { function, memory, own: memory.to_vec(start), other: code.into() })
    }

    pub fn leading_to(memory: ForeignMemory, function: Addr, ours: *const ()) -> sys::Result<Self> {
        Self::new(memory, function, &jump_to(Addr::of(ours)))
    }

    pub fn set(&self, is_on: bool) {
        self.memory.write(self.function, if is_on { &self.other } else { &self.own });
    }
}
