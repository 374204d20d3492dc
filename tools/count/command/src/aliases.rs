//! The programs of Byfl's manual, which are this executable under other names.

use crate::arguments::Converter;
use crate::{binary_tools, bitcode, byfl_options, compilers, converters, printing};
use anyhow::Result;
use cere_pipeline::toolchain::Driver;
use cere_pipeline::wrapper::Extension;
use clap::{Arg, ArgAction, FromArgMatches, Subcommand};
use std::path::Path;
use std::process::ExitCode;

#[derive(Clone, Copy)]
enum Role {
    Compiler(Driver),
    MpiCompiler(Driver),
    Bitcode,
    Converter,
    BinaryTool,
}

const ALIASES: [(&str, Role); 21] = [
    ("bf-clang", Role::Compiler(Driver::C)),
    ("bf-clang++", Role::Compiler(Driver::Cxx)),
    ("bf-flang", Role::Compiler(Driver::Fortran)),
    ("bf-gcc", Role::Compiler(Driver::C)),
    ("bf-g++", Role::Compiler(Driver::Cxx)),
    ("bf-gfortran", Role::Compiler(Driver::Fortran)),
    ("bf-mpicc", Role::MpiCompiler(Driver::C)),
    ("bf-mpicxx", Role::MpiCompiler(Driver::Cxx)),
    ("bf-mpif77", Role::MpiCompiler(Driver::Fortran)),
    ("bf-mpif90", Role::MpiCompiler(Driver::Fortran)),
    ("bf-inst", Role::Bitcode),
    ("bfmerge", Role::Converter),
    ("bf2cgrind", Role::Converter),
    ("bf2hpctk", Role::Converter),
    ("bfbin2csv", Role::BinaryTool),
    ("bfbin2xmlss", Role::BinaryTool),
    ("bfbin2cgrind", Role::BinaryTool),
    ("bfbin2hpctk", Role::BinaryTool),
    ("bfbin2sqlite3", Role::BinaryTool),
    ("bfbin2hdf5", Role::BinaryTool),
    ("bf-parse-cache-dump", Role::BinaryTool),
];

/// Returns the names under which the executable must be linked.
pub fn names() -> impl Iterator<Item = &'static str> {
    ALIASES.into_iter().map(|(name, _)| name)
}

/// Does the job that the executable's name stands for, or returns `None` if that is no job of counting. The compilers
/// get the `extensions` that `cerec` has.
pub fn run_by_name(extensions: &[Extension]) -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let program = arguments.next()?;
    let name = Path::new(&program).file_name()?.to_str()?;
    let outcome = match role_of(name)? {
        Role::Compiler(driver) => compilers::compile(driver, arguments.collect(), extensions),
        Role::MpiCompiler(driver) => compilers::compile_through_mpi(name, driver, arguments.collect()),
        Role::Bitcode => bitcode::instrument(arguments.collect()),
        Role::Converter => run_converter(),
        Role::BinaryTool => binary_tools::run(),
    };
    Some(match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => printing::fail(name, &error),
    })
}

fn role_of(name: &str) -> Option<Role> {
    if let Some(&(_, role)) = ALIASES.iter().find(|(alias, _)| *alias == name) {
        return Some(role);
    }
    // The application's build calls `cerec` and its kin, and under `cere count` those must count.
    let driver = Driver::of_wrapper(name.as_ref())?;
    byfl_options::is_in_counting_build().then_some(Role::Compiler(driver))
}

/// Runs a converter under its own name, with the `--json` and the `--version` that it would have from `cere`.
fn run_converter() -> Result<()> {
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print the result as one JSON document");
    let matches = Converter::augment_subcommands(clap::Command::new("cere").multicall(true))
        .mut_subcommands(|converter| converter.version(env!("CARGO_PKG_VERSION")).arg(&json))
        .get_matches();
    let json = matches.subcommand().is_some_and(|(_, own)| own.get_flag("json"));
    converters::run(&Converter::from_arg_matches(&matches)?, json)
}
