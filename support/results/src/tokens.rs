//! Cuts a line into numbers, words and single signs, so that `{"energy":1.5,"ms":12}` has two numbers of its own.
//!
//! Blanks only separate tokens. They are not compared, since a column's padding changes with the width of a time.

use std::hash::{DefaultHasher, Hash, Hasher};

/// Fewer hexadecimal digits than this are not taken for one identifier.
const SHORTEST_IDENTIFIER: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token<'a> {
    pub bytes: &'a [u8],
    pub is_number: bool,
}

impl<'a> Token<'a> {
    /// What stays of the token when a number changes its value.
    pub fn shape(self) -> &'a [u8] {
        if self.is_number { b"0" } else { self.bytes }
    }
}

pub fn tokens(line: &[u8]) -> impl Iterator<Item = Token<'_>> {
    let mut rest = line;
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let is_after_value = line[..line.len() - rest.len()].last().is_some_and(u8::is_ascii_alphanumeric);
        let (length, is_number) = next_token(rest, is_after_value)?;
        Some(Token { bytes: rest.split_off(..length)?, is_number })
    })
}

/// Returns a hash that is the same for lines that differ only in the values of their numbers.
pub fn shape(line: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for token in tokens(line) {
        token.shape().hash(&mut hasher);
    }
    hasher.finish()
}

fn count(text: &[u8], belongs: impl Fn(&u8) -> bool) -> usize {
    text.iter().take_while(|&byte| belongs(byte)).count()
}

/// The length of the token that `text` starts with, and whether it is a number.
fn next_token(text: &[u8], is_after_value: bool) -> Option<(usize, bool)> {
    let first = *text.first()?;
    let number = number_length(text);
    // Directly after a value, a dash joins it to the next, as in a date.
    let is_joint = is_after_value && matches!(first, b'-' | b'+');
    let identifier = identifier_length(text);
    Some(if identifier > number {
        (identifier, false)
    } else if number > 0 && !is_joint {
        (number, true)
    } else {
        (count(text, u8::is_ascii_alphabetic).max(1), false)
    })
}

/// An address or a digest is one word, though it holds both digits and letters.
fn identifier_length(text: &[u8]) -> usize {
    let prefix = if text.starts_with(b"0x") { 2 } else { 0 };
    let digits = count(&text[prefix..], u8::is_ascii_hexdigit);
    let is_whole = text.get(prefix + digits).is_none_or(|next| !next.is_ascii_alphabetic() && *next != b'.');
    if is_whole && prefix + digits >= SHORTEST_IDENTIFIER { prefix + digits } else { 0 }
}

/// A number as C or Fortran prints it. The length is 0 if `text` starts with none.
fn number_length(text: &[u8]) -> usize {
    let sign_at = |place: usize| usize::from(matches!(text.get(place), Some(b'+' | b'-')));
    let digits_at = |place: usize| count(text.get(place..).unwrap_or_default(), u8::is_ascii_digit);

    let whole = digits_at(sign_at(0));
    let mut length = sign_at(0) + whole;
    let fraction = digits_at(length + 1);
    if text.get(length) == Some(&b'.') && whole + fraction > 0 {
        length += 1 + fraction;
    } else if whole == 0 {
        return 0;
    }
    if matches!(text.get(length), Some(b'e' | b'E' | b'd' | b'D')) {
        let exponent = length + 1 + sign_at(length + 1);
        if digits_at(exponent) > 0 {
            length = exponent + digits_at(exponent);
        }
    }
    length
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Numbers stand in brackets.
    fn cut(line: &str) -> String {
        let show = |token: Token| {
            let text = String::from_utf8_lossy(token.bytes);
            if token.is_number { format!("[{text}]") } else { text.into_owned() }
        };
        tokens(line.as_bytes()).map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_number_is_a_token_of_its_own_whatever_it_is_joined_to() {
        assert_eq!(cut(r#"{"e":-1.5e-3,"t":12}"#), r#"{ " e " : [-1.5e-3] , " t " : [12] }"#);
        assert_eq!(cut("3.14in12ms  .5D+01/7."), "[3.14] in [12] ms [.5D+01] / [7.]");
        assert_eq!(cut("2026-12-30T04:05"), "[2026] - [12] - [30] T [04] : [05]");
    }

    #[test]
    fn an_address_or_a_digest_is_one_word() {
        assert_eq!(cut("at 0x7ffd12a0, sum 9f3a77c1"), "at 0x7ffd12a0 , sum 9f3a77c1");
    }
}
