//! The link of a `CERE_MODE=replay` build, which puts a codelet in the application's place.

use super::mode::Mode;
use super::{linking, variables};
use crate::steps::objects;
use crate::steps::replay::variables::leave_out_unread;
use crate::{payloads, project};
use anyhow::{Context, Result, ensure};
use cere_dumps_format::codelet::{self, Member};
use cere_dumps_format::dump::Dump;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::extras::{Extras, StandIn};
use cere_dumps_format::replay::Warmup;
use cere_dumps_format::store::Store;
use std::path::Path;

pub fn write(mode: &Mode, output: &Path) -> Result<()> {
    ensure!(
        variables::setting().is_empty(),
        "a codelet holds the code that was captured, which {} cannot change: unset them, or try flags with `cere flag`",
        variables::NAMES
    );
    ensure!(!output.exists() || output.is_file(), "{} is no regular file", output.display());
    let (name, invocation) = (mode.names()?.pop_first().unwrap_or_default(), mode.invocations()[0]);
    let (folder, relative) = (project::working_folder()?, format!(".cere/dumps/{name}/{invocation}/dump"));
    let root = folder.ancestors().find(|root| root.join(&relative).exists()).with_context(|| {
        format!(
            "there is no {relative}: run a build with CERE_MODE=\"dump --region={name} --invocation={invocation}\", or \
             `cere capture`. If the dump is elsewhere, set CERE_WORKING_PATH"
        )
    })?;
    let (path, scratch) = (root.join(&relative), tempfile::tempdir()?);
    let (dump, bare) = (Dump::load(&path)?, scratch.path().join("codelet"));
    let objects = objects::carried([(path.as_path(), &dump)])?;
    let members = vec![Member { invocation, weight: 1.0, dump }];
    codelet::write(
        &bare,
        payloads::LOADER,
        &name,
        Warmup::default(),
        members,
        None,
        &Store(root.join(".cere/blocks")),
    )?;

    let library = mode.wrapper.as_deref().filter(|_| mode.instrument).map(linking::library).transpose()?;
    let carry = |words: &Vec<_>| linking::carried(words, scratch.path());
    let stand_in = StandIn {
        repetitions: repetitions()?,
        writes_cycles: library.as_ref().is_some_and(Vec::is_empty),
        timing_library: library.as_ref().filter(|words| !words.is_empty()).map(carry).transpose()?,
    };
    let cleaned = scratch.path().join("cleaned");
    leave_out_unread(&bare, &cleaned)?;
    Extras { objects, stand_in: Some(stand_in) }.add_to(&cleaned, output)?;
    eprintln!(
        "cere: note: {} is a codelet of the code that was captured, whatever this build's sources and flags",
        output.display()
    );
    Ok(())
}

fn repetitions() -> Result<Option<u64>> {
    let number = |text: String| text.parse().ok().filter(|count| (1..=10_000_000).contains(count));
    let given = std::env::var("CERE_REPLAY_REPETITIONS").ok();
    given.map(|text| number(text).context("CERE_REPLAY_REPETITIONS must be from 1 to 10000000")).transpose()
}
