//! Works out from a function's types where the calling convention of x86-64 puts its arguments and its result.

use crate::entries::{Entries, Entry, EntryId};
use crate::layouts::shape_of;
use crate::{DebugFile, place_in_object};
use anyhow::Result;
use gimli::{DW_TAG_inheritance, DW_TAG_member};
use std::collections::BTreeMap;

const INTEGER_REGISTERS: usize = 6;
const FLOAT_REGISTERS: usize = 8;
/// A larger value is passed and returned in memory.
const MOST_BYTES_IN_REGISTERS: u64 = 16;
/// A function with `...` is taken to get no more than this on the stack.
const BYTES_OF_ELLIPSIS: u64 = 256;

#[derive(Clone, Debug, Default)]
pub struct Signature {
    /// This is the same for two functions that can be called in the same way.
    pub shape: String,
    /// The arguments take at most this much of the stack.
    pub stack_bytes: u64,
    /// The bits of the result in `rax`, `rdx`, and the two halves of `xmm0` and of `xmm1`.
    pub result_bits: [u64; 6],
    /// The names of the first parameters that the registers for integers hold, in their order.
    pub in_integer_registers: Vec<String>,
    /// Fortran passes the addresses of its parameters.
    pub passes_addresses: bool,
}

/// Eight bytes of a value. They go into a register for floating point if they hold nothing else.
#[derive(Clone, Copy, Default)]
struct Word {
    bits: u64,
    has_integer: bool,
}

enum Passing {
    Registers(Vec<Word>),
    /// All 16 bytes are in one vector register.
    Vector,
    Memory(u64),
    /// A `long double` and a wide vector go ways that we do not follow.
    Unusual(u64),
}

const POINTER: Word = Word { bits: u64::MAX, has_integer: true };

fn bytes_of(entries: &Entries, of: &Entry) -> u64 {
    if of.tag == gimli::DW_TAG_array_type {
        let count: u64 =
            entries.children(of, &[gimli::DW_TAG_subrange_type]).map(|range| range.count.unwrap_or(0)).product();
        return count * entries.bare(of.of).map_or(0, |element| bytes_of(entries, &entries[element]));
    }
    of.bytes.unwrap_or(8)
}

fn fields<'a>(entries: &'a Entries, of: &'a Entry) -> impl Iterator<Item = (&'a Entry, &'a Entry)> {
    let all = entries.children(of, &[DW_TAG_member, DW_TAG_inheritance]);
    all.filter_map(|field| Some((field, &entries[entries.bare(field.of)?])))
}

/// Whether a class has to stay at one address.
fn is_passed_by_reference(entries: &Entries, of: &Entry) -> bool {
    let is_own_destructor = |&member: &EntryId| entries[member].name.starts_with('~') && !entries[member].is_implicit;
    let by_members = || {
        of.children.iter().any(is_own_destructor)
            || fields(entries, of).any(|(_, of)| is_passed_by_reference(entries, of))
    };
    of.is_record() && of.is_passed_by_reference.unwrap_or_else(by_members)
}

/// Marks the bits of a value of this type, from the bit `first` on.
fn mark(entries: &Entries, of: &Entry, first: u64, bits: Option<u64>, words: &mut [Word]) {
    if of.is_record() {
        for (field, its_type) in fields(entries, of) {
            mark(entries, its_type, first + field.position.unwrap_or(0), field.bits, words);
        }
        return;
    }
    let mut element = of;
    while let Some(inner) = entries.bare(element.of).filter(|_| element.tag == gimli::DW_TAG_array_type) {
        element = &entries[inner];
    }
    let is_float = matches!(element.encoding, Some(gimli::DW_ATE_float | gimli::DW_ATE_complex_float));
    for bit in first..first + bits.unwrap_or(8 * bytes_of(entries, of)) {
        if let Some(word) = words.get_mut(bit as usize / 64) {
            word.bits |= 1 << (bit % 64);
            word.has_integer |= !is_float;
        }
    }
}

fn passing(entries: &Entries, of: &Entry) -> Passing {
    let bytes = bytes_of(entries, of);
    let is_vector = of.tag == gimli::DW_TAG_array_type;
    let is_extended = match of.encoding {
        Some(gimli::DW_ATE_float) => bytes > 8,
        Some(gimli::DW_ATE_complex_float) => bytes > 16,
        _ => false,
    };
    if is_extended || (is_vector && bytes > MOST_BYTES_IN_REGISTERS) {
        Passing::Unusual(bytes)
    } else if is_vector && bytes == MOST_BYTES_IN_REGISTERS {
        Passing::Vector
    } else if bytes > MOST_BYTES_IN_REGISTERS || is_passed_by_reference(entries, of) {
        Passing::Memory(bytes)
    } else {
        let mut words = vec![Word::default(); bytes.div_ceil(8) as usize];
        mark(entries, of, 0, None, &mut words);
        Passing::Registers(words)
    }
}

