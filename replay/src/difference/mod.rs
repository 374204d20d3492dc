//! Reads the words in which two results differ as the program's own values, and says in its names how they differ.

mod names;
mod values;

pub use names::{Block, NameFinder};
pub use values::{Byte, Word};

use cere_dumps_format::dump::Snapshot;
use cere_process::rounding::Tolerance;
use cere_process::{Addr, Span, SpanSet};
use cere_variables::{Map, Number, Part};
use names::NewBlocks;
use std::collections::BTreeMap;
use values::{Value, guess};

/// All that tells what the differing words are.
pub struct Judge<'a> {
    pub snapshot: &'a Snapshot,
    pub names: &'a NameFinder,
    /// Pages that must not be read, since that would later look like a stray access of the region's.
    pub forbidden: &'a SpanSet,
    /// The words of the frames, if those that the call has started with are out of date.
    pub arguments: Option<&'a [u64]>,
    pub new_blocks: NewBlocks<'a>,
    /// This finds the floating-point number that the code has been seen to store at an address. If those are known, the
    /// tolerance is for them alone.
    pub stored_floats: Option<&'a dyn Fn(Addr) -> Option<Span>>,
    pub tolerance: Tolerance,
    pub ignored_names: &'a [String],
}

impl<'a> Judge<'a> {
    /// Returns a judge that allows no difference.
    pub fn exact(snapshot: &'a Snapshot, names: &'a NameFinder, forbidden: &'a SpanSet) -> Self {
        Self {
            snapshot,
            names,
            forbidden,
            arguments: None,
            new_blocks: &|_| None,
            stored_floats: None,
            tolerance: Tolerance::default(),
            ignored_names: &[],
        }
    }

    /// Replaces `values` with those that differ in `word`. There may be millions of words, so they share one list.
    fn read_values(&self, word: Word, map: &Map, values: &mut Vec<(Value, Option<Part>)>) {
        values.clear();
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
            let known =
                self.stored_floats.and_then(|around| around(address)).map(|span| (Number::Float, span)).or(declared);
            match known.and_then(|(number, span)| Value::of(word, number, span)) {
                Some(value) => values.push((value, part)),
                None => {
                    // A number that does not lie within one word, such as a `long double`, is shown by its bits.
                    let whole = Value::of(word, Number::Address, Span::at(word.address, 8));
                    let guessed = if known.is_some() { [whole, None] } else { guess(word) };
                    let guessed = guessed.into_iter().flatten().filter(|value| value.bits[0] != value.bits[1]);
                    values.clear();
                    values.extend(guessed.map(|value| (value, part.filter(|part| part.is_certain))));
                    return;
                }
            }
        }
    }

    /// Returns `None` if every difference is allowed. The text completes a sentence that starts with "it".
    pub fn describe(&self, words: &[Word]) -> Option<String> {
        if words.is_empty() {
            return None;
        }
        let map = self.names.map(self.arguments, self.new_blocks, self.forbidden);
        let mut ignored_blocks = BTreeMap::new();
        let mut is_ignored = |part: Part| {
            let is_named = || self.ignored_names.contains(&map.name_of_block(part.block));
            !self.ignored_names.is_empty() && *ignored_blocks.entry(part.block).or_insert_with(is_named)
        };

        let mut first = None::<(Value, Option<Part>)>;
        let mut count = 0;
        let mut largest_error = None::<f64>;
        let mut values = Vec::new();
        for &word in words {
            self.read_values(word, &map, &mut values);
            for &(value, part) in &values {
                let may_be_rounded =
                    self.stored_floats.is_none_or(|around| around(value.span.start) == Some(value.span));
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

    /// Describes a result of which only hashes are known, so that no value can be given. `written` has the bytes that the call has
    /// changed on the first of the `pages` that differ.
    pub fn describe_pages(&self, pages: &[Span], written: &[Addr]) -> Option<String> {
        let first = pages.first()?;
        let map = self.names.map(self.arguments, self.new_blocks, self.forbidden);
        let names = map.names_of_any(written.iter().map(|address| address.0));
        let place = names.unwrap_or_else(|| self.unnamed_place(first.start));
        let how_many = if pages.len() == 1 { "1 page differs".into() } else { format!("{} pages differ", pages.len()) };
        Some(format!("left other bytes than the application near {place}. {how_many}"))
    }

    fn unnamed_place(&self, address: Addr) -> String {
        if let Some(block) = (self.new_blocks)(address) {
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
