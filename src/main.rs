//! The `cere` command: arguments, tables, JSON and exit codes around the libraries, and the files and log lines that CERE's
//! users expect. Under the names `cerec`, `cerec++` and `ceref` it is a compiler wrapper.
#![deny(unsafe_code)]

mod arguments;
mod cere_files;
mod cere_log;
mod cli;
mod commands;
mod dispatch;
mod wrapper;

use cere_console::log;
use clap::Parser;
use std::process::ExitCode;

fn main() -> ExitCode {
    #[cfg(feature = "side-tools")]
    {
        cere_pipeline::payloads::set_other_names(cere_count_command::names());
        if let Some(code) = cere_count_command::run_by_name(wrapper::EXTENSIONS) {
            return code;
        }
    }
    if let Some(code) = cere_pipeline::run_by_name_with(wrapper::run) {
        return code;
    }
    dispatch::run(cli::Cli::parse()).unwrap_or_else(|error| {
        log::error("CERE", format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}
