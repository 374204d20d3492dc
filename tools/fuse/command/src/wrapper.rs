//! The wrappers' flag `--branch-fusion`. We take it off the command line, and have the compiler or the linker load the
//! plugin. The plugin gets its options from environment variables.

use crate::embedded;
use anyhow::{Result, anyhow, bail};
use cere_fuse::{AT_LINK, FLAG, SIZE_LEVEL, TECHNIQUE, Technique, note};
use cere_pipeline::toolchain::Driver;
use cere_pipeline::wrapper::Compilation;
use cere_pipeline::wrapper::arguments::Call;
use std::ffi::OsString;

/// In this environment variable, `cere size` gives the wrappers flags for every compilation and link, one on each line.
pub const ADDED_FLAGS: &str = "CERE_SIZE_FLAGS";

const SIZE_LEVELS: [&str; 2] = ["-Os", "-Oz"];

/// This is fusion's extension of the wrappers. A command line without the flag is left as it is.
pub fn extend_compilation(compilation: &mut Compilation) -> Result<()> {
    add_flags_of_size_command(compilation);
    let Some(technique) = take_flag(compilation)? else { return Ok(()) };
    compilation.set_variable(TECHNIQUE, technique.name());
    translate_size_level_for_flang(compilation);

    let call = compilation.call();
    if call.compiles() {
        compilation.load_plugin(&embedded::PLUGIN)?;
    }
    // Only `cere size` asks for notes, and it must not measure the code that the main plugin adds.
    if std::env::var_os(note::WANTED).is_some() {
        compilation.leave_out_main_plugin();
    }
    let has_lto = has_lto(&call);
    if has_lto {
        compilation.set_variable(AT_LINK, "1");
    }
    if call.links() {
        compilation.add_flags(linker_flags(&call, technique, has_lto)?);
    }
    Ok(())
}

fn add_flags_of_size_command(compilation: &mut Compilation) {
    let Ok(added) = std::env::var(ADDED_FLAGS) else { return };
    let call = compilation.call();
    if call.compiles() || call.links() {
        compilation.add_flags(added.lines());
    }
}

/// Removes every form of the flag, and returns the technique that the last one names.
fn take_flag(compilation: &mut Compilation) -> Result<Option<Technique>> {
    let call = compilation.call();
    let Some(named) = call.last_flag(|word| Technique::of_flag(word).is_some()).and_then(Technique::of_flag) else {
        return Ok(None);
    };
    let technique = named.map_err(|error| anyhow!(error))?;
    let with_values = Technique::ALL.map(|technique| format!("{FLAG}={}", technique.name()));
    let all_forms: Vec<_> = with_values.iter().map(String::as_str).chain([FLAG]).collect();
    compilation.arguments = call.words_without(&all_forms);
    Ok(Some(technique))
}

/// flang has no `-Os` or `-Oz`. It gets `-O2`, and the plugin marks the functions as clang would have.
fn translate_size_level_for_flang(compilation: &mut Compilation) {
    let call = compilation.call();
    let runs_flang = compilation.driver == Driver::Fortran || (compilation.driver == Driver::C && call.has_fortran());
    if !runs_flang {
        return;
    }
    if let Some(level) = call.last_flag(|word| word.starts_with("-O"))
        && SIZE_LEVELS.contains(&level)
    {
        compilation.set_variable(SIZE_LEVEL, level);
    }
    for word in &mut compilation.arguments {
        if SIZE_LEVELS.iter().any(|level| word == level) {
            *word = "-O2".into();
        }
    }
}

fn has_lto(call: &Call) -> bool {
    let turns_on = |word: &str| word == "-flto" || word.starts_with("-flto=");
    call.last_flag(|word| turns_on(word) || word == "-fno-lto").is_some_and(turns_on)
}

/// Returns the flags that have the linker load the plugin, if the linker may be the one to optimise.
fn linker_flags(call: &Call, technique: Technique, has_lto: bool) -> Result<Vec<OsString>> {
    let linker_path = call.last_flag(|word| word.starts_with("--ld-path="));
    let linker_choice = linker_path.or_else(|| call.last_flag(|word| word.starts_with("-fuse-ld=")));
    let names_lld = |flag: &str| flag.rsplit('/').next().is_some_and(|name| name.contains("lld"));
    let mut flags = Vec::<OsString>::new();
    match linker_choice {
        // lld optimises whatever bitcode it is given, with or without -flto.
        Some(flag) if names_lld(flag) => {}
        _ if !has_lto => return Ok(flags),
        Some(flag) => bail!("with -flto, {FLAG} works in the linker, and only lld can load it: leave out {flag}"),
        None => flags.push("-fuse-ld=lld".into()),
    }

    let plugin = embedded::PLUGIN.unpack()?;
    // ThinLTO's cache is keyed by LLVM's options, but not by plugins. So we put the technique and the plugin's path in
    // an option that does nothing alone.
    let cache_key = format!("--mllvm=-print-bfi-func-name={}:", technique.name());
    for option in ["--load-pass-plugin=", &cache_key] {
        let mut option = OsString::from(option);
        option.push(&plugin);
        flags.extend(["-Xlinker".into(), option]);
    }
    Ok(flags)
}
