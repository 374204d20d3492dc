//! Tells text that a program has computed from text that it merely holds.
//!
//! Two builds print `Starting` and `done` alike, whatever they compute in between, so such lines are no evidence that
//! their results are the same. They are known by standing in the program itself.

use std::cell::RefCell;
use std::collections::HashMap;

/// The files and commands that fixed text can come from.
#[derive(Default)]
pub struct FixedText<'a> {
    sources: Vec<&'a [u8]>,
    /// A run may print one line a million times, and each search reads the whole program.
    searched: RefCell<HashMap<Vec<u8>, bool>>,
}

impl<'a> FixedText<'a> {
    pub fn of(sources: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self { sources: sources.into_iter().collect(), searched: RefCell::default() }
    }

    /// Whether the line stands in the program, whole or word by word. Any program holds any few digits by chance, so a
    /// line with a number must stand there whole.
    pub(crate) fn includes(&self, line: &[u8]) -> bool {
        let has_letter = line.iter().any(u8::is_ascii_alphabetic);
        if line.iter().any(u8::is_ascii_digit) {
            return has_letter && self.holds(line);
        }
        line.split(u8::is_ascii_whitespace).all(|word| word.is_empty() || self.holds(word))
    }

    fn holds(&self, text: &[u8]) -> bool {
        let search = || self.sources.iter().any(|source| memchr::memmem::find(source, text).is_some());
        *self.searched.borrow_mut().entry(text.to_vec()).or_insert_with(search)
    }
}
