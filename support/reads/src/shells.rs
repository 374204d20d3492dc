//! Watches the texts that a program hands to a shell, for the variables that they name and the signal that ends them.
//!
//! A shell takes the whole environment at once, and the C library's `system`, `pclose` and `wordexp` use its inner
//! functions. So neither a request for a variable nor a wait for a child shows by itself.

use crate::environment::program;
use crate::interpose::interpose;
use crate::tell::tell;
use cere_footprint::hash;
use libc::{FILE, c_char, c_int, c_void};
use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The hash of the text behind each stream that `popen` has opened, by its descriptor.
static PIPED_TEXTS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; _];

/// In a text that expands anything, every word counts as a variable, because the shell's arithmetic names one without a `$`.
fn note_variables(text: &[u8]) {
    let _ = tell(Some(hash(&[b"text", text])), |ledger| {
        let program = program()?;
        if text.contains(&b'~') {
            ledger.note_variable(&program, OsStr::new("HOME"))?;
        }
        if !text.contains(&b'$') {
            return Ok(());
        }
        for word in text.split(|&byte| !byte.is_ascii_alphanumeric() && byte != b'_') {
            if word.first().is_some_and(|first| !first.is_ascii_digit()) {
                ledger.note_variable(&program, OsStr::from_bytes(word))?;
            }
        }
        Ok(())
    });
}

/// Notes the text, if these are the arguments of a shell that was given one with `-c`.
pub fn note_arguments<'a>(mut arguments: impl Iterator<Item = &'a [u8]>) {
    let is_shell = arguments.next().is_some_and(|name| name.ends_with(b"sh"));
    let announces_text = |word: &[u8]| word.starts_with(b"-") && !word.starts_with(b"--") && word.contains(&b'c');
    if is_shell
        && arguments.any(announces_text)
        && let Some(text) = arguments.find(|word| !word.starts_with(b"-"))
    {
        note_variables(text);
        let _ = tell(None, |ledger| ledger.note_shell(std::process::id(), hash(&[text])));
    }
}

/// Notes a shell that a signal has ended, and passes its wait status on.
fn after_shell(text_hash: u64, status: c_int) -> c_int {
    if status > 0 && libc::WIFSIGNALED(status) {
        let _ = tell(None, |ledger| ledger.note_shell_killed(text_hash, libc::WTERMSIG(status)));
    }
    status
}

/// # Safety
/// `stream` must be open.
unsafe fn text_behind(stream: *mut FILE) -> &'static AtomicU64 {
    // SAFETY: the caller promises an open stream.
    let descriptor = unsafe { libc::fileno(stream) };
    &PIPED_TEXTS[descriptor as usize % PIPED_TEXTS.len()]
}

interpose!(system = (text: *const c_char) -> c_int, |next| {
    if text.is_null() { next() } else { after_shell(hash(&[CStr::from_ptr(text).to_bytes()]), next()) }
});
interpose!(popen = (text: *const c_char, mode: *const c_char) -> *mut FILE, |next| {
    let stream = next();
    if !stream.is_null() {
        text_behind(stream).store(hash(&[CStr::from_ptr(text).to_bytes()]), Relaxed);
    }
    stream
});
interpose!(pclose = (stream: *mut FILE) -> c_int, |next| {
    if stream.is_null() { next() } else { after_shell(text_behind(stream).load(Relaxed), next()) }
});
interpose!(wordexp = (text: *const c_char, words: *mut c_void, flags: c_int) -> c_int, |next| {
    note_variables(CStr::from_ptr(text).to_bytes());
    next()
});
