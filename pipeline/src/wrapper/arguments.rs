//! Reads just enough of a compiler's command line to know whether it compiles, links, or does neither.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

#[rustfmt::skip]
const TAKES_A_VALUE: [&str; 42] = [
    "-o", "--output", "-x", "-I", "-L", "-l", "-D", "-U", "-J", "-B", "-T", "-e", "-u", "-z", "-MF", "-MT", "-MQ", "-MJ",
    "-include", "-include-pch", "-imacros", "-isystem", "-iquote", "-idirafter", "-iprefix", "-isysroot", "--sysroot",
    "-module-dir", "-Xclang", "-Xflang", "-Xlinker", "-Xassembler", "-Xpreprocessor", "-mllvm", "-mmlir", "-target",
    "-arch", "--param", "-rpath", "--config", "-dumpdir", "--serialize-diagnostics",
];
const ONLY_LOOKS: [&str; 6] = ["-E", "-M", "-MM", "-fsyntax-only", "--version", "--help"];
const C_FAMILY: [&str; 16] =
    ["c", "i", "C", "cc", "CC", "cp", "cpp", "CPP", "cxx", "CXX", "c++", "C++", "ii", "cppm", "ll", "bc"];
const HEADERS: [&str; 5] = ["h", "H", "hh", "hpp", "hxx"];
const FORTRAN: [&str; 8] = ["f", "for", "fpp", "f77", "f90", "f95", "f03", "f08"];
#[rustfmt::skip]
const STEER_THE_OPTIMISER: [&str; 8] = [
    "unroll-loops", "vectorize", "slp-vectorize", "tree-vectorize", "tree-slp-vectorize", "loop-interchange", "align-loops=",
    "veclib=libmvec",
];
/// Other flags that start with `-g`, such as `-gdwarf-aranges`, only shape what one of these asks for.
#[rustfmt::skip]
const TURNS_ON_DEBUG_INFORMATION: [&str; 25] = [
    "-g", "-g1", "-g2", "-g3", "-ggdb", "-ggdb1", "-ggdb2", "-ggdb3", "-gdwarf", "-gdwarf-2", "-gdwarf-3", "-gdwarf-4",
    "-gdwarf-5", "-gdwarf-6", "-gline-tables-only", "-gmlt", "-glldb", "-gsce", "-gdbx", "-gfull", "-gused", "-gmodules",
    "-gdwarf32", "-gdwarf64", "--debug",
];
const MAX_RESPONSE_DEPTH: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Language {
    CFamily,
    Fortran,
    Header,
    /// Assembly, and whatever goes to the linker.
    Other,
}

impl Language {
    fn of_file(path: &Path) -> Self {
        match path.extension().and_then(OsStr::to_str).unwrap_or_default() {
            extension if C_FAMILY.contains(&extension) => Self::CFamily,
            extension if HEADERS.contains(&extension) => Self::Header,
            extension if FORTRAN.contains(&&*extension.to_lowercase()) => Self::Fortran,
            _ => Self::Other,
        }
    }

    /// The value of `-x`.
    fn named(name: &str) -> Option<Self> {
        match name {
            "none" => None,
            _ if name.starts_with("f95") => Some(Self::Fortran),
            _ if name.ends_with("-header") => Some(Self::Header),
            _ if name.starts_with("assembler") => Some(Self::Other),
            _ => Some(Self::CFamily),
        }
    }
}

#[derive(Debug, Default)]
pub struct Call {
    /// With response files expanded, and whether each is a flag.
    words: Vec<(OsString, bool)>,
    inputs: Vec<(PathBuf, Language)>,
    output: Option<PathBuf>,
    only_looks: bool,
    /// The extension of what `-c` or `-S` writes.
    stops_at: Option<&'static str>,
    pub has_line_tables: bool,
    pub splits_debug_information: bool,
    pub library_folders: Vec<PathBuf>,
    pub libraries: Vec<OsString>,
}

pub fn takes_a_value(flag: &str) -> bool {
    TAKES_A_VALUE.contains(&flag)
}

fn expand(words: Vec<OsString>, depth: usize) -> Vec<OsString> {
    let content = |word: &OsString| {
        let path = word.as_bytes().strip_prefix(b"@").filter(|_| depth < MAX_RESPONSE_DEPTH)?;
        let inner = shlex::bytes::split(
            &std::fs::read(OsStr::from_bytes(path))
                .ok()?
                .iter()
                .map(|&byte| if byte == b'\r' { b' ' } else { byte })
                .collect::<Vec<_>>(),
        )?;
        Some(expand(inner.into_iter().map(OsString::from_vec).collect(), depth + 1))
    };
    words.into_iter().flat_map(|word| content(&word).unwrap_or_else(|| vec![word])).collect()
}

