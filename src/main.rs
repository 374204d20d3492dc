//! The `cere` command. Under the names `cerec`, `cerec++` and `ceref` it is a compiler wrapper.
#![deny(unsafe_code)]

mod catalogue;
mod cli;
mod commands;
mod config;
mod files;
#[cfg(test)]
mod fuzz;
mod guard;
mod lock;
mod log;
mod machine;
mod overwrite;
mod payloads;
mod products;
mod project;
mod sheet;
mod shell;
mod stamps;
mod steps;
mod storage;
mod streams;
mod table;
mod toolchain;
mod tuning;
mod variables;
mod watch;
mod wrapper;

use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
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
