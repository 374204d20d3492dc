//! When two printed numbers count as the same.

use crate::tokens::Token;

/// A number that changes between the reference's runs may lie this many times their spread beyond them. A time's
/// spread is so wide that any value passes. A sum whose last digits depend on the order of threads keeps its first ones.
const SPREADS: f64 = 100.0;
/// `%g` drops the zeros at the end, so `0.5` may stand for `0.500000`. A number is taken to have this many digits at least.
const LEAST_DIGITS: i32 = 3;
/// Threads that add in another order change a sum by less than this part of it.
const ROUNDING: f64 = 1e-8;
/// When this many digits at one end of a changing number never change, they are a result of their own.
const STEADY_DIGITS: usize = 3;

fn value(token: Token) -> Option<f64> {
    let text = str::from_utf8(token.bytes).ok().filter(|_| token.is_number)?;
    text.replace(['d', 'D'], "e").parse().ok()
}

fn is_integer(token: Token) -> bool {
    token.bytes.iter().skip(1).all(u8::is_ascii_digit) && token.bytes[0] != b'.'
}

/// What one step in the last digit is worth.
fn last_place(token: Token, value: f64) -> f64 {
    let digits = token.bytes.iter().take_while(|byte| !byte.is_ascii_alphabetic()).filter(|byte| byte.is_ascii_digit());
    let significant = digits.skip_while(|&&digit| digit == b'0').count() as i32;
    10f64.powi(value.abs().log10().floor() as i32 + 1 - significant.max(LEAST_DIGITS))
}

/// Whether numbers within `tolerance` of each other could have been printed as these two. No tolerance covers integers.
pub fn is_within(expected: Token, found: Token, tolerance: f64) -> bool {
    let Some((a, b)) = value(expected).zip(value(found)) else { return false };
    // A `long double` may be too large for us to read.
    if tolerance == 0.0 || !a.is_finite() || !b.is_finite() || (is_integer(expected) && is_integer(found)) {
        return false;
    }
    let larger = a.abs().max(b.abs());
    let rounding = if larger == 0.0 { 0.0 } else { last_place(expected, larger).min(last_place(found, larger)) };
    // The last factor allows for the rounding of this very subtraction.
    (a - b).abs() <= tolerance * larger + rounding * 1.001
}

/// Whether `found` could be one more of the `seen` tokens, which are not all equal. Where words change, any will do.
pub fn is_like(seen: &[Token], found: Token) -> bool {
    let values: Option<Vec<_>> = seen.iter().copied().map(value).collect();
    let Some((values, found_value)) = values.zip(value(found)) else { return true };
    let least = values.iter().copied().fold(f64::INFINITY, f64::min);
    let most = values.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let is_within = |margin: f64| (least - margin..=most + margin).contains(&found_value);
    let spread = most - least;
    if !is_within(SPREADS * spread) {
        return false;
    }

    // A program may print a result and a time with nothing in between, and they then read as one number.
    let has_exponent = found.bytes.iter().any(u8::is_ascii_alphabetic);
    if has_exponent || is_within(ROUNDING * most.abs()) {
        return true;
    }
    let has_one_length = seen.iter().all(|token| token.bytes.len() == found.bytes.len());
    let may_be_carry = has_one_length && is_within(spread);
    let keeps_start = keeps_steady_digits(seen, found, |token| token.bytes.to_vec());
    let keeps_end = keeps_steady_digits(seen, found, |token| token.bytes.iter().rev().copied().collect());
    (keeps_start || may_be_carry) && keeps_end
}

/// Whether `found` begins with the digits that all of `seen` begin with, if those are too many to be so by chance.
/// `read` gives a token's bytes, from either end.
fn keeps_steady_digits(seen: &[Token], found: Token, read: impl Fn(Token) -> Vec<u8>) -> bool {
    let mut steady = read(seen[0]);
    for &token in seen {
        let shared = steady.iter().zip(read(token)).take_while(|&(ours, theirs)| *ours == theirs).count();
        steady.truncate(shared);
    }
    let digits = steady.iter().filter(|byte| byte.is_ascii_digit());
    let significant = digits.skip_while(|&&digit| digit == b'0').count();
    significant < STEADY_DIGITS || read(found).starts_with(&steady)
}