impl Call {
    pub fn parse(given: &[OsString]) -> Self {
        let (mut call, mut forced, mut only_files) = (Self::default(), None, false);
        let mut words = expand(given.to_vec(), 0).into_iter();
        while let Some(word) = words.next() {
            let text = word.to_string_lossy().into_owned();
            let is_flag = !only_files && text.starts_with('-') && text != "-";
            call.words.push((word.clone(), is_flag));
            if !is_flag {
                call.inputs.push((PathBuf::from(&word), forced.unwrap_or_else(|| Language::of_file(word.as_ref()))));
                continue;
            }
            let (flag, value) = if takes_a_value(&text) {
                let value = words.next();
                call.words.extend(value.clone().map(|value| (value, false)));
                (&*text, value.unwrap_or_default())
            } else if let Some(flag) = ["-o", "-x", "-L", "-l"].into_iter().find(|flag| text.starts_with(flag)) {
                (flag, OsStr::from_bytes(&word.as_bytes()[2..]).to_owned())
            } else {
                (&*text, OsString::new())
            };
            match flag {
                "--" => only_files = true,
                "-o" | "--output" => call.output = Some(value.into()),
                "-x" => forced = Language::named(&value.to_string_lossy()),
                "-L" => call.library_folders.push(value.into()),
                "-l" => call.libraries.push(value),
                "-c" | "--precompile" => call.stops_at = call.stops_at.or(Some("o")),
                "-S" => call.stops_at = Some("s"),
                "-g0" | "-ggdb0" | "-gline-directives-only" => call.has_line_tables = false,
                "-gsplit-dwarf" | "-gsplit-dwarf=split" | "-gsplit-dwarf=single" => {
                    call.splits_debug_information = true
                }
                _ if TURNS_ON_DEBUG_INFORMATION.contains(&flag) => call.has_line_tables = true,
                _ => call.only_looks |= ONLY_LOOKS.contains(&flag) || flag.starts_with("-print-"),
            }
        }
        call
    }

    fn inputs_in(&self, languages: &'static [Language]) -> impl Iterator<Item = &Path> {
        self.inputs.iter().filter(|(_, language)| languages.contains(language)).map(|(path, _)| path.as_path())
    }

    pub fn sources(&self) -> impl Iterator<Item = &OsStr> {
        self.inputs_in(&[Language::CFamily, Language::Fortran]).map(Path::as_os_str)
    }

    pub fn linker_inputs(&self) -> impl Iterator<Item = &Path> {
        self.inputs_in(&[Language::Other])
    }

    pub fn has_fortran(&self) -> bool {
        self.inputs_in(&[Language::Fortran]).next().is_some()
    }

    pub fn compiles(&self) -> bool {
        !self.only_looks && self.sources().next().is_some()
    }

    pub fn links(&self) -> bool {
        let has_objects =
            self.sources().next().is_some() || self.linker_inputs().next().is_some() || !self.libraries.is_empty();
        !self.only_looks && self.stops_at.is_none() && has_objects
    }

    /// Whether it links a program of the application: no library, and none by which `configure` or CMake tries the compiler.
    pub fn makes_executable(&self) -> bool {
        let is_trial = |output: &PathBuf| {
            output.ends_with("conftest") || output.file_name().is_some_and(|name| name.as_bytes().starts_with(b"cmTC_"))
        };
        self.links()
            && !["-shared", "--shared", "-r"].iter().any(|flag| self.has_flag(flag))
            && self.outputs().first().is_some_and(|output| !is_trial(output))
    }

    pub fn outputs(&self) -> Vec<PathBuf> {
        match (&self.output, self.stops_at) {
            _ if !self.compiles() && !self.links() => Vec::new(),
            (Some(output), _) => [output.clone()].into_iter().filter(|path| !path.as_os_str().is_empty()).collect(),
            (None, Some(extension)) => self
                .sources()
                .filter_map(|source| Some(Path::new(Path::new(source).file_name()?).with_extension(extension)))
                .collect(),
            (None, None) => vec!["a.out".into()],
        }
    }

    /// The flags that steer the optimiser or the back end, and leave no trace in the IR.
    pub fn optimiser_flags(&self) -> Vec<&OsStr> {
        let steers = |flag: &OsStr| {
            let name = flag.as_bytes().strip_prefix(b"-fno-").or(flag.as_bytes().strip_prefix(b"-f"));
            name.is_some_and(|name| STEER_THE_OPTIMISER.iter().any(|known| name.starts_with(known.as_bytes())))
        };
        let mut flags = Vec::new();
        for (index, (word, _)) in self.words.iter().enumerate().filter(|(_, (_, is_flag))| *is_flag) {
            let count = if word == "-mllvm" { 2 } else { usize::from(steers(word)) };
            flags.extend(self.words[index..].iter().take(count).map(|(word, _)| word.as_os_str()));
        }
        flags
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.words.iter().any(|(word, is_flag)| *is_flag && word == flag)
    }

    /// The command line, with its response files expanded.
    pub fn words_without(&self, flags: &[&str]) -> Vec<OsString> {
        let kept = self.words.iter().filter(|(word, is_flag)| !(*is_flag && flags.iter().any(|flag| word == flag)));
        kept.map(|(word, _)| word.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Call {
        Call::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn a_call_compiles_links_does_both_or_neither() {
        for (line, compiles, links) in [
            ("-O2 a.c b.o -o app", true, true),
            ("-MD -MF a.c.d -c a.c", true, false),
            ("a.o -o prog.c", false, true),
            ("-x c - -o app", true, true),
            ("-c start.S", false, false),
            ("-x c++-header all.h -o all.pch", false, false),
            ("-E a.c", false, false),
            ("-v", false, false),
        ] {
            assert_eq!((parse(line).compiles(), parse(line).links()), (compiles, links), "{line}");
        }
    }

    #[test]
    fn the_last_debug_flag_decides() {
        assert!(parse("-g0 -g a.c").has_line_tables);
        assert!(!parse("-g -g0 a.c").has_line_tables);
    }

    #[test]
    fn a_flag_that_only_shapes_debug_information_asks_for_none() {
        for flag in ["-gdwarf-aranges", "-ggnu-pubnames", "-gz"] {
            assert!(!parse(&format!("{flag} a.c")).has_line_tables, "{flag}");
        }
        assert!(parse("-gdwarf-4 a.c").has_line_tables);
    }

    #[test]
    fn outputs_default_as_in_the_compiler() {
        assert_eq!(parse("-c src/a.c b.F90").outputs(), [Path::new("a.o"), Path::new("b.o")]);
        assert_eq!(parse("a.c -oapp").outputs(), [Path::new("app")]);
    }
}
