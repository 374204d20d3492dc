//! Places short pieces of machine code where the application can run them.

use cere_process::sys::Result;
use cere_process::{Access, Addr, heap, raw};

/// Copies `code` to new executable pages, which are never freed, and returns its address.
pub fn place(code: &[u8]) -> Result<Addr> {
    let pages = heap::pages(code.len() as u64)?;
    // SAFETY: the pages are writable and large enough, and nothing else knows of them yet.
    unsafe {
        pages.start.pointer::<u8>().copy_from_nonoverlapping(code.as_ptr(), code.len());
        raw::protect(pages, Access::READ_EXECUTE)?;
    }
    Ok(pages.start)
}
