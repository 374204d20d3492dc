//! Sorts the words of a row's two cells by who takes them: clang's driver, `opt`'s pipeline, or LLVM itself.
//!
//! CERE gave the first cell to `opt` and the second to `llc`, so a row may hold those tools' options beside clang's.

use crate::fusion;
use crate::old_passes::{self, Meaning};
use cere_dumps_format::plan::Cells;

pub use old_passes::old_pass_names;

const TAKES_BACK_FAST_MATH: [&str; 4] =
    ["-fno-fast-math", "-fno-unsafe-math-optimizations", "-ffp-model=precise", "-ffp-model=strict"];

/// These reach the code generator, and change what a function assumes of its callers, its callees or its data. Flags that
/// change the layout of types, such as `-fshort-enums`, act in the front end only, and so do nothing to a variant.
#[rustfmt::skip]
const CHANGES_THE_CONVENTION: [&str; 12] = [
    "m16", "m32", "mx32", "miamcu", "mstack-alignment", "mskip-rax-setup", "femulated-tls", "fsjlj-exceptions",
    "fseh-exceptions", "fwasm-exceptions", "fsplit-stack", "exception-model",
];

/// What a row asks for.
#[derive(Debug, Default, PartialEq)]
pub struct Flags {
    /// The optimiser's level, such as `-O2`. Without one, the optimiser keeps the application's.
    pub mid_level: Option<String>,
    /// The back end's level. Without one, the back end takes the optimiser's.
    pub back_level: Option<String>,
    /// The passes that `opt` runs in place of the level's own.
    pub pipeline: Option<String>,
    /// The technique of branch fusion.
    pub fusion: Option<&'static str>,
    pub clang: Vec<String>,
    pub llvm: Vec<String>,
    /// The flags for the preprocessor, which only a compilation from source can follow.
    pub preprocessor: Vec<String>,
    /// The old pass names that mean nothing now.
    pub skipped: Vec<String>,
}

impl Flags {
    /// Reads a row. `is_llvm_option` knows the names that `opt` and `llc` take without `-mllvm`.
    pub fn parse(cells: &Cells, is_llvm_option: &dyn Fn(&str) -> bool) -> Result<Self, String> {
        let mut parser = Parser { is_llvm_option, flags: Self::default(), passes: Vec::new(), names_passes: false };
        parser.read_cell(&cells.mid_end, Stage::MidEnd)?;
        parser.read_cell(&cells.back_end, Stage::BackEnd)?;

        let Parser { mut flags, mut passes, names_passes, .. } = parser;
        if names_passes {
            // `opt` takes the kind of the whole pipeline from its first pass. A module pass there lets any kind follow.
            let is_as_typed = passes.len() == 1 && cells.mid_end.contains("-passes");
            if !is_as_typed {
                passes.insert(0, "no-op-module".into());
            }
            flags.pipeline = Some(passes.join(","));
        }
        Ok(flags)
    }

    /// Tells whether one of clang's flags starts with `prefix`.
    pub fn has(&self, prefix: &str) -> bool {
        self.clang.iter().any(|flag| flag.starts_with(prefix))
    }

    /// Finds a flag that only a whole program can have.
    pub fn changing_the_convention(&self) -> Option<&String> {
        let mut all = self.clang.iter().chain(&self.llvm);
        all.find(|flag| CHANGES_THE_CONVENTION.contains(&name_and_value(flag).0))
    }

    /// Returns the words that a user would add to the compiler's command, unless the row needs more than one compiler.
    pub fn on_command_line(&self) -> Option<Vec<&str>> {
        let has_two_levels = self.back_level.is_some() && self.back_level != self.mid_level;
        if has_two_levels || self.pipeline.is_some() || self.fusion.is_some() {
            return None;
        }
        let mut words: Vec<_> =
            self.mid_level.iter().chain(&self.preprocessor).chain(&self.clang).map(String::as_str).collect();
        words.extend(self.llvm.iter().flat_map(|option| ["-mllvm", option]));
        Some(words)
    }

    pub fn restores_exact_math(&self) -> bool {
        TAKES_BACK_FAST_MATH.into_iter().any(|flag| self.has(flag))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    MidEnd,
    BackEnd,
}

struct Parser<'a> {
    is_llvm_option: &'a dyn Fn(&str) -> bool,
    flags: Flags,
    /// The optimiser's levels and passes, in the order of the row.
    passes: Vec<String>,
    /// A row that has only levels needs no pipeline, since clang runs those itself.
    names_passes: bool,
}

