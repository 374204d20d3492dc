//! Parses Byfl's `-bf-` options. The wrappers and the plugin both do that, from the same words.

use crate::cache;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

const KNOWN: &str = "-bf-types, -bf-inst-mix, -bf-vectors, -bf-by-func, -bf-call-stack, -bf-every-bb, -bf-merge-bb=N, \
    -bf-include=NAMES, -bf-exclude=NAMES, -bf-unique-bytes, -bf-mem-footprint, -bf-reuse-dist[=loads,stores], \
    -bf-strides, -bf-data-structs, -bf-inst-deps, -bf-cache-model, -bf-line-size=BYTES, -bf-max-set-bits=N, \
    -bf-thread-safe, -bf-static, -bf-verbose and -bf-disable=WHAT";

/// The model of the caches takes memory for each of its sets.
const MOST_SET_BITS: u32 = 24;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("unknown option {0}. The options are {KNOWN}")]
    Unknown(String),
    #[error("{0} takes no value")]
    NoValue(String),
    #[error("{option} needs {wanted}, after `=`")]
    Value { option: String, wanted: &'static str },
    #[error("-bf-include and -bf-exclude cannot be combined")]
    IncludeAndExclude,
    #[error("{0} needs {1}")]
    Needs(&'static str, &'static str),
    #[error("cannot read the list of functions {} as UTF-8 text: {cause}", path.display())]
    List { path: PathBuf, cause: std::io::Error },
    #[error("{} names no function: write one a line", .0.display())]
    EmptyList(PathBuf),
}

/// Says what is measured, beyond the totals that every report has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Features {
    pub types: bool,
    pub inst_mix: bool,
    pub vectors: bool,
    pub by_func: bool,
    pub call_stack: bool,
    pub unique_bytes: bool,
    pub footprint: bool,
    pub reuse_of_loads: bool,
    pub reuse_of_stores: bool,
    pub strides: bool,
    pub data_structs: bool,
    pub inst_deps: bool,
    pub cache: Option<cache::Shape>,
    /// With `-bf-every-bb`, this is how many blocks make a line.
    pub blocks_per_line: Option<NonZeroU64>,
}

impl Features {
    pub fn reuse(self) -> bool {
        self.reuse_of_loads || self.reuse_of_stores
    }

    /// Says whether the runtime must keep sets of bytes. The footprint already yields the whole program's unique bytes,
    /// but not those of each function.
    pub fn sets_of_bytes(self) -> bool {
        if self.footprint { self.by_func } else { self.unique_bytes }
    }

    /// Returns what can be reported for a program that has code of both kinds. A figure that would cover only a part of
    /// the program is left out.
    pub fn shared_with(self, other: Self) -> Self {
        let by_func = self.by_func && other.by_func && self.call_stack == other.call_stack;
        let same_reuse = self.reuse_of_loads == other.reuse_of_loads && self.reuse_of_stores == other.reuse_of_stores;
        Self {
            types: self.types && other.types,
            inst_mix: self.inst_mix && other.inst_mix,
            vectors: self.vectors && other.vectors,
            by_func,
            call_stack: by_func && self.call_stack,
            unique_bytes: self.unique_bytes && other.unique_bytes && self.footprint == other.footprint,
            footprint: self.footprint && other.footprint,
            reuse_of_loads: self.reuse_of_loads && same_reuse,
            reuse_of_stores: self.reuse_of_stores && same_reuse,
            strides: self.strides && other.strides,
            data_structs: self.data_structs && other.data_structs,
            inst_deps: self.inst_deps && other.inst_deps,
            cache: self.cache.filter(|_| self.cache == other.cache),
            blocks_per_line: self.blocks_per_line.filter(|_| self.blocks_per_line == other.blocks_per_line),
        }
    }
}

/// The value of `-bf-disable`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Disabled {
    #[default]
    Nothing,
    /// The runtime is still linked, for `bf_enable_counting`.
    Counting,
    Everything,
}

#[derive(Debug, Default)]
pub struct Options {
    /// Parsing these words gives the same options again, in any folder.
    pub words: Vec<String>,
    pub features: Features,
    pub verbose: bool,
    /// The plugin prints each file's instruction counts, and adds no counters.
    pub only_static: bool,
    pub disabled: Disabled,
    /// The names of functions are kept without their spaces.
    included: BTreeSet<String>,
    excluded: BTreeSet<String>,
}

/// Says whether a word of a command line is meant for us, and not for the compiler.
pub fn is_option(word: &[u8]) -> bool {
    word.starts_with(b"-bf-") || word.starts_with(b"--bf-")
}

