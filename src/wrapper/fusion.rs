//! `--branch-fusion`: takes the flag off the command line, and has the compiler or the linker load the plugin.

use anyhow::{Result, anyhow, ensure};
use cere_dumps_format::plan::BUILD_FOLDER;
use cere_fuse::{AT_LINK, FLAG, SIZE_LEVEL, TECHNIQUE, Technique};
use cere_pipeline::payloads;
use cere_pipeline::toolchain::Driver;
use cere_pipeline::wrapper::Compilation;
use cere_pipeline::wrapper::arguments::Call;
use std::ffi::{OsStr, OsString};

/// Flags for every compilation and link of a build, one a line: from `cere size` to the wrappers.
pub const ADDED_FLAGS: &str = "CERE_SIZE_FLAGS";

const SIZE_LEVELS: [&str; 2] = ["-Os", "-Oz"];

pub struct Fusion {
    technique: Technique,
    /// For flang, which has no such levels.
    size_level: Option<String>,
}

fn last_flag(call: &Call, is_wanted: impl Fn(&str) -> bool) -> Option<String> {
    let words = call.words_without(&[]).into_iter().filter_map(|word| word.into_string().ok());
    words.rev().find(|word| is_wanted(word) && call.has_flag(word))
}

pub fn extend(compilation: &mut Compilation) -> Result<()> {
    if let Some(fusion) = Fusion::take(compilation.driver, &mut compilation.arguments)? {
        let added = fusion.prepare(&compilation.call(), compilation)?;
        compilation.add_flags(added);
    }
    Ok(())
}

impl Fusion {
    /// A command line without the flag is left as it is.
    pub fn take(driver: Driver, given: &mut Vec<OsString>) -> Result<Option<Self>> {
        let mut call = Call::parse(given);
        if let Some(added) = std::env::var(ADDED_FLAGS).ok().filter(|_| call.compiles() || call.links()) {
            let end = given.iter().position(|word| word == "--").unwrap_or(given.len());
            given.splice(end..end, added.lines().map(OsString::from));
            call = Call::parse(given);
        }
        let Some(flag) = last_flag(&call, |word| Technique::of_flag(word).is_some()) else { return Ok(None) };
        let technique = Technique::of_flag(&flag).transpose().map_err(|error| anyhow!(error))?;
        let ours: Vec<_> = Technique::ALL.map(|one| format!("{FLAG}={}", one.name())).into();
        *given = call.words_without(&ours.iter().map(String::as_str).chain([FLAG]).collect::<Vec<_>>());

        let mut size_level = None;
        if driver == Driver::Fortran || driver == Driver::C && call.has_fortran() {
            size_level =
                last_flag(&call, |word| word.starts_with("-O")).filter(|level| SIZE_LEVELS.contains(&&**level));
            given
                .iter_mut()
                .filter(|word| SIZE_LEVELS.iter().any(|level| word == level))
                .for_each(|word| *word = "-O2".into());
        }
        Ok(technique.map(|technique| Self { technique, size_level }))
    }

    /// Sets the command's variables, and returns the flags to add.
    pub fn prepare(&self, call: &Call, command: &mut Compilation) -> Result<Vec<OsString>> {
        let (plugin, mut added) = (payloads::PLUGIN.unpack()?, Vec::new());
        let naming_plugin = |flag: &str| [flag.as_ref(), plugin.as_os_str()].join(OsStr::new(""));
        command.set_variable(TECHNIQUE, self.technique.name());
        if let Some(level) = &self.size_level {
            command.set_variable(SIZE_LEVEL, level);
        }
        // In a build of `cere`'s, the wrapper adds the plugin anyway.
        added.extend(
            (call.compiles() && std::env::var_os(BUILD_FOLDER).is_none()).then(|| naming_plugin("-fpass-plugin=")),
        );

        let is_lto = |word: &str| word == "-flto" || word.starts_with("-flto=");
        let has_lto = last_flag(call, |word| is_lto(word) || word == "-fno-lto").is_some_and(|word| is_lto(&word));
        if has_lto {
            command.set_variable(AT_LINK, "1");
        }
        let linker = last_flag(call, |word| word.starts_with("--ld-path="))
            .or_else(|| last_flag(call, |word| word.starts_with("-fuse-ld=")));
        let is_lld =
            linker.as_ref().is_some_and(|flag| flag.rsplit('/').next().is_some_and(|name| name.contains("lld")));
        // lld optimises whatever bitcode it is given, with or without -flto.
        if call.links() && (has_lto || is_lld) {
            ensure!(
                linker.is_none() || is_lld,
                "with -flto, {FLAG} works in the linker, and only lld can load it: leave out {}",
                linker.unwrap_or_default()
            );
            added.extend(linker.is_none().then(|| "-fuse-ld=lld".into()));
            added.extend(["-Xlinker".into(), naming_plugin("--load-pass-plugin=")]);
            // ThinLTO's cache is keyed by LLVM's options, and not by plugins. This one does nothing alone.
            let key = naming_plugin(&format!("--mllvm=-print-bfi-func-name={}:", self.technique.name()));
            added.extend(["-Xlinker".into(), key]);
        }
        Ok(added)
    }
}
