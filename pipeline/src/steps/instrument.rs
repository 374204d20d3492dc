//! Builds the application with a timing library's markers around some regions, and runs it.

use super::trace::fail_if_refused;
use crate::application::Application;
use crate::context::Context;
use crate::system::files;
use crate::wrapper::linking::TALLY_FOLDER;
use anyhow::{Context as _, Result, ensure};
use cere_console::log::{self, Progress};
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::marks::{Around, Markers, Marks};
use cere_dumps_format::plan::MAX_REGIONS;
use cere_dumps_format::{Cycles, RegionId};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::{Path, PathBuf};

pub const LOG_NAME: &str = "Instrument";

/// One region in a run, summed over its processes and threads.
#[derive(Serialize)]
pub struct Tally {
    pub name: String,
    pub invocations: u64,
    #[serde(skip)]
    returned: u64,
    /// How many of the invocations were asked for.
    pub measured: u64,
    /// Their time, which only the built-in timer gives.
    pub cycles: Option<Cycles>,
}

pub fn build(
    context: &Context,
    application: &mut Application,
    regions: &BTreeSet<RegionId>,
    markers: Markers,
) -> Result<Marks> {
    ensure!(regions.len() <= MAX_REGIONS, "one run can watch {MAX_REGIONS} regions, and {} were named", regions.len());
    let names = regions.iter().map(|&region| (region, context.name(region).to_owned())).collect();
    let marks = Marks { regions: names, around: Around::Markers(markers) };
    for (&region, reason) in &application.build_marked(&marks)? {
        fail_if_refused(context, region, Some(reason))?;
    }
    Ok(marks)
}

/// Runs what [`build`] has built. It shows what the run prints, since a timing library reports there.
pub fn run(context: &Context, application: &mut Application, marks: &Marks) -> Result<Vec<Tally>> {
    let project = &context.project;
    let folder = project.store.scratch()?;
    let log = project.store.log("instrument");
    let progress = Progress::start(LOG_NAME, "Running the application");
    application.run_command(project.run_command().env(TALLY_FOLDER, folder.path()), &log)?;
    drop(progress);
    let _ = std::io::copy(&mut File::open(&log)?, &mut std::io::stderr());
    ensure!(
        folder.path().join("started").exists(),
        "the run command `{}` started no executable with markers. Check that cerec, cerec++ or ceref links it, \
         and that the command keeps the variable {TALLY_FOLDER}",
        project.config.run_cmd
    );

    let processes = files::files_ending_in(folder.path(), "tally")?;
    let tallies = sum(marks, &processes)?;
    tallies.iter().try_for_each(Tally::check)?;
    for tally in &tallies {
        join_times(&tally.name, &processes, &project.run_folder)?;
    }
    Ok(tallies)
}

impl Tally {
    fn check(&self) -> Result<()> {
        let name = &self.name;
        ensure!(self.invocations > 0, "the run never enters {name}");
        ensure!(
            self.invocations == self.returned,
            "an invocation of {name} never returned: an exception, `longjmp`, `fork` or `exit` left it, without its \
             second marker. Name a region inside it"
        );
        let times = log::count(self.invocations as usize, "time");
        ensure!(self.measured > 0, "{name} has no such invocation: it ran {times}");
        Ok(())
    }
}

/// Each process has written a line for each region: its name, and then the four numbers of a [`Tally`].
fn sum(marks: &Marks, processes: &[PathBuf]) -> Result<Vec<Tally>> {
    let mut sums: BTreeMap<_, _> = marks.regions.values().map(|name| (name.as_str(), [0u64; 4])).collect();
    for path in processes {
        let text = files::read_text(path)?;
        ensure!(
            !text.is_empty(),
            "a process entered a region and then ended by `_exit`, `exec` or a signal, so its figures are lost"
        );
        for line in text.lines() {
            let mut words = line.split(' ');
            let name = words.next().unwrap_or_default();
            let unknown = || format!("{name} is left from an earlier build: mend the clean command");
            for (sum, word) in sums.get_mut(name).with_context(unknown)?.iter_mut().zip(words) {
                *sum += word.parse::<u64>()?;
            }
        }
    }
    let has_built_in_timer = matches!(&marks.around, Around::Markers(markers) if markers.library.is_empty());
    let tally = |(name, [invocations, returned, measured, cycles]): (&str, [u64; 4])| Tally {
        name: name.into(),
        invocations,
        returned,
        measured,
        cycles: has_built_in_timer.then_some(Cycles(cycles)),
    };
    Ok(sums.into_iter().map(tally).collect())
}

/// Joins the times of single invocations that the processes have left, if any has, into one file in `folder`.
fn join_times(name: &str, processes: &[PathBuf], folder: &Path) -> Result<()> {
    let mut parts: Vec<_> = processes.iter().map(|path| path.with_extension(format!("tally{name}.bin"))).collect();
    parts.retain(|path| path.exists());
    if parts.is_empty() {
        return Ok(());
    }
    Ok(write_atomically(&folder.join(format!("{name}.bin")), 0o666, |file| {
        for part in &parts {
            std::io::copy(&mut File::open(part)?, file)?;
        }
        Ok(())
    })?)
}
