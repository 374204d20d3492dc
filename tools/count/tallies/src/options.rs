//! Byfl's `-bf-` options.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

const KNOWN: &str = "-bf-types, -bf-inst-mix, -bf-vectors, -bf-by-func, -bf-call-stack, -bf-every-bb, -bf-merge-bb=N, \
    -bf-include=NAMES, -bf-exclude=NAMES, -bf-unique-bytes, -bf-mem-footprint, -bf-reuse-dist[=loads,stores], \
    -bf-strides, -bf-thread-safe, -bf-static, -bf-verbose and -bf-disable=WHAT";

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

/// What is measured.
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
    /// With `-bf-every-bb`: how many blocks make a line.
    pub blocks_per_line: Option<NonZeroU64>,
}

impl Features {
    pub fn reuse(self) -> bool {
        self.reuse_of_loads || self.reuse_of_stores
    }

    /// Whether sets of bytes are kept. The footprint yields the whole program's unique bytes, and no function's.
    pub fn sets_of_bytes(self) -> bool {
        if self.footprint { self.by_func } else { self.unique_bytes }
    }

    /// What holds for a program with both kinds of code: a figure that covers only a part is left out.
    pub fn shared_with(self, other: Self) -> Self {
        let by_func = self.by_func && other.by_func && self.call_stack == other.call_stack;
        let same_reuse = (self.reuse_of_loads, self.reuse_of_stores) == (other.reuse_of_loads, other.reuse_of_stores);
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
    /// Parsing these gives the same options, in any folder.
    pub words: Vec<String>,
    pub features: Features,
    pub verbose: bool,
    pub only_static: bool,
    pub disabled: Disabled,
    /// Without spaces.
    included: BTreeSet<String>,
    excluded: BTreeSet<String>,
}

/// Whether a word of a command line is meant for us.
pub fn is_option(word: &[u8]) -> bool {
    word.starts_with(b"-bf-") || word.starts_with(b"--bf-")
}

fn without_spaces(name: &str) -> String {
    name.split_whitespace().collect()
}

/// Splits at the commas that are no part of a C++ name.
fn split_names(list: &str) -> Vec<&str> {
    let (mut names, mut start, mut depth) = (Vec::new(), 0, 0u32);
    for (at, letter) in list.char_indices() {
        let is_operator = list[..at].trim_end_matches(['<', '>', '=', '-']).ends_with("operator");
        match letter {
            '(' | '[' => depth += 1,
            '<' if !is_operator => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            '>' if !is_operator => depth = depth.saturating_sub(1),
            ',' if depth == 0 && !(is_operator && list[at..].starts_with(",(")) => {
                names.push(list[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
    }
    names.into_iter().chain([list[start..].trim()]).filter(|name| !name.is_empty()).collect()
}

fn read_names(path: &Path) -> Result<Vec<String>, Error> {
    let text = std::fs::read_to_string(path).map_err(|cause| Error::List { path: path.into(), cause })?;
    let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
    let names = lines.flat_map(split_names).map(|name| without_spaces(name.trim_matches('"')));
    let names: Vec<_> = names.collect();
    if names.is_empty() { Err(Error::EmptyList(path.into())) } else { Ok(names) }
}

/// Adds a list's names to `names`, and returns the list with absolute paths.
fn add_names(list: &str, names: &mut BTreeSet<String>) -> Result<String, Error> {
    let mut anchored = Vec::new();
    for name in split_names(list) {
        if let Some(path) = name.strip_prefix('@') {
            names.extend(read_names(path.as_ref())?);
            let path = std::path::absolute(path).map_err(|cause| Error::List { path: path.into(), cause })?;
            anchored.push(format!("@{}", path.display()));
        } else {
            names.insert(without_spaces(name));
            anchored.push(name.replace('\n', " "));
        }
    }
    Ok(anchored.join(","))
}

impl Options {
    /// `given` takes precedence over `inherited`, which is from `BF_OPTS`.
    pub fn parse(inherited: &[String], given: &[String]) -> Result<Self, Error> {
        let selects = |word: &String| word.contains("-bf-include") || word.contains("-bf-exclude");
        let selected = given.iter().any(selects);
        let (mut options, mut every_block, mut merged) = (Self::default(), false, None);
        for word in inherited.iter().filter(|word| !(selected && selects(word))).chain(given) {
            let mut word = if word.starts_with("--bf-") { word[1..].to_owned() } else { word.clone() };
            let (name, value) = word.split_once('=').map_or((&*word, None), |(name, value)| (name, Some(value)));
            let needs = |wanted| Error::Value { option: name.into(), wanted };
            match name {
                "-bf-merge-bb" => {
                    merged = Some(value.and_then(|value| value.parse().ok()).ok_or(needs("a whole number from 1 up"))?)
                }
                "-bf-include" | "-bf-exclude" => {
                    let names = if name == "-bf-include" { &mut options.included } else { &mut options.excluded };
                    let list = Some(add_names(value.unwrap_or_default(), names)?).filter(|list| !list.is_empty());
                    word = format!("{name}={}", list.ok_or(needs("names of functions, or @FILE"))?);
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
                    (options.features.reuse_of_loads, options.features.reuse_of_stores) = match value {
                        None | Some("loads,stores" | "stores,loads") => (true, true),
                        Some("loads") => (true, false),
                        Some("stores") => (false, true),
                        _ => return Err(needs("loads, stores or both")),
                    }
                }
                _ => {
                    let switch = match name {
                        "-bf-types" => &mut options.features.types,
                        "-bf-inst-mix" => &mut options.features.inst_mix,
                        "-bf-vectors" => &mut options.features.vectors,
                        "-bf-by-func" => &mut options.features.by_func,
                        "-bf-call-stack" => &mut options.features.call_stack,
                        "-bf-unique-bytes" => &mut options.features.unique_bytes,
                        "-bf-mem-footprint" => &mut options.features.footprint,
                        "-bf-strides" => &mut options.features.strides,
                        "-bf-every-bb" => &mut every_block,
                        "-bf-static" => &mut options.only_static,
                        "-bf-verbose" => &mut options.verbose,
                        // Threads are always counted apart.
                        "-bf-thread-safe" => &mut true,
                        _ => return Err(Error::Unknown(word)),
                    };
                    *switch = true;
                    value.map_or(Ok(()), |_| Err(Error::NoValue(name.into())))?;
                }
            }
            options.words.push(word);
        }
        options.features.unique_bytes |= options.features.footprint;
        options.features.blocks_per_line = every_block.then(|| merged.unwrap_or(NonZeroU64::MIN));
        if !options.included.is_empty() && !options.excluded.is_empty() {
            Err(Error::IncludeAndExclude)
        } else if options.features.call_stack && !options.features.by_func {
            Err(Error::Needs("-bf-call-stack", "-bf-by-func"))
        } else if merged.is_some() && !every_block {
            Err(Error::Needs("-bf-merge-bb", "-bf-every-bb"))
        } else {
            Ok(options)
        }
    }

    pub fn selects_all(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    /// Whether to instrument the function that has these names.
    pub fn selects(&self, names: &[String]) -> bool {
        let is_in = |list: &BTreeSet<String>| names.iter().any(|name| list.contains(&without_spaces(name)));
        if self.included.is_empty() { !is_in(&self.excluded) } else { is_in(&self.included) }
    }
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
            ("-bf-call-stack", "-bf-call-stack needs -bf-by-func"),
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
