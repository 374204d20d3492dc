//! The other programs that the library makes of the executable which it is part of.

use crate::toolchain::Driver;
use crate::{keeper, wrapper};
use std::convert::Infallible;
use std::ffi::OsString;
use std::process::ExitCode;

/// Call this first in `main`, and exit with its result if there is one.
///
/// The library starts the running executable again under other names: as the compilers `cerec`, `cerec++` and `ceref`, around
/// each stock compiler, and as the process that puts a run's inputs back after a kill.
pub fn run_by_name() -> Option<ExitCode> {
    run_by_name_with(wrapper::run)
}

/// As [`run_by_name`], for a program that has a compiler wrapper of its own around the library's.
pub fn run_by_name_with(compile: fn(Driver, Vec<OsString>) -> anyhow::Result<Infallible>) -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    let name = arguments.next()?;
    if name == cere_footprint::COMPILER_WATCHER_NAME {
        let status = wrapper::stock::run(arguments.next()?.as_ref(), arguments.collect());
        let code = status.inspect_err(|error| eprintln!("cere: {error:#}")).ok().and_then(|status| status.code());
        return Some(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)));
    }
    let Some(driver) = Driver::of_wrapper(name.as_ref()) else { return keeper::run_by_name() };
    let Err(error) = compile(driver, arguments.collect());
    eprintln!("{}: {error:#}", driver.wrapper());
    Some(ExitCode::FAILURE)
}
