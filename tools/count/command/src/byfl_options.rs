//! Gathers Byfl's `-bf-` options from a command line and from the environment.

use anyhow::{Context, Result};
use cere_count::options::{self, Options};
use std::ffi::{OsStr, OsString};

/// During the build of `cere count`, this variable has that command's options, one a line. It also makes `cerec` and its
/// kin count.
pub const BUILD_OPTIONS: &str = "CERE_COUNT_BUILD";

/// A mistake on the command line, for which the exit code is 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UsageError(pub String);

pub fn is_in_counting_build() -> bool {
    std::env::var_os(BUILD_OPTIONS).is_some()
}

pub fn is_option(word: &OsStr) -> bool {
    options::is_option(word.as_encoded_bytes())
}

/// Reads the `-bf-` options among `words` together with the inherited ones, and also returns the other words.
pub fn take(words: Vec<OsString>) -> Result<(Options, Vec<OsString>)> {
    let (given, others): (Vec<_>, Vec<_>) = words.into_iter().partition(|word| is_option(word));
    let given: Vec<_> = given.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let options = Options::parse(&inherited()?, &given).map_err(|error| {
        let is_inherited_mistake = Options::parse(&[], &given).is_ok();
        UsageError(if is_inherited_mistake { format!("with BF_OPTS, {error}") } else { error.to_string() })
    })?;
    Ok((options, others))
}

/// In the build of `cere count`, `BF_OPTS` has been read already, and is among that command's options.
fn inherited() -> Result<Vec<String>> {
    if let Ok(lines) = std::env::var(BUILD_OPTIONS) {
        return Ok(lines.lines().map(str::to_owned).collect());
    }
    let text = std::env::var_os("BF_OPTS").unwrap_or_default();
    shlex::split(&text.to_string_lossy()).context(UsageError("BF_OPTS has a quote that is not closed".into()))
}
