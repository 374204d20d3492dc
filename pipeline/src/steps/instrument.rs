//! Builds the application with markers around some regions, and runs it.

use super::Steps;
use crate::log::{self, Progress};
use crate::project::files_ending_in;
use crate::wrapper::linking::TALLY_FOLDER;
use crate::{files, shell};
use anyhow::{Context, Result, ensure};
use cere_dumps_format::Cycles;
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::marks::{Around, Marks};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

pub const MODULE: &str = "Instrument";

/// One region in a run, summed over its processes and threads.
#[derive(Serialize)]
pub struct Tally {
    pub name: String,
    pub invocations: u64,
    #[serde(skip)]
    returned: u64,
    /// Those that were asked for.
    pub measured: u64,
    /// Their time. Only the built-in timer has one.
    pub cycles: Option<Cycles>,
}

impl Steps {
    /// Shows what the run prints, since a timing library reports there.
    pub fn run_marked(&mut self, marks: &Marks) -> Result<Vec<Tally>> {
        let folder = self.project.scratch()?;
        let log = self.project.path("logs/instrument.log");
        let progress = Progress::start(MODULE, "Running the application");
        let mut command = shell::script(&self.project.config.run_cmd, &self.project.run_folder);
        self.run_command(command.env(TALLY_FOLDER, folder.path()), &log)?;
        drop(progress);
        let project = &self.project;
        let text = &project.config.run_cmd;
        let _ = std::io::copy(&mut std::fs::File::open(&log)?, &mut std::io::stderr());
        ensure!(
            folder.path().join("started").exists(),
            "the run command `{text}` started no executable with markers. Check that cerec, cerec++ or ceref links it, \
             and that the command keeps the variable {TALLY_FOLDER}"
        );

        let is_timed = matches!(&marks.around, Around::Markers(markers) if markers.library.is_empty());
        let processes = files_ending_in(folder.path(), "tally")?;
        let tallies = sum(marks, &processes, is_timed)?;
        for Tally { name, invocations, returned, measured, cycles } in &tallies {
            ensure!(invocations > &0, "the run never enters {name}");
            ensure!(
                invocations == returned,
                "an invocation of {name} never returned: an exception, `longjmp`, `fork` or `exit` left it, without its \
                 second marker. Name a region inside it"
            );
            ensure!(
                measured > &0,
                "{name} has no such invocation: it ran {}",
                log::count(*invocations as usize, "time")
            );
            if let Some(cycles) = *cycles {
                files::write_cycles(&project.run_folder.join(format!("{name}.csv")), name, *measured, cycles)?;
            }
            let parts = processes.iter().map(|path| path.with_extension(format!("tally{name}.bin")));
            let parts: Vec<_> = parts.filter(|path| path.exists()).collect();
            if !parts.is_empty() {
                write_atomically(&project.run_folder.join(format!("{name}.bin")), 0o666, |file| {
                    parts.iter().try_for_each(|part| std::io::copy(&mut std::fs::File::open(part)?, file).map(drop))
                })?;
            }
        }
        Ok(tallies)
    }
}

fn sum(marks: &Marks, processes: &[PathBuf], is_timed: bool) -> Result<Vec<Tally>> {
    let mut sums: BTreeMap<_, _> = marks.regions.values().map(|name| (name.as_str(), [0u64; 4])).collect();
    for path in processes {
        let text = files::read_text(path)?;
        ensure!(
            !text.is_empty(),
            "a process entered a region and then ended by `_exit`, `exec` or a signal, so its figures are lost"
        );
        for mut words in text.lines().map(|line| line.split(' ')) {
            let name = words.next().unwrap_or_default();
            let sum = sums
                .get_mut(name)
                .with_context(|| format!("{name} is left from an earlier build: mend the clean command"))?;
            sum.iter_mut().zip(words).try_for_each(|(sum, word)| word.parse().map(|count: u64| *sum += count))?;
        }
    }
    let tally = |(name, [invocations, returned, measured, cycles]): (&str, [u64; 4])| Tally {
        name: name.into(),
        invocations,
        returned,
        measured,
        cycles: is_timed.then_some(Cycles(cycles)),
    };
    Ok(sums.into_iter().map(tally).collect())
}