impl Parser<'_> {
    fn read_cell(&mut self, cell: &str, stage: Stage) -> Result<(), String> {
        let words = shlex::split(cell).ok_or_else(|| format!("a quote is not closed in `{cell}`"))?;
        let mut words = words.into_iter().filter(|word| word != "default");
        while let Some(word) = words.next() {
            self.read_flag(&word, stage, &mut words)?;
        }
        Ok(())
    }

    /// A flag may take its value from the `following` words.
    fn read_flag(
        &mut self,
        word: &str,
        stage: Stage,
        following: &mut impl Iterator<Item = String>,
    ) -> Result<(), String> {
        if !word.starts_with('-') {
            return Err(format!("`{word}` is no flag: it does not start with `-`"));
        }
        let (name, value) = name_and_value(word);
        let mut value_or_next_word = || match value {
            "" => following.next().ok_or_else(|| format!("`{word}` needs a value after it")),
            value => Ok(value.to_owned()),
        };

        if let Some(level) = level_of(word) {
            self.set_level(level, stage);
            if word == "-Ofast" {
                self.flags.clang.push("-ffast-math".into());
            }
        } else if let Some(technique) = fusion::technique_of(word)? {
            self.flags.fusion = Some(technique);
        } else if name == "passes" {
            self.passes.push(with_lenient_instcombine(&value_or_next_word()?));
            self.names_passes = true;
        } else if stage == Stage::MidEnd
            && let Some(meaning) = old_passes::meaning(word.trim_start_matches('-'))
        {
            match meaning {
                Meaning::Pass(pass) => self.passes.push(pass.into()),
                Meaning::Nothing => self.flags.skipped.push(word.into()),
            }
            self.names_passes = true;
        } else if name == "mllvm" {
            self.flags.llvm.push(value_or_next_word()?);
        } else if name == "mcpu" {
            self.flags.clang.push(format!("-march={value}"));
        } else if name == "mattr" {
            self.flags.clang.extend(value.split(',').map(clang_flag_for_feature));
        } else if !["march", "mtune"].contains(&name) && (self.is_llvm_option)(name) {
            self.flags.llvm.push(word.into());
        } else if ["-D", "-U", "-I"].iter().any(|start| word.starts_with(start)) {
            let value = if word.len() == 2 { value_or_next_word()? } else { String::new() };
            self.flags.preprocessor.push(format!("{word}{value}"));
        } else if word.starts_with("-f") || word.starts_with("-m") {
            self.flags.clang.push(word.into());
        } else {
            return Err(format!("`{word}` is no pass, and no option of LLVM or of clang's code generation"));
        }
        Ok(())
    }

    fn set_level(&mut self, level: &str, stage: Stage) {
        match stage {
            Stage::MidEnd => {
                self.passes.push(format!("default<{}>", level.trim_start_matches('-')));
                self.flags.mid_level = Some(level.into());
            }
            Stage::BackEnd => self.flags.back_level = Some(level.into()),
        }
    }
}

/// Splits `--name=value`. The value is empty if there is none.
fn name_and_value(flag: &str) -> (&str, &str) {
    let bare = flag.trim_start_matches('-');
    bare.split_once('=').unwrap_or((bare, ""))
}

/// Returns the level of LLVM that one of clang's `-O` flags stands for.
fn level_of(word: &str) -> Option<&str> {
    match word {
        "-O0" | "-O1" | "-O2" | "-O3" | "-Os" | "-Oz" => Some(word),
        "-O" | "-Og" => Some("-O1"),
        "-O4" | "-Ofast" => Some("-O3"),
        _ => None,
    }
}

/// Translates one feature of `llc`'s `-mattr`, such as `+avx` or `-fma`.
fn clang_flag_for_feature(feature: &str) -> String {
    match feature.strip_prefix('-') {
        Some(lacking) => format!("-mno-{lacking}"),
        None => format!("-m{}", feature.trim_start_matches('+')),
    }
}

