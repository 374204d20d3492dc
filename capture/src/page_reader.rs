//! Reads words of the application's memory at addresses that may be wrong.

use cere_process::{Addr, PAGE, sys};

/// Reads through the kernel, so that a bad address is no fault. It keeps a copy of the last page, to save system calls.
pub struct PageReader {
    page: Option<Addr>,
    bytes: Vec<u8>,
}

impl PageReader {
    pub fn new() -> Self {
        Self { page: None, bytes: vec![0; PAGE as usize] }
    }

    /// Drops the copy, for when the memory may have changed.
    pub fn forget(&mut self) {
        self.page = None;
    }

    /// Returns `None` if the word is not readable, or reaches into the next page.
    pub fn word(&mut self, address: Addr) -> Option<u64> {
        let page = address.page_down();
        if self.page != Some(page) {
            self.page = None;
            sys::peek(page, &mut self.bytes).ok()?;
            self.page = Some(page);
        }
        let word = self.bytes[(address - page) as usize..].first_chunk()?;
        Some(u64::from_ne_bytes(*word))
    }
}
