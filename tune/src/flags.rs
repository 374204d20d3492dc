//! Sorts the words of a row's two cells by who takes them: clang's driver, `opt`'s pipeline, or LLVM itself.

use crate::old_passes;
use cere_dumps_format::plan::Cells;
use cere_fuse::Technique;

pub use old_passes::mapped as old_pass_names;

const TAKES_BACK_FAST_MATH: [&str; 4] =
    ["-fno-fast-math", "-fno-unsafe-math-optimizations", "-ffp-model=precise", "-ffp-model=strict"];

/// These reach the code generator, and change what a function assumes of its callers, its callees or its data. Flags that
/// change the layout of types, such as `-fshort-enums`, act in the front end only, and so do nothing to a variant.
#[rustfmt::skip]
const CHANGES_THE_CONVENTION: [&str; 12] = [
    "m16", "m32", "mx32", "miamcu", "mstack-alignment", "mskip-rax-setup", "femulated-tls", "fsjlj-exceptions",
    "fseh-exceptions", "fwasm-exceptions", "fsplit-stack", "exception-model",
];

#[derive(Debug, Default, PartialEq)]
pub struct Flags {
    /// Such as `-O2`. Without one, the optimiser keeps the application's level, and the back end the optimiser's.
    pub mid_level: Option<String>,
    pub back_level: Option<String>,
    /// For `opt`, in place of the level's own pipeline.
    pub pipeline: Option<String>,
    pub fusion: Option<Technique>,
    pub clang: Vec<String>,
    pub llvm: Vec<String>,
    /// Old pass names that mean nothing now.
    pub skipped: Vec<String>,
}

impl Flags {
    /// `is_llvm_option` knows the names that `opt` and `llc` take without `-mllvm`.
    pub fn parse(cells: &Cells, is_llvm_option: &dyn Fn(&str) -> bool) -> Result<Self, String> {
        let (mut flags, mut steps, mut names_passes) = (Self::default(), Vec::new(), false);
        for (cell, is_mid_end) in [(&cells.mid_end, true), (&cells.back_end, false)] {
            let words = shlex::split(cell).ok_or_else(|| format!("a quote is not closed in `{cell}`"))?;
            let mut words = words.into_iter().filter(|word| word != "default");
            while let Some(word) = words.next() {
                let bare = word.trim_start_matches('-');
                let (name, value) = bare.split_once('=').unwrap_or((bare, ""));
                let mut next = || words.next().ok_or_else(|| format!("`{word}` needs a value after it"));
                if bare.len() == word.len() {
                    return Err(format!("`{word}` is no flag: it does not start with `-`"));
                } else if let Some(level) = level(&word) {
                    flags.clang.extend((word == "-Ofast").then(|| "-ffast-math".into()));
                    steps.extend(is_mid_end.then(|| format!("default<{}>", &level[1..])));
                    *(if is_mid_end { &mut flags.mid_level } else { &mut flags.back_level }) = Some(level.into());
                } else if let Some(technique) = Technique::of_flag(&word) {
                    flags.fusion = Some(technique?);
                } else if name == "passes" {
                    steps.push(lenient(&if value.is_empty() { next()? } else { value.into() }));
                    names_passes = true;
                } else if let Some(pass) = old_passes::today(bare).filter(|_| is_mid_end) {
                    steps.extend(pass.map(String::from));
                    flags.skipped.extend(pass.is_none().then(|| word.clone()));
                    names_passes = true;
                } else if name == "mllvm" {
                    flags.llvm.push(if value.is_empty() { next()? } else { value.into() });
                } else if name == "mcpu" {
                    flags.clang.push(format!("-march={value}"));
                } else if name == "mattr" {
                    let flag = |feature: &str| match feature.strip_prefix('-') {
                        Some(lacking) => format!("-mno-{lacking}"),
                        None => format!("-m{}", feature.trim_start_matches('+')),
                    };
                    flags.clang.extend(value.split(',').map(flag));
                } else if !["march", "mtune"].contains(&name) && is_llvm_option(name) {
                    flags.llvm.push(word);
                } else if word.starts_with("-f") || word.starts_with("-m") {
                    flags.clang.push(word);
                } else {
                    return Err(format!("`{word}` is no pass, and no option of LLVM or of clang's code generation"));
                }
            }
        }
        // `opt` takes the kind of the whole pipeline from its first pass.
        let is_as_typed = steps.len() == 1 && cells.mid_end.contains("-passes");
        let first = (!is_as_typed).then(|| "no-op-module".to_owned());
        flags.pipeline = names_passes.then(|| first.into_iter().chain(steps).collect::<Vec<_>>().join(","));
        Ok(flags)
    }

    pub fn has(&self, prefix: &str) -> bool {
        self.clang.iter().any(|flag| flag.starts_with(prefix))
    }

    /// A flag that only a whole program can have.
    pub fn changing_the_convention(&self) -> Option<&String> {
        self.clang.iter().chain(&self.llvm).find(|flag| {
            let name = flag.trim_start_matches('-').split('=').next().unwrap_or_default();
            CHANGES_THE_CONVENTION.contains(&name)
        })
    }

    pub fn restores_exact_math(&self) -> bool {
        TAKES_BACK_FAST_MATH.into_iter().any(|flag| self.has(flag))
    }
}

fn level(word: &str) -> Option<&str> {
    match word {
        "-O0" | "-O1" | "-O2" | "-O3" | "-Os" | "-Oz" => Some(word),
        "-O" | "-Og" => Some("-O1"),
        "-O4" | "-Ofast" => Some("-O3"),
        _ => None,
    }
}

fn lenient(pipeline: &str) -> String {
    let pass = |part: &str| match part.strip_prefix("instcombine") {
        Some(rest @ ("" | "," | ")")) => format!("{}{rest}", old_passes::INSTCOMBINE),
        _ => part.into(),
    };
    pipeline.split_inclusive([',', '(', ')']).map(pass).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(mid_end: &str, back_end: &str) -> Result<Flags, String> {
        let cells = Cells { mid_end: mid_end.into(), back_end: back_end.into() };
        Flags::parse(&cells, &|name| ["force-vector-width", "misched"].contains(&name))
    }

    #[test]
    fn each_word_goes_to_whoever_takes_it() {
        let flags =
            parse("-O1 -Ofast -force-vector-width=8 -mllvm -x=1", "-O2 -mcpu=native -mattr=+avx,-fma --misched=a");
        let words = |text: &str| text.split(' ').map(String::from).collect();
        let expected = Flags {
            mid_level: Some("-O3".into()),
            back_level: Some("-O2".into()),
            clang: words("-ffast-math -march=native -mavx -mno-fma"),
            llvm: words("-force-vector-width=8 -x=1 --misched=a"),
            ..Flags::default()
        };
        assert_eq!(flags, Ok(expected));
    }

    #[test]
    fn old_passes_and_levels_keep_their_order() {
        let flags = parse("-basicaa -scalarrepl -O2 -passes=function(instcombine,gvn)", "").unwrap();
        let pipeline = "no-op-module,sroa,default<O2>,function(instcombine<no-verify-fixpoint>,gvn)";
        assert_eq!((flags.pipeline.as_deref(), flags.skipped), (Some(pipeline), vec!["-basicaa".into()]));
        assert_eq!(parse("-passes=licm", "").unwrap().pipeline.as_deref(), Some("licm"));
    }

    #[test]
    fn what_is_no_flag_is_named() {
        for word in ["-no-such-pass", "–O3", "-o", "-mllvm"] {
            assert!(parse(word, "").unwrap_err().contains(word));
        }
    }
}
