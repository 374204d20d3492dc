//! Byfl's counters: `cere count`, and the wrappers and tools that this executable is under other names.

mod application;
mod compile;
mod inst;
mod tools;

use anyhow::{Context, Result};
use cere_count::options::{self, Options};
use cere_pipeline::toolchain::Driver;
use clap::{Arg, ArgAction, FromArgMatches, Subcommand};
use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

/// During `cere count`'s build: its options, one a line. They make `cerec` and its kin count too.
const BUILD_OPTIONS: &str = "CERE_COUNT_BUILD";

#[derive(Subcommand)]
pub enum Command {
    /// Count the application's bytes, flops and other operations, as Byfl does
    Count(application::Count),
    /// Take statistics of each figure over several runs' or ranks' counts
    Bfmerge(tools::Merge),
    /// Convert the counts of -bf-by-func for KCachegrind and callgrind_annotate
    Bf2cgrind(tools::Callgrind),
    /// Convert the counts of -bf-by-func for HPCToolkit's viewer
    Bf2hpctk(tools::HpcToolkit),
}

#[derive(Clone, Copy)]
enum Role {
    Compiler(Driver),
    Mpi(Driver),
    Bitcode,
    Tool,
}

const ROLES: [(&str, Role); 14] = [
    ("bf-clang", Role::Compiler(Driver::C)),
    ("bf-clang++", Role::Compiler(Driver::Cxx)),
    ("bf-flang", Role::Compiler(Driver::Fortran)),
    ("bf-gcc", Role::Compiler(Driver::C)),
    ("bf-g++", Role::Compiler(Driver::Cxx)),
    ("bf-gfortran", Role::Compiler(Driver::Fortran)),
    ("bf-mpicc", Role::Mpi(Driver::C)),
    ("bf-mpicxx", Role::Mpi(Driver::Cxx)),
    ("bf-mpif77", Role::Mpi(Driver::Fortran)),
    ("bf-mpif90", Role::Mpi(Driver::Fortran)),
    ("bf-inst", Role::Bitcode),
    ("bfmerge", Role::Tool),
    ("bf2cgrind", Role::Tool),
    ("bf2hpctk", Role::Tool),
];

/// A mistake on the command line.
#[derive(Debug)]
struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

/// Reports an error under `name`.
fn conclude(name: &str, outcome: Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("{name}: {error:#}");
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

/// Splits the `-bf-` options from the other words, and reads them together with the inherited ones.
fn take_options(words: Vec<OsString>) -> Result<(Options, Vec<OsString>)> {
    let (given, others): (Vec<_>, _) = words.into_iter().partition(|word| options::is_option(word.as_encoded_bytes()));
    let given: Vec<_> = given.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let inherited = match std::env::var(BUILD_OPTIONS) {
        Ok(lines) => lines.lines().map(str::to_owned).collect(),
        Err(_) => shlex::split(&std::env::var_os("BF_OPTS").unwrap_or_default().to_string_lossy())
            .context(Usage("BF_OPTS has a quote that is not closed".into()))?,
    };
    let options = Options::parse(&inherited, &given).map_err(|error| {
        let is_inherited = Options::parse(&[], &given).is_ok();
        Usage(format!("{}{error}", if is_inherited { "with BF_OPTS, " } else { "" }))
    })?;
    Ok((options, others))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    ROLES.into_iter().map(|role| role.0)
}

pub fn run(command: Command, json: bool) -> Result<ExitCode> {
    let outcome = match command {
        Command::Count(options) => application::count(options),
        Command::Bfmerge(options) => tools::merge(&options, json),
        Command::Bf2cgrind(options) => tools::callgrind(&options, json),
        Command::Bf2hpctk(options) => tools::hpctoolkit(&options, json),
    };
    match outcome {
        Err(error) if !error.is::<Usage>() => Err(error),
        outcome => Ok(conclude("error", outcome)),
    }
}

/// Runs a tool under its own name, with the options that it would have from `cere`.
fn run_alone() -> Result<()> {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print the result as one JSON document");
    let tools = Command::augment_subcommands(clap::Command::new("cere").multicall(true));
    let matches = tools.mut_subcommands(|tool| tool.version(env!("CARGO_PKG_VERSION")).arg(&json)).get_matches();
    let json = matches.subcommand().is_some_and(|(_, own)| own.get_flag("json"));
    run(Command::from_arg_matches(&matches)?, json).map(drop)
}

/// Does the job that this executable's name stands for, if that is one of counting.
pub fn run_by_name() -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let program = arguments.next()?;
    let name = Path::new(&program).file_name()?.to_str()?;
    let as_cerec = || Driver::of_wrapper(name.as_ref()).filter(|_| std::env::var_os(BUILD_OPTIONS).is_some());
    let outcome =
        match ROLES.iter().find(|role| role.0 == name).map(|role| role.1).or_else(|| as_cerec().map(Role::Compiler))? {
            Role::Compiler(driver) => compile::compile(driver, arguments.collect()),
            Role::Mpi(driver) => compile::through_mpi(name, driver, arguments.collect()),
            Role::Bitcode => inst::instrument(arguments.collect()),
            Role::Tool => run_alone(),
        };
    Some(conclude(name, outcome))
}
