//! The `cere` command. Under the names `cerec`, `cerec++` and `ceref` it is a compiler wrapper.
#![deny(unsafe_code)]

mod cli;
mod commands;
#[cfg(test)]
mod fuzz;

use cere_pipeline::{log, toolchain, watch, wrapper};
use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    cere_pipeline::payloads::OTHER_NAMES.get_or_init(|| commands::count::names().collect());
    if let Some(code) = commands::count::run_by_name().or_else(watch::keeper::run_by_name) {
        return code;
    }
    let mut arguments = std::env::args_os();
    if let Some(driver) = arguments.next().and_then(|program| toolchain::Driver::of_wrapper(program.as_ref())) {
        let Err(error) = wrapper::run(driver, arguments.collect());
        eprintln!("{}: {error:#}", driver.wrapper());
        return ExitCode::FAILURE;
    }
    commands::run(cli::Cli::parse()).unwrap_or_else(|error| {
        log::error("CERE", format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