fn result_bits(result: &Passing) -> Option<[u64; 6]> {
    let mut bits = [0; 6];
    match result {
        Passing::Unusual(_) => return None,
        Passing::Vector => bits[2..4].fill(u64::MAX),
        // The function gives back the hidden pointer that it has been handed.
        Passing::Memory(_) => bits[0] = u64::MAX,
        Passing::Registers(words) => {
            let mut integer_places = [0, 1].into_iter();
            let mut float_places = [2, 4].into_iter();
            for word in words {
                bits[if word.has_integer { integer_places.next()? } else { float_places.next()? }] = word.bits;
            }
        }
    }
    Some(bits)
}

fn signature(entries: &Entries, function: &Entry) -> Option<Signature> {
    let result_type = entries.type_of(function);
    let result = result_type.map(|of| &entries[of]);
    // Fortran hands a function the place for an array or a string that it returns, and then the string's length.
    let is_filled_in =
        entries.is_fortran && result.is_some_and(|of| !of.is_record() && of.encoding.is_none() && !of.is_pointer());
    let result = result.filter(|_| !is_filled_in).map_or(Passing::Registers(Vec::new()), |of| passing(entries, of));
    let mut integers = if is_filled_in { 2 } else { usize::from(matches!(result, Passing::Memory(_))) };
    let mut floats = 0;
    let mut signature = Signature {
        shape: shape_of(entries, result_type, false),
        result_bits: result_bits(&result)?,
        passes_addresses: entries.is_fortran,
        ..Signature::default()
    };
    for parameter in function.children.iter().map(|&child| &entries[child]) {
        if parameter.tag == gimli::DW_TAG_unspecified_parameters {
            signature.stack_bytes += BYTES_OF_ELLIPSIS;
        }
        let Some(of) = entries.type_of(parameter).filter(|_| parameter.tag == gimli::DW_TAG_formal_parameter) else {
            continue;
        };
        signature.shape += &format!(" {}", shape_of(entries, Some(of), false));
        let of = &entries[of];
        let bytes = match if entries.is_fortran { Passing::Registers(vec![POINTER]) } else { passing(entries, of) } {
            Passing::Registers(words) => {
                let needed = words.iter().filter(|word| word.has_integer).count();
                let is_next_named = needed == 1 && integers == signature.in_integer_registers.len() && !of.is_record();
                integers += needed;
                floats += words.len() - needed;
                if is_next_named && integers <= INTEGER_REGISTERS {
                    signature.in_integer_registers.push(entries.declared(parameter).name.clone());
                }
                let fits = if needed > 0 { integers <= INTEGER_REGISTERS } else { floats <= FLOAT_REGISTERS };
                if fits { 0 } else { 8 * words.len() as u64 }
            }
            Passing::Vector => {
                floats += 1;
                if floats <= FLOAT_REGISTERS { 0 } else { 2 * MOST_BYTES_IN_REGISTERS }
            }
            Passing::Memory(_) if is_passed_by_reference(entries, of) => {
                integers += 1;
                if integers <= INTEGER_REGISTERS { 0 } else { 8 }
            }
            Passing::Memory(bytes) | Passing::Unusual(bytes) => bytes.next_multiple_of(16),
        };
        signature.stack_bytes += bytes;
    }
    signature.stack_bytes = signature.stack_bytes.next_multiple_of(16);
    Some(signature)
}

impl DebugFile<'_> {
    /// Returns the signatures of an object's functions, by the section and the offset where each starts. One that returns a
    /// `long double` or a wide vector is left out.
    pub fn signatures(&self) -> Result<BTreeMap<(usize, u64), Signature>> {
        let mut all = BTreeMap::new();
        self.each_unit(|unit| {
            let entries = Entries::read(unit)?;
            for (_, function) in entries.iter().filter(|(_, entry)| !entry.code.is_empty()) {
                let Some(signature) = signature(&entries, function) else { continue };
                for start in &function.code {
                    all.insert(place_in_object(*start), signature.clone());
                }
            }
            Ok(())
        })?;
        Ok(all)
    }
}
