//! What this process knows about itself: its program and its variables.

use libc::c_char;
use std::ffi::CStr;
use std::io::Result;
use std::path::PathBuf;

/// Returns the path of this process's executable.
pub fn program() -> Result<PathBuf> {
    std::fs::read_link("/proc/thread-self/exe")
}

/// Does what `getenv` does. We cannot ask the dynamic linker for the C library's, because an allocator may call it while it is
/// setting itself up.
pub fn value_of(name: &[u8]) -> *mut c_char {
    // SAFETY: `environ` is null, or a list of C strings that ends in a null.
    unsafe {
        let mut entry = libc::environ;
        while !entry.is_null() && !(*entry).is_null() && !name.is_empty() {
            let rest = CStr::from_ptr(*entry).to_bytes().strip_prefix(name);
            if rest.is_some_and(|rest| rest.starts_with(b"=")) {
                return (*entry).add(name.len() + 1);
            }
            entry = entry.add(1);
        }
    }
    std::ptr::null_mut()
}