/// Replaces each `instcombine` that has no parameters by [`old_passes::INSTCOMBINE`].
fn with_lenient_instcombine(pipeline: &str) -> String {
    let replace = |part: &str| match part.strip_prefix("instcombine") {
        Some(separator @ ("" | "," | ")")) => format!("{}{separator}", old_passes::INSTCOMBINE),
        _ => part.to_owned(),
    };
    pipeline.split_inclusive([',', '(', ')']).map(replace).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(mid_end: &str, back_end: &str) -> Result<Flags, String> {
        let cells = Cells { mid_end: mid_end.into(), back_end: back_end.into() };
        Flags::parse(&cells, &|name| ["force-vector-width", "misched", "march", "exception-model"].contains(&name))
    }

    fn mid_end(cell: &str) -> Flags {
        parse(cell, "").unwrap()
    }

    fn words(text: &str) -> Vec<String> {
        text.split(' ').map(String::from).collect()
    }

    #[test]
    fn a_row_fits_on_a_command_line_unless_it_needs_more_than_one_compiler() {
        let one_level = parse("-O2 -D N=4 -DM -funroll-loops -force-vector-width=8", "-O2").unwrap();
        let expected = ["-O2", "-DN=4", "-DM", "-funroll-loops", "-mllvm", "-force-vector-width=8"];
        assert_eq!(one_level.on_command_line().unwrap(), expected);
        assert_eq!(parse("-O2", "-O1").unwrap().on_command_line(), None);
        assert_eq!(mid_end("--branch-fusion=seme").on_command_line(), None);
    }

    #[test]
    fn each_word_goes_to_whoever_takes_it() {
        let flags = parse(
            "-O1 -Ofast -force-vector-width=8 -mllvm -x=1 -mllvm=-y -funroll-loops --branch-fusion=seme",
            "-O2 -mcpu=native -mattr=+avx,-fma --misched=a -march=znver3",
        );
        let expected = Flags {
            mid_level: Some("-O3".into()),
            back_level: Some("-O2".into()),
            fusion: Some("seme"),
            clang: words("-ffast-math -funroll-loops -march=native -mavx -mno-fma -march=znver3"),
            llvm: words("-force-vector-width=8 -x=1 -y --misched=a"),
            ..Flags::default()
        };
        assert_eq!(flags, Ok(expected));
    }

    #[test]
    fn the_word_default_asks_for_nothing() {
        assert_eq!(parse("default", "default"), Ok(Flags::default()));
    }

    #[test]
    fn each_of_clangs_levels_is_one_of_llvms() {
        for (typed, level) in [("-O0", "-O0"), ("-Oz", "-Oz"), ("-O", "-O1"), ("-Og", "-O1"), ("-O4", "-O3")] {
            assert_eq!(mid_end(typed), Flags { mid_level: Some(level.into()), ..Flags::default() });
        }
    }

    #[test]
    fn old_passes_and_levels_keep_their_order() {
        let flags = parse("-basicaa -scalarrepl -O2 -passes=function(instcombine,gvn)", "-O1").unwrap();
        let pipeline = "no-op-module,sroa,default<O2>,function(instcombine<no-verify-fixpoint>,gvn)";
        assert_eq!(flags.pipeline.as_deref(), Some(pipeline));
        assert_eq!(flags.skipped, ["-basicaa"]);
    }

    #[test]
    fn only_a_pipeline_that_stands_alone_stays_as_it_was_typed() {
        assert_eq!(mid_end("-passes licm").pipeline.unwrap(), "licm");
        assert_eq!(mid_end("-passes=instcombine<a>").pipeline.unwrap(), "instcombine<a>");
        assert_eq!(mid_end("-gvn").pipeline.unwrap(), "no-op-module,gvn");
        assert_eq!(mid_end("-tbaa").pipeline.unwrap(), "no-op-module");
    }

    #[test]
    fn what_is_no_flag_is_named() {
        for word in ["-no-such-pass", "–O3", "gvn", "-o", "-mllvm", "'-O2"] {
            assert!(parse(word, "").unwrap_err().contains(word));
        }
        assert!(parse("", "-gvn").unwrap_err().contains("-gvn"), "the back end takes no passes");
    }

    #[test]
    fn a_flag_that_changes_the_calling_convention_is_found() {
        for flag in ["-m32", "-mstack-alignment=8", "--exception-model=sjlj"] {
            assert_eq!(mid_end(&format!("-mavx {flag}")).changing_the_convention().unwrap(), flag);
        }
        assert_eq!(mid_end("-mavx -m64").changing_the_convention(), None);
    }

    #[test]
    fn some_flags_take_back_fast_math() {
        assert!(mid_end("-mavx -ffp-model=strict").restores_exact_math());
        assert!(!mid_end("-ffast-math").restores_exact_math());
    }
}
