//! Finds the text of environment variables in a program's memory, so that a codelet can leave it out.
//!
//! A variable is copied in many ways: whole by `strdup`, in pieces by a parser, into a freed block whose start is then
//! overwritten, or through a register onto the stack. So the search is for every run of [`SHORTEST`] bytes of the environment,
//! and not for whole values. A value that is shorter than that is looked for whole, with the zero that ends it. The search also finds text that only happens to be the same. That does no harm, because nothing is left
//! out unless the region does the same without it.

use cere_process::fingerprint::is_zero;
use cere_process::{Addr, PAGE, Span, SpanSet};
use std::collections::BTreeSet;

/// The shortest part of a variable that is found, in bytes.
const SHORTEST: usize = size_of::<u64>();
/// The shortest whole value that is found, such as a PIN. Fewer bytes stand all over any program's numbers.
const SHORTEST_VALUE: usize = 4;
/// What stands in a codelet for each byte that is left out. Strings keep their lengths.
pub const BLANK: u8 = b'*';

const FILTER_BITS: u32 = 20;

pub struct Finder {
    runs: BTreeSet<u64>,
    /// The values that are too short to hold a run, each as the last bytes of a window that ends in its zero.
    short_values: BTreeSet<u64>,
    /// One flag for each hash of a run, or of the end of a short value. It rules out nearly all other text at the cost of one load.
    filter: Vec<bool>,
    /// The last bytes that were looked at, and the address after them.
    window: u64,
    next: Addr,
    /// The bytes that are part of a variable. The zeros that end strings are not among them.
    pub found: SpanSet,
}

fn hash(run: u64) -> usize {
    (run.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - FILTER_BITS)) as usize
}

/// The window's last `length` bytes of text, and the byte after them.
fn ending(window: u64, length: usize) -> u64 {
    window & (u64::MAX >> (8 * (SHORTEST - 1 - length)))
}

fn short_value(variable: &[u8]) -> Option<u64> {
    let value = variable.splitn(2, |&byte| byte == b'=').nth(1)?;
    let is_short = (SHORTEST_VALUE..SHORTEST).contains(&value.len());
    is_short.then(|| value.iter().fold(0, |window, &byte| (window | u64::from(byte)) << 8))
}

impl Finder {
    /// `block` is strings that each end in a zero, as the kernel lays them out. A run may reach from one into the next, which is
    /// how a short variable is found.
    pub fn new(block: &[u8]) -> Self {
        let is_text = |run: &&[u8; SHORTEST]| !run.array_windows().any(|pair| *pair == [0, 0]);
        let runs: BTreeSet<_> = block.array_windows().filter(is_text).map(|&run| u64::from_be_bytes(run)).collect();
        let mut filter = vec![false; 1 << FILTER_BITS];
        let short_values: BTreeSet<_> = block.split(|&byte| byte == 0).filter_map(short_value).collect();
        let endings = short_values.iter().map(|&value| ending(value, SHORTEST_VALUE));
        for key in runs.iter().copied().chain(endings) {
            filter[hash(key)] = true;
        }
        Self { runs, short_values, filter, window: 0, next: Addr(0), found: SpanSet::default() }
    }

    /// Takes memory in order of address.
    pub fn look_at(&mut self, start: Addr, bytes: &[u8]) {
        for (page, address) in bytes.chunks(PAGE as usize).zip((start.0..).step_by(PAGE as usize)) {
            // One zero may end a run that started on the page before.
            self.look_closely(Addr(address), if is_zero(page) { &page[..1] } else { page });
        }
    }

    fn look_closely(&mut self, start: Addr, bytes: &[u8]) {
        let mut window = if start == self.next { self.window } else { 0 };
        for (&byte, after) in bytes.iter().zip(start.0 + 1..) {
            window = window << 8 | u64::from(byte);
            if self.filter[hash(window)] && self.runs.contains(&window) {
                self.add(window, after);
            }
            if byte == 0 && self.filter[hash(ending(window, SHORTEST_VALUE))] {
                for text in (SHORTEST_VALUE..SHORTEST).map(|length| ending(window, length)) {
                    if self.short_values.contains(&text) {
                        self.add(text, after);
                    }
                }
            }
        }
        self.window = window;
        self.next = start + bytes.len() as u64;
    }

    /// Notes the bytes of `window` that are not zero. It ends before the address `after`.
    fn add(&mut self, window: u64, after: u64) {
        for (byte, address) in window.to_be_bytes().into_iter().zip(after - SHORTEST as u64..) {
            if byte != 0 {
                self.found.insert(Span::at(Addr(address), 1));
            }
        }
    }
}

/// This process's variables, as [`Finder::new`] takes them.
pub fn own_block() -> Vec<u8> {
    let entry = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        [name.as_encoded_bytes(), b"=", value.as_encoded_bytes(), b"\0"].concat()
    };
    std::env::vars_os().flat_map(entry).collect()
}

/// The name in a string of the form `NAME=value`.
pub fn name_in(text: &[u8]) -> Option<&str> {
    let name = &text[..text.iter().position(|&byte| byte == b'=')?];
    let is_name = !name.is_empty() && name.iter().all(u8::is_ascii_graphic);
    str::from_utf8(name).ok().filter(|_| is_name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found_in(memory: &[u8], start: u64) -> Vec<String> {
        let mut finder = Finder::new(b"A=1\0TOKEN=0123456789abcdefghij\0PIN=42\0");
        // In two parts, as pages arrive.
        let (first, second) = memory.split_at(memory.len() / 2);
        finder.look_at(Addr(start), first);
        finder.look_at(Addr(start + first.len() as u64), second);
        let text =
            |span: Span| String::from_utf8_lossy(&memory[(span.start.0 - start) as usize..][..span.len() as usize]);
        finder.found.iter().map(|span| text(span).into()).collect()
    }

    #[test]
    fn the_block_itself_is_found_whole_with_its_short_variables() {
        let found = found_in(b"./app\0A=1\0TOKEN=0123456789abcdefghij\0PIN=42\0./app\0", 4096);
        assert_eq!(found, ["A=1", "TOKEN=0123456789abcdefghij", "PIN=42"]);
    }

    #[test]
    fn a_copy_of_a_short_value_is_found_whole() {
        let mut finder = Finder::new(b"PIN=4711\0WORD=hunter2\0");
        finder.look_at(Addr(4096), b"pin: 4711\0 47112 hunter2\0 unter2\0");
        let found: Vec<_> = finder.found.iter().map(|span| (span.start.0 - 4096, span.len())).collect();
        assert_eq!(found, [(5, 4), (17, 7)]);
    }

    #[test]
    fn a_part_of_a_value_is_found_and_other_text_is_not() {
        assert_eq!(found_in(b"Bearer 456789abcdef, and 0123456 is too short", 4096), ["456789abcdef"]);
    }
}
