//! What several of the commands print.

use crate::byfl_options::UsageError;
use cere_console::log;
use cere_count::numbers::Style;
use cere_count::report::Report;
use cere_count::tally::Tally;
use std::ffi::OsString;
use std::process::{Command, ExitCode};

/// The name under which `cere count` logs.
pub const LOG_NAME: &str = "Count";

/// Logs the tally's warnings, and makes its report.
pub fn warn_and_report(tally: Tally) -> Report {
    for warning in &tally.warnings {
        log::warn(LOG_NAME, warning);
    }
    Report::of(tally)
}

pub fn report_text(report: &Report) -> String {
    let mut bytes = Vec::new();
    cere_count::text::write(report, None, "", &Style::of_user(), &mut bytes).expect("a vector takes any bytes");
    String::from_utf8_lossy(&bytes).trim_end().into()
}

/// Prints a command as a shell would take it, for `-bf-verbose`.
pub fn show_command(command: &Command) {
    let mut words = Vec::new();
    for (name, value) in command.get_envs() {
        if let Some(value) = value {
            words.push(OsString::from_iter([name, "=".as_ref(), value]));
        }
    }
    words.push(command.get_program().into());
    words.extend(command.get_args().map(OsString::from));
    let quote = |word: &OsString| shlex::try_quote(&word.to_string_lossy()).unwrap_or_default().into_owned();
    eprintln!("env {}", words.iter().map(quote).collect::<Vec<_>>().join(" "));
}

/// Prints an error after `label`, and returns its exit code.
pub fn fail(label: &str, error: &anyhow::Error) -> ExitCode {
    eprintln!("{label}: {error:#}");
    ExitCode::from(if error.is::<UsageError>() { 2 } else { 1 })
}
