//! Replaces the first bytes of a captured function for a while.

use cere_process::arch::jump_to;
use cere_process::{Access, Addr, ForeignMemory, Span, sys};

/// No thread may be at the function's start while the patch is applied or removed.
pub struct Patch {
    pub function: Addr,
    memory: ForeignMemory,
    original: Vec<u8>,
    replacement: Vec<u8>,
}

impl Patch {
    /// Makes the function writable, and does not apply the patch yet.
    pub fn new(memory: ForeignMemory, function: Addr, code: &[u8]) -> sys::Result<Self> {
        let start = Span::at(function, code.len() as u64);
        memory.protect(start.whole_pages(), Access::ALL)?;
        Ok(Self { function, memory, original: memory.to_vec(start), replacement: code.into() })
    }

    /// Prepares a patch that jumps to a function of the loader.
    pub fn leading_to(memory: ForeignMemory, function: Addr, ours: *const ()) -> sys::Result<Self> {
        Self::new(memory, function, &jump_to(Addr::of(ours)))
    }

    pub fn apply(&self) {
        self.memory.write(self.function, &self.replacement);
    }

    pub fn remove(&self) {
        self.memory.write(self.function, &self.original);
    }
}
