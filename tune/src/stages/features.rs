//! Asks a compiler what a processor must be able to do for the code of some flags.

use anyhow::{Result, ensure};
use cere_pipeline::wrapper::arguments::{Call, takes_a_value};
use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

/// Each feature is known by its macro, such as `__AVX2__`.
#[derive(Default)]
pub struct Features(BTreeSet<String>);

impl Features {
    pub fn of_flags(compiler: &Path, flags: &[&str]) -> Result<Self> {
        let output = Command::new(compiler).args(flags).args(["-dM", "-E", "-x", "c", "/dev/null"]).output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{} refuses {}: {}", compiler.display(), flags.join(" "), complaint.trim());

        let definitions = String::from_utf8(output.stdout)?;
        let names = definitions.lines().filter_map(|line| line.strip_prefix("#define ")?.strip_suffix(" 1"));
        // The macros in lower case name a processor, and no ability.
        Ok(Self(names.filter(|name| !name.contains(char::is_lowercase)).map(String::from).collect()))
    }

    /// Returns all that any of these calls of a compiler asks for.
    pub fn of_calls<'a>(compiler: &Path, calls: impl Iterator<Item = &'a Call>) -> Result<Self> {
        let is_for_machine =
            |flag: &&str| flag.starts_with("-m") && !flag.starts_with("-module") && !takes_a_value(flag);
        let all_flags = BTreeSet::from_iter(calls.map(|call| Vec::from_iter(call.flags().filter(is_for_machine))));
        let mut all = Self::default();
        for flags in all_flags {
            all.0.extend(Self::of_flags(compiler, &flags)?.0);
        }
        Ok(all)
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// Names a feature that `other` lacks.
    pub fn first_beyond<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        self.0.difference(&other.0).next().map(|name| name.trim_matches('_'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_that_asks_for_more_than_a_processor_has_is_beyond_it() {
        let clang = cere_pipeline::toolchain::Driver::C.path().unwrap();
        let haswell = Features::of_flags(&clang, &["-march=haswell"]).unwrap();
        let beyond = |command: &str| {
            let call = Call::parse(&Vec::from_iter(command.split(' ').map(Into::into)));
            Features::of_calls(&clang, [&call].into_iter()).unwrap().first_beyond(&haswell).map(String::from)
        };
        assert_eq!(beyond("-march=sandybridge -mtune=znver4 -mllvm -misched-topdown -mfma a.c"), None);
        assert_eq!(beyond("-O2 -mavx512f a.c").as_deref(), Some("AVX512F"));
        assert!(beyond("-march=skylake-avx512 a.c").is_some());
    }
}