impl Options {
    /// The words that are `given` take precedence over those that are `inherited` from `BF_OPTS`.
    pub fn parse(inherited: &[String], given: &[String]) -> Result<Self, Error> {
        // A selection of functions on the command line replaces the inherited one, instead of adding to it.
        let is_selection = |word: &String| word.contains("-bf-include") || word.contains("-bf-exclude");
        let has_own_selection = given.iter().any(is_selection);
        let inherited = inherited.iter().filter(|word| !(has_own_selection && is_selection(word)));

        let mut parser = Parser::default();
        for word in inherited.chain(given) {
            let word = if word.starts_with("--bf-") { &word[1..] } else { word };
            parser.read(word)?;
        }
        parser.finish()
    }

    pub fn selects_all(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    /// Says whether to instrument the function that has these names.
    pub fn selects(&self, names: &[String]) -> bool {
        let is_in = |list: &BTreeSet<String>| names.iter().any(|name| list.contains(&without_spaces(name)));
        if self.included.is_empty() { !is_in(&self.excluded) } else { is_in(&self.included) }
    }
}

#[derive(Default)]
struct Parser {
    options: Options,
    every_block: bool,
    merged_blocks: Option<NonZeroU64>,
    models_cache: bool,
    cache_shape: cache::Shape,
}

impl Parser {
    fn read(&mut self, word: &str) -> Result<(), Error> {
        let (name, value) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (word, None),
        };
        let needs = |wanted| Error::Value { option: name.into(), wanted };
        let options = &mut self.options;
        let mut kept_word = word.to_owned();
        match name {
            "-bf-merge-bb" => {
                let blocks = value.and_then(|value| value.parse().ok());
                self.merged_blocks = Some(blocks.ok_or_else(|| needs("a whole number from 1 up"))?);
            }
            "-bf-line-size" => {
                let bytes = value.and_then(|value| value.parse::<u32>().ok()).filter(|bytes| bytes.is_power_of_two());
                self.cache_shape.line_bytes = bytes.ok_or_else(|| needs("a power of two"))?;
            }
            "-bf-max-set-bits" => {
                let bits = value.and_then(|value| value.parse().ok()).filter(|bits| (1..=MOST_SET_BITS).contains(bits));
                self.cache_shape.set_bits = bits.ok_or_else(|| needs("a whole number from 1 to 24"))?;
            }
            // These name Byfl's own files, and we carry ours.
            "-bf-plugin" | "-bf-libdir" => return value.map(drop).ok_or_else(|| needs("a path")),
            "-bf-include" | "-bf-exclude" => {
                let names = if name == "-bf-include" { &mut options.included } else { &mut options.excluded };
                let list = add_names(value.unwrap_or_default(), names)?;
                if list.is_empty() {
                    return Err(needs("names of functions, or @FILE"));
                }
                kept_word = format!("{name}={list}");
            }
            "-bf-disable" => {
                options.disabled = match value {
                    Some("none") => Disabled::Nothing,
                    Some("byfl" | "bitcode") => Disabled::Counting,
                    Some("dragonegg") => Disabled::Everything,
                    _ => return Err(needs("none, byfl, bitcode or dragonegg")),
                }
            }
            "-bf-reuse-dist" => {
                let (loads, stores) = match value {
                    None | Some("loads,stores" | "stores,loads") => (true, true),
                    Some("loads") => (true, false),
                    Some("stores") => (false, true),
                    _ => return Err(needs("loads, stores or both")),
                };
                options.features.reuse_of_loads = loads;
                options.features.reuse_of_stores = stores;
            }
            _ => {
                if !self.switch_on(name) {
                    return Err(Error::Unknown(kept_word));
                }
                if value.is_some() {
                    return Err(Error::NoValue(name.into()));
                }
            }
        }
        self.options.words.push(kept_word);
        Ok(())
    }

    /// Handles an option that takes no value, and returns false if there is none of that name.
    fn switch_on(&mut self, name: &str) -> bool {
        let features = &mut self.options.features;
        match name {
            "-bf-types" => features.types = true,
            "-bf-inst-mix" => features.inst_mix = true,
            "-bf-vectors" => features.vectors = true,
            "-bf-by-func" => features.by_func = true,
            "-bf-call-stack" => {
                features.call_stack = true;
                features.by_func = true;
            }
            "-bf-unique-bytes" => features.unique_bytes = true,
            "-bf-mem-footprint" => {
                features.footprint = true;
                features.unique_bytes = true;
            }
            "-bf-strides" => features.strides = true,
            "-bf-data-structs" => features.data_structs = true,
            "-bf-inst-deps" => features.inst_deps = true,
            "-bf-cache-model" => self.models_cache = true,
            "-bf-every-bb" => self.every_block = true,
            "-bf-static" => self.options.only_static = true,
            "-bf-verbose" => self.options.verbose = true,
            // Threads are always counted apart.
            "-bf-thread-safe" => {}
            _ => return false,
        }
        true
    }

