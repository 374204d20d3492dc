//! `bf-clang` and its kin: `cerec`, with the plugin counting and the runtime linked.

use super::{BUILD_OPTIONS, ROLES, application, take_options};
use anyhow::{Context, Result};
use cere_count::PLUGIN_OPTIONS;
use cere_count::options::{Disabled, Options, is_option};
use cere_dumps_format::plan::{BUILD_FOLDER, TYPED_SOURCES};
use cere_pipeline::toolchain::Driver;
use cere_pipeline::wrapper::arguments::Call;
use cere_pipeline::{payloads, wrapper};
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::process::Command;

/// For `-bf-verbose`: the command as a shell would take it.
pub fn show(command: &Command, options: &Options) {
    if options.verbose {
        let set =
            command.get_envs().filter_map(|(name, value)| Some([name, "=".as_ref(), value?].join(OsStr::new(""))));
        let words = set.chain([command.get_program().into()]).chain(command.get_args().map(OsString::from));
        let quoted = words.map(|word| shlex::try_quote(&word.to_string_lossy()).unwrap_or_default().into_owned());
        eprintln!("env {}", quoted.collect::<Vec<_>>().join(" "));
    }
}

pub fn compile(driver: Driver, given: Vec<OsString>) -> Result<()> {
    // A response file is left as it is, unless it holds options of ours.
    let expanded = Call::parse(&given).words_without(&[]);
    let ours = |words: &[OsString]| words.iter().filter(|word| is_option(word.as_encoded_bytes())).count();
    let (options, mut words) = take_options(if ours(&expanded) == ours(&given) { given } else { expanded })?;
    let (call, mut added) = (Call::parse(&words), Vec::<OsString>::new());
    let counts = options.disabled == Disabled::Nothing && call.compiles();

    // In a build of `cere`'s, the wrapper adds the plugin and the line tables itself.
    if counts && std::env::var_os(BUILD_FOLDER).is_none() {
        added.push(["-fpass-plugin=".as_ref(), payloads::PLUGIN.unpack()?.as_os_str()].join(OsStr::new("")));
        let names_places = options.features.by_func || options.features.strides || options.only_static;
        added.extend((names_places && !call.has_line_tables).then(|| "-gline-tables-only".into()));
    }
    // Half of the optimisation would come after the counting.
    if counts && call.words_without(&[]).iter().any(|word| word.as_encoded_bytes().starts_with(b"-flto")) {
        added.push("-fno-lto".into());
    }
    if options.disabled != Disabled::Everything {
        if driver != Driver::Fortran && !call.has_fortran() {
            let folder = payloads::COUNT_HEADER.unpack()?.with_file_name("").into();
            added.extend(["--start-no-unused-arguments".into(), "-idirafter".into(), folder]);
            added.push("--end-no-unused-arguments".into());
        }
        if call.links() && !call.has_flag("-r") {
            added.push(OsString::from_iter(["-Wl,".as_ref(), payloads::COUNT_RUNTIME.unpack()?.as_os_str()]));
            // So that libraries that are loaded later find this copy of the runtime.
            added.push("-Wl,--export-dynamic-symbol=__cere_count_runtime_1".into());
        }
    }
    if std::env::var_os(BUILD_OPTIONS).is_some() {
        application::note(&call)?;
    }

    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, added);
    let mut command = wrapper::command(driver, words)?;
    if counts {
        command.env(PLUGIN_OPTIONS, options.words.join("\n"));
        command.env(TYPED_SOURCES, call.sources().collect::<Vec<_>>().join(OsStr::new("\n")));
    }
    show(&command, &options);
    Err(command.exec()).with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// Runs MPI's wrapper of that name, and has it call ours.
pub fn through_mpi(name: &str, driver: Driver, given: Vec<OsString>) -> Result<()> {
    let (options, _) = take_options(given.clone())?;
    let (program, ours) = (name.trim_start_matches("bf-"), payloads::wrappers_folder()?.join(ROLES[driver as usize].0));
    let mut command = Command::new(program);
    for language in [&["CC"][..], &["CXX"], &["FC", "F77", "F90"]][driver as usize] {
        command.envs(["OMPI", "MPICH", "I_MPI"].map(|library| (format!("{library}_{language}"), &ours)));
    }
    show(command.args(given), &options);
    Err(command.exec()).with_context(|| format!("cannot run {program}: put an MPI library's compilers on PATH"))
}
