//! When two printed numbers count as the same.

use crate::tokens::Token;

/// A number that changes between the reference's runs may lie this many times their spread beyond them. A time's
/// spread is so wide that any value passes. A sum whose last digits depend on the order of threads keeps its first ones.
const SPREADS: f64 = 100.0;
/// `%g` drops the zeros at the end, so `0.5` may stand for `0.500000`. A number is taken to have this many digits at least.
const LEAST_DIGITS: i32 = 3;

pub fn value(token: Token) -> Option<f64> {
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
    if tolerance == 0.0 || (is_integer(expected) && is_integer(found)) {
        return false;
    }
    let larger = a.abs().max(b.abs());
    let rounding = if larger == 0.0 { 0.0 } else { last_place(expected, larger).min(last_place(found, larger)) };
    // The last factor allows for the rounding of this very subtraction.
    (a - b).abs() <= tolerance * larger + rounding * 1.001
}

/// Whether `found` could be one more of the `seen` values, which are not all equal.
pub fn is_like(seen: &[f64], found: f64) -> bool {
    let least = seen.iter().copied().fold(f64::INFINITY, f64::min);
    let most = seen.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let margin = SPREADS * (most - least);
    (least - margin..=most + margin).contains(&found)
}
