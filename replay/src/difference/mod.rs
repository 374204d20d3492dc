//! Reads the words in which two results differ as the program's own values, and says in its names how they differ.

use super::floats::Floats;
use super::freed_memory::{is_header, usable_by};
use super::new_heap::Blocks;
use super::reference::Word;
use crate::libraries;
use cere_dumps_format::dump::Snapshot;
use cere_process::rounding::Tolerance;
use cere_process::{Addr, PAGE, Span};
use cere_variables::{Map, Memory, Number, Part, Variables};
use std::collections::BTreeMap;

/// Reads this process's memory without a fault, wherever a stale pointer may lead.
struct Reader<'a> {
    pages: BTreeMap<Addr, Option<Vec<u64>>>,
    new_blocks: Option<&'a Blocks>,
}

impl Memory for Reader<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let start = Addr(address).page_down();
        let page = self.pages.entry(start).or_insert_with(|| libraries::read(start, PAGE as usize / 8)).as_ref()?;
        address.is_multiple_of(8).then(|| page[(address % PAGE / 8) as usize])
    }

    fn block_bytes(&mut self, address: u64) -> Option<u64> {
        if let Some(block) = self.new_blocks.and_then(|blocks| blocks.around(Addr(address))) {
            return (block.span.start.0 == address && !block.is_freed).then(|| block.span.len());
        }
        let header = self.word(address.checked_sub(8)?)?;
        is_header(header, Addr(address)).then(|| usable_by(header))
    }
}

/// One value, as it should be and as a call has left it.
#[derive(Clone, Copy)]
struct Value {
    span: Span,
    number: Number,
    bits: [u64; 2],
}

impl Value {
    /// Returns `None` unless `span` lies within the word.
    fn of(word: Word, number: Number, span: Span) -> Option<Self> {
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
    fn relative_error(self) -> Option<f64> {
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

    fn is_within(self, tolerance: Tolerance) -> bool {
        let allowed = if self.span.len() == 4 { tolerance.float } else { tolerance.double };
        allowed > 0.0 && self.relative_error().is_some_and(|error| error <= allowed)
    }

    fn texts(self) -> [String; 2] {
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
fn guess(word: Word) -> Vec<Value> {
    const USUAL: std::ops::Range<f64> = 1e-30..1e30;
    let value = |number, offset, bytes| Value::of(word, number, Span::at(word.address + offset, bytes));
    let is_usual = |float: &f64| *float == 0.0 || USUAL.contains(&float.abs());
    let is_likely = |value: &Value| value.floats().is_some_and(|floats| floats.iter().all(is_usual));
    let double = value(Number::Float, 0, 8).filter(is_likely);
    let floats: Option<Vec<_>> =
        [0, 4].into_iter().map(|offset| value(Number::Float, offset, 4).filter(is_likely)).collect();
    match (double, floats) {
        // A double that is only rounded differently keeps its upper half.
        (Some(double), _) if word.expected >> 32 == word.found >> 32 => vec![double],
        (Some(double), Some(floats)) if floats[0].bits[0] == 0 || floats[0].relative_error() > Some(0.5) => {
            vec![double]
        }
        (_, Some(floats)) => floats,
        (Some(double), None) => vec![double],
        (None, None) => value(Number::Address, 0, 8).into_iter().collect(),
    }
}

/// All that tells what the differing words are.
pub struct Judge<'a> {
    pub snapshot: &'a Snapshot,
    pub variables: &'a Variables,
    pub arguments: &'a [u64],
    pub new_blocks: Option<&'a Blocks>,
    /// The floating-point numbers that the code has been seen to store. If those are known, the tolerance is for them alone.
    pub stored_floats: Option<&'a Floats>,
    pub tolerance: Tolerance,
    pub ignored_names: &'a [String],
}

impl Judge<'_> {
    fn values(&self, word: Word, map: &Map) -> Vec<(Value, Option<Part>)> {
        let mut values = Vec::<(Value, Option<Part>)>::new();
        for address in word.differing_bytes().map(|byte| byte.address) {
            if values.last().is_some_and(|(value, _)| value.span.contains(address)) {
                continue;
            }
            let part = map.part_at(address.0);
            let trusted = |&(number, ..): &(Number, u64, u64)| {
                number == Number::Float || part.is_some_and(|part| part.is_certain)
            };
            let declared = part.and_then(|part| part.number).filter(trusted);
            let declared = declared.map(|(number, start, bytes)| (number, Span::at(Addr(start), bytes)));
            let known = self
                .stored_floats
                .and_then(|floats| floats.around(address))
                .map(|span| (Number::Float, span))
                .or(declared);
            match known.and_then(|(number, span)| Value::of(word, number, span)) {
                Some(value) => values.push((value, part)),
                None => {
                    let guessed = guess(word).into_iter().filter(|value| value.bits[0] != value.bits[1]);
                    return guessed.map(|value| (value, part.filter(|part| part.is_certain))).collect();
                }
            }
        }
        values
    }

    /// Returns `None` if every difference is allowed. The text completes a sentence that starts with "it".
    pub fn describe(&self, words: &[Word]) -> Option<String> {
        if words.is_empty() {
            return None;
        }
        let mut reader = Reader { pages: BTreeMap::new(), new_blocks: self.new_blocks };
        let map = Map::new(self.variables, self.arguments, &mut reader);
        let mut ignored_blocks = BTreeMap::new();
        let mut is_ignored = |part: Part| {
            let is_named = || self.ignored_names.contains(&map.name_of_block(part.block));
            !self.ignored_names.is_empty() && *ignored_blocks.entry(part.block).or_insert_with(is_named)
        };

        let mut first = None::<(Value, Option<Part>)>;
        let mut count = 0;
        let mut largest_error = None::<f64>;
        for (value, part) in words.iter().flat_map(|&word| self.values(word, &map)) {
            let may_be_rounded =
                self.stored_floats.is_none_or(|floats| floats.around(value.span.start) == Some(value.span));
            if (may_be_rounded && value.is_within(self.tolerance)) || part.is_some_and(&mut is_ignored) {
                continue;
            }
            count += 1;
            largest_error = largest_error.into_iter().chain(value.relative_error()).reduce(f64::max);
            // A value with a name tells the user more than an earlier one without.
            if first.is_none_or(|(_, earlier)| earlier.is_none() && part.is_some()) {
                first = Some((value, part));
            }
        }

        let (value, part) = first?;
        let [expected, found] = value.texts();
        let place = match part {
            Some(part) => format!("`{}`", map.name_of(part.block, value.span.start.0)),
            None => self.unnamed_place(value.span.start),
        };
        let how_many = if count == 1 { "1 value differs".into() } else { format!("{count} values differ") };
        let how_far =
            largest_error.map_or(String::new(), |error| format!(", by a relative error of up to {error:.1e}"));
        Some(format!(
            "left other bytes than the application at {place}: {found} in place of {expected}. {how_many}{how_far}"
        ))
    }

    fn unnamed_place(&self, address: Addr) -> String {
        if let Some(block) = self.new_blocks.and_then(|blocks| blocks.around(address)) {
            return format!("byte {} of a new block of {} bytes", address - block.span.start, block.span.len());
        }
        let place = self.snapshot.describe(address);
        if place.starts_with("[stack]") {
            place + ", which is a returned value or a caller's local variable"
        } else {
            place
        }
    }
}
