//! A region's IR, as the outlined application carries it, and the orders by which the plugin compiles it again.
//!
//! The IR lies in the application's constants, so every dump and codelet holds it. The 16 bytes before a region's
//! thunk are [`MARK`] and the distance from the thunk to a table: the sealed [`Source`]'s address, its length, and the
//! address of each of its symbols.

use crate::Problem;
use crate::envelope::{Record, decode};
use crate::variables::Parameter;
use cere_process::{Addr, Span};
use serde::{Deserialize, Serialize};

pub const MARK: u64 = u64::from_le_bytes(*b"CERE-IR1");
/// How many words the table has before the first symbol's.
pub const TABLE_HEADER: usize = 2;
/// The function of the IR that takes the place of the thunk.
pub const ENTRY: &str = "cere_entry";

/// In a parallel region's IR, this symbol stands at the thread pointer of thread 0. Another thread's variables lie as
/// far from those of thread 0 as its thread pointer lies from this symbol.
pub const FIRST_THREAD: &str = "cere_first_thread";

/// The IR has copies of some callees, and their names start with this.
pub const COPY_PREFIX: &str = "cere.";

/// What is needed to compile a region again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    /// The region with its direct callees, before inlining, as bitcode or as a user's text. It is empty if there is a
    /// refusal.
    pub ir: Vec<u8>,
    /// Why the region cannot be compiled apart from its file.
    pub refusal: Option<String>,
    /// The application's own flags, as far as the IR does not hold them.
    pub flags: Vec<String>,
    /// Whether the application's processor may fuse a multiplication with an addition.
    pub fuses: bool,
    /// The symbols that the IR uses and does not define.
    pub symbols: Vec<Symbol>,
    /// A record of version 1 has no fingerprint.
    pub fingerprint: Option<Fingerprint>,
    /// These are known only of an application that was built with debug information.
    pub parameters: Vec<Parameter>,
}

impl Source {
    /// Finds the source of the region with that `thunk`, and the address of each of its symbols. `read` gives the bytes of a span,
    /// or none if it lacks some.
    pub fn find(
        thunk: Addr,
        read: impl Fn(Span) -> Result<Vec<u8>, Problem>,
    ) -> Result<Option<(Self, Vec<Addr>)>, Problem> {
        let read_words = |start: Addr, count: usize| -> Result<Vec<u64>, Problem> {
            let bytes = read(Span::at(start, 8 * count as u64))?;
            Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
        };
        let [MARK, distance] = read_words(thunk - 16, 2)?[..] else { return Ok(None) };
        let table = Addr(thunk.0.wrapping_add(distance));
        let [start, length] = read_words(table, TABLE_HEADER)?[..] else { return Ok(None) };
        let source = Self::unseal(&read(Span::at(Addr(start), length))?)?;
        let addresses = read_words(table + 8 * TABLE_HEADER as u64, source.symbols.len())?;
        if addresses.len() != source.symbols.len() {
            return Ok(None);
        }
        Ok(Some((source, addresses.into_iter().map(Addr).collect())))
    }
}

#[derive(Deserialize)]
struct SourceVersion1 {
    ir: Vec<u8>,
    refusal: Option<String>,
    flags: Vec<String>,
    fuses: bool,
    symbols: Vec<Symbol>,
}

impl Record for Source {
    const MAGIC: [u8; 8] = *b"CERESRCE";
    const NOUN: &'static str = "region's IR";
    const VERSION: u32 = 2;

    fn migrate(version: u32, body: &[u8]) -> Result<Self, Problem> {
        if version != 1 {
            return Err(Problem::never_released(version));
        }
        let SourceVersion1 { ir, refusal, flags, fuses, symbols } = decode(body)?;
        Ok(Self { ir, refusal, flags, fuses, symbols, ..Self::default() })
    }
}

/// Identifies a region's source, whatever its lines, its comments and the folder that it is built in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint {
    /// A hash of the function that holds the region, with its callees and constants in the same unit.
    pub function: u64,
    /// Which of that function's regions it is. The function itself is the first.
    pub position: u32,
}

/// The text starts with a letter, so that a spreadsheet does not take it for a number.
impl std::fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "x{:016x}.{}", self.function, self.position)
    }
}

impl Fingerprint {
    pub fn parse(text: &str) -> Option<Self> {
        let (function, position) = text.strip_prefix(['x', 'X'])?.split_once('.')?;
        Some(Self { function: u64::from_str_radix(function, 16).ok()?, position: position.parse().ok()? })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    pub name: String,
    /// For a thread-local variable, the table holds a function that stores the variable's address through its argument.
    pub is_thread_local: bool,
}

/// This environment variable names the file that holds a [`Recipe`].
pub const RECIPE: &str = "CERE_RECIPE";

/// Tells the plugin to compile a region's IR.
///
/// clang ignores most flags when it compiles IR. So it compiles [`PROBE_SOURCE`] instead, and the plugin gives the
/// region's IR what the flags did to that function.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recipe {
    pub ir: Vec<u8>,
    /// Whether the flags name a processor. If they do not, the application's processor stays.
    pub sets_processor: bool,
    /// Whether they name a processor to tune for.
    pub sets_tuning: bool,
    /// Whether they take back the application's `-ffast-math`.
    pub restores_exact_math: bool,
    /// Whether the code is to call [`ON_STORE`] or [`ON_COPY`] whenever it writes memory.
    pub reports_stores: bool,
    /// If this is set, the plugin writes the IR to this file, and optimises nothing.
    pub stop_at: Option<std::path::PathBuf>,
}
crate::record!(Recipe, b"CERERCPE", "recipe");

/// The function that [`PROBE_SOURCE`] defines.
pub const PROBE: &str = "cere_probe";
pub const PROBE_SOURCE: &str =
    "double sqrt(double);\ndouble cere_probe(double a, double b, double c) { return sqrt(a * b + c) / c; }\n";

/// This hook takes `(address, bytes, width)`. The width is that of each floating-point number stored, or else zero.
pub const ON_STORE: &str = "cere_on_store";
/// This hook takes `(to, from, bytes)`.
pub const ON_COPY: &str = "cere_on_copy";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ir_of_version_1_opens_without_a_fingerprint() {
        #[derive(Serialize, Deserialize)]
        struct First(Vec<u8>, Option<String>, Vec<String>, bool, Vec<Symbol>);
        crate::record!(First, b"CERESRCE", "region's IR");

        let flags = vec!["-O2".to_owned()];
        let symbols = vec![Symbol { name: "grid".into(), is_thread_local: true }];
        let sealed = First(vec![1, 2], None, flags.clone(), true, symbols.clone()).seal();
        let expected = Source { ir: vec![1, 2], flags, fuses: true, symbols, ..Source::default() };
        assert_eq!(Source::unseal(&sealed).unwrap(), expected);
    }
}
