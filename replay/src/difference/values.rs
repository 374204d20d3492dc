//! Reads a word that differs as the numbers that it holds.

use cere_process::rounding::Tolerance;
use cere_process::{Addr, Span};
use cere_variables::Number;

/// Eight bytes as they should be, and as a call has left them.
#[derive(Clone, Copy)]
pub struct Word {
    pub address: Addr,
    pub expected: u64,
    pub found: u64,
}

#[derive(Clone, Copy)]
pub struct Byte {
    pub address: Addr,
    pub expected: u8,
    pub found: u8,
}

impl Word {
    /// Lists the words in which two versions of the memory at `start` differ.
    pub fn differing(start: Addr, expected: &[u8], found: &[u8]) -> impl Iterator<Item = Self> {
        let pairs = expected.as_chunks().0.iter().zip(found.as_chunks().0);
        let words = pairs.zip((0..).step_by(8)).map(move |((&expected, &found), offset)| Self {
            address: start + offset,
            expected: u64::from_le_bytes(expected),
            found: u64::from_le_bytes(found),
        });
        words.filter(|word| word.expected != word.found)
    }

    pub fn differing_bytes(self) -> impl Iterator<Item = Byte> {
        let pairs = self.expected.to_le_bytes().into_iter().zip(self.found.to_le_bytes());
        let bytes = pairs.zip(0..).map(move |((expected, found), offset)| Byte {
            address: self.address + offset,
            expected,
            found,
        });
        bytes.filter(|byte| byte.expected != byte.found)
    }

    /// Returns `None` if all of the bytes that differ are excused. Otherwise the word stays whole, so that its values are true.
    pub fn without(self, is_excused: impl FnMut(Byte) -> bool) -> Option<Self> {
        (!self.differing_bytes().all(is_excused)).then_some(self)
    }
}

/// One value, as it should be and as a call has left it.
#[derive(Clone, Copy)]
pub struct Value {
    pub span: Span,
    number: Number,
    pub bits: [u64; 2],
}

impl Value {
    /// Returns `None` unless `span` lies within the word.
    pub fn of(word: Word, number: Number, span: Span) -> Option<Self> {
        let offset = span.start.0.checked_sub(word.address.0).filter(|offset| offset + span.len() <= 8)?;
        let cut = |bits: u64| bits >> (8 * offset) & u64::MAX >> (64 - 8 * span.len());
        Some(Self { span, number, bits: [word.expected, word.found].map(cut) })
    }

    /// A subnormal number is refused, since it is more likely an integer or a pointer.
    fn floats(self) -> Option<[f64; 2]> {
        let read = |bits: u64| match (self.number, self.span.len()) {
            (Number::Float, 4) => {
                Some(f32::from_bits(bits as u32)).filter(|float| !float.is_subnormal()).map(f64::from)
            }
            (Number::Float, 8) => Some(f64::from_bits(bits)).filter(|double| !double.is_subnormal()),
            _ => None,
        };
        Some([read(self.bits[0])?, read(self.bits[1])?])
    }

    /// It is infinite if only one of the two is finite.
    pub fn relative_error(self) -> Option<f64> {
        let [expected, found] = self.floats()?;
        let is_same = expected == found || (expected.is_nan() && found.is_nan());
        let error = (expected - found).abs() / expected.abs().max(found.abs());
        Some(if is_same {
            0.0
        } else if error.is_nan() {
            f64::INFINITY
        } else {
            error
        })
    }

    pub fn is_within(self, tolerance: Tolerance) -> bool {
        let allowed = if self.span.len() == 4 { tolerance.float } else { tolerance.double };
        allowed > 0.0 && self.relative_error().is_some_and(|error| error <= allowed)
    }

    pub fn texts(self) -> [String; 2] {
        let unused_bits = 64 - 8 * self.span.len();
        match (self.floats(), self.number) {
            (Some(floats), _) if self.span.len() == 4 => floats.map(|float| format!("{:?}", float as f32)),
            (Some(floats), _) => floats.map(|float| format!("{float:?}")),
            (_, Number::Signed) => self.bits.map(|bits| ((bits as i64) << unused_bits >> unused_bits).to_string()),
            (_, Number::Unsigned) => self.bits.map(|bits| bits.to_string()),
            _ => self.bits.map(|bits| format!("{bits:#x}")),
        }
    }
}

/// Splits a word whose type is not known into the floating-point numbers that it looks like, or leaves it whole.
pub fn guess(word: Word) -> [Option<Value>; 2] {
    const USUAL: std::ops::Range<f64> = 1e-30..1e30;
    let value = |number, offset, bytes| Value::of(word, number, Span::at(word.address + offset, bytes));
    let is_usual = |float: &f64| *float == 0.0 || USUAL.contains(&float.abs());
    let is_likely = |value: &Value| value.floats().is_some_and(|floats| floats.iter().all(is_usual));
    let double = value(Number::Float, 0, 8).filter(is_likely);
    let [lower, upper] = [0, 4].map(|offset| value(Number::Float, offset, 4).filter(is_likely));
    match (double, lower.zip(upper)) {
        // A double that is only rounded differently keeps its upper half.
        (Some(_), _) if word.expected >> 32 == word.found >> 32 => [double, None],
        (Some(_), Some((lower, _))) if lower.bits[0] == 0 || lower.relative_error() > Some(0.5) => [double, None],
        (_, Some(_)) => [lower, upper],
        (Some(_), None) => [double, None],
        (None, None) => [value(Number::Address, 0, 8), None],
    }
}
