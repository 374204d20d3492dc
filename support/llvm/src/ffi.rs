//! Small helpers for calling C: strings, null pointers and linked lists.

use llvm_sys::core::{LLVMDisposeMessage, LLVMGetEnumAttributeKindForName};
use std::ffi::{CStr, CString, c_char};

/// Calls one function of LLVM's C interface or of a shim. Its handles must obey the rule in the crate's description, and
/// a pointer and a length that go together must be those of one slice.
#[macro_export]
macro_rules! llvm {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        #[allow(clippy::macro_metavars_in_unsafe, reason = "the macro's description states what callers must keep to")]
        // SAFETY: the handles are live, and each pointer has its own length, as this macro asks of its callers.
        let result = unsafe { $function($($argument),*) };
        result
    }};
}

/// The name of a value or a block that needs none.
pub const UNNAMED: *const c_char = c"".as_ptr();

pub fn non_null<T>(pointer: *mut T) -> Option<*mut T> {
    (!pointer.is_null()).then_some(pointer)
}

/// Walks one of LLVM's lists. It reads each item's successor before it yields the item, so the item may be erased.
pub fn linked_list<T>(first: *mut T, next: fn(*mut T) -> *mut T) -> impl Iterator<Item = *mut T> {
    std::iter::successors(non_null(first), move |&item| non_null(next(item)))
}

/// Converts a string for LLVM, and leaves out any NUL.
pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "")).unwrap_or_default()
}

/// Copies a string that LLVM returns together with its length.
pub fn string<N: Default + TryInto<usize>>(get: impl FnOnce(*mut N) -> *const c_char) -> String {
    let mut length = N::default();
    let text = get(&raw mut length);
    match length.try_into() {
        // SAFETY: LLVM returned `length` bytes at `text`.
        Ok(length @ 1..) => String::from_utf8_lossy(unsafe { std::slice::from_raw_parts(text.cast(), length) }).into(),
        _ => String::new(),
    }
}

/// Copies a string that LLVM hands over to its caller, and frees it.
///
/// # Safety
/// `text` must be a C string from `malloc` that nothing else uses.
pub unsafe fn owned_string(text: *mut c_char) -> String {
    // SAFETY: the caller promises that the string is valid and ours to free.
    unsafe {
        let copy = CStr::from_ptr(text).to_string_lossy().into_owned();
        LLVMDisposeMessage(text);
        copy
    }
}

/// The number by which LLVM knows an attribute such as `noinline`.
pub fn attribute_kind(name: &str) -> u32 {
    llvm!(LLVMGetEnumAttributeKindForName(name.as_ptr().cast(), name.len()))
}