    fn finish(self) -> Result<Options, Error> {
        let Self { mut options, every_block, merged_blocks, models_cache, cache_shape } = self;
        if !options.included.is_empty() && !options.excluded.is_empty() {
            return Err(Error::IncludeAndExclude);
        }
        options.features.cache = models_cache.then_some(cache_shape);
        if every_block {
            options.features.blocks_per_line = Some(merged_blocks.unwrap_or(NonZeroU64::MIN));
        } else if merged_blocks.is_some() {
            return Err(Error::Needs("-bf-merge-bb", "-bf-every-bb"));
        }
        Ok(options)
    }
}

/// Adds the names in a list, and in the files that it names with `@`, to `names`. It returns the list with absolute
/// paths and on one line, as the plugin is given it.
fn add_names(list: &str, names: &mut BTreeSet<String>) -> Result<String, Error> {
    let mut items = Vec::new();
    for name in split_names(list) {
        if let Some(path) = name.strip_prefix('@') {
            names.extend(read_names(path.as_ref())?);
            let path = std::path::absolute(path).map_err(|cause| Error::List { path: path.into(), cause })?;
            items.push(format!("@{}", path.display()));
        } else {
            names.insert(without_spaces(name));
            items.push(name.replace('\n', " "));
        }
    }
    Ok(items.join(","))
}

fn read_names(path: &Path) -> Result<Vec<String>, Error> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::List { path: path.into(), cause })?;
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
    let names: Vec<_> = lines.flat_map(split_names).map(|name| without_spaces(name.trim_matches('"'))).collect();
    if names.is_empty() {
        return Err(Error::EmptyList(path.into()));
    }
    Ok(names)
}

/// Splits a list at the commas that are no part of a C++ name, as those in `f(int, char)` and `operator,` are.
fn split_names(list: &str) -> Vec<&str> {
    let mut names = Vec::new();
    let mut start = 0;
    let mut depth = 0u32;
    for (at, letter) in list.char_indices() {
        let is_in_operator = list[..at].trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        let is_comma_operator = is_in_operator && list[at..].starts_with(",(");
        match letter {
            '(' | '[' => depth += 1,
            '<' if !is_in_operator => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            '>' if !is_in_operator => depth = depth.saturating_sub(1),
            ',' if depth == 0 && !is_comma_operator => {
                names.push(list[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    names.push(list[start..].trim());
    names.retain(|name| !name.is_empty());
    names
}

fn without_spaces(name: &str) -> String {
    name.split_whitespace().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(inherited: &str, given: &str) -> Result<Options, Error> {
        let words = |line: &str| line.split_whitespace().map(str::to_owned).collect::<Vec<_>>();
        Options::parse(&words(inherited), &words(given))
    }

    #[test]
    fn a_comma_inside_a_cxx_name_does_not_split_it() {
        let names = ["f(int, char)", "void g<1, 2>()", "operator<(A, B)", "A::operator,(A)", "A::operator->()", "main"];
        assert_eq!(split_names(&names.join(", ")), names);
    }

    #[test]
    fn the_command_line_takes_precedence() {
        let options = parse("-bf-include=f -bf-every-bb -bf-merge-bb=5", "--bf-exclude=f -bf-merge-bb=7").unwrap();
        assert!(!options.selects(&["f".into()]) && options.selects(&["g".into()]));
        assert_eq!(options.features.blocks_per_line, NonZeroU64::new(7));
    }

    #[test]
    fn a_list_of_functions_may_come_from_windows() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("names");
        std::fs::write(&path, "\u{feff}f(int, char)\r\n\r\n  g \r\n").unwrap();
        let options = Options::parse(&[], &[format!("-bf-include=@{},h", path.display())]).unwrap();
        assert_eq!(Vec::from_iter(options.included), ["f(int,char)", "g", "h"]);
    }

    #[test]
    fn each_misuse_is_named() {
        for (given, message) in [
            ("-bf-by-function", "unknown option -bf-by-function."),
            ("-bf-types=1", "-bf-types takes no value"),
            ("-bf-every-bb -bf-merge-bb=0", "-bf-merge-bb needs a whole number"),
            ("-bf-merge-bb=2", "-bf-merge-bb needs -bf-every-bb"),
            ("-bf-cache-model -bf-line-size=48", "-bf-line-size needs a power of two"),
            ("-bf-cache-model -bf-max-set-bits=0", "-bf-max-set-bits needs a whole number"),
            ("-bf-include=f -bf-exclude=g", "cannot be combined"),
            ("-bf-include=", "-bf-include needs names"),
            ("-bf-exclude=@/dev/null", "/dev/null names no function"),
            ("-bf-exclude=@/absent", "cannot read the list of functions /absent"),
            ("-bf-disable=all", "-bf-disable needs none"),
            ("-bf-reuse-dist=all", "-bf-reuse-dist needs loads"),
        ] {
            let said = parse("", given).unwrap_err().to_string();
            assert!(said.contains(message), "{given}: {said}");
        }
    }
}
