//! Keeps what one run printed and wrote, so that it can be compared after other runs have overwritten it.

use super::ending::Ending;
use super::unwatched::Listing;
use super::{Steps, survivors};
use crate::log::Progress;
use crate::project::Project;
use crate::watch::Footprint;
use crate::{shell, streams};
use anyhow::{Context, Result, bail, ensure};
use cere_cluster::teams::Sites;
use cere_dumps_format::envelope::write_atomically;
use cere_dumps_format::plan::{RUN_FOLDER, RunPlan, Task};
use cere_process::rounding::Tolerance;
use cere_results::{Comparison, FixedText, Output};
use cere_turns::Habits;
use memmap2::Mmap;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

const STREAMS: [&str; 2] = ["what it prints", "its standard error"];

/// The name and the length of each output, in the order in which they follow each other in one file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Contents(Vec<(String, usize)>);

pub struct Results {
    contents: Contents,
    bytes: Mmap,
}

impl Results {
    /// Call it before the run's inputs are put back, since a restart file that it has rewritten is a result too.
    pub fn collect(project: &Project, log: &Path, footprint: &Footprint) -> Result<Self> {
        let mut written: Vec<_> = footprint.written.iter().filter(|path| path.is_file()).collect();
        written.sort_by_cached_key(|path| path.metadata().and_then(|file| file.modified()).ok());

        let scratch = project.scratch()?;
        let mut copy = tempfile::tempfile_in(scratch.path())?;
        let mut contents = Vec::new();
        for (name, stream) in STREAMS.into_iter().zip(streams::files(log)) {
            contents.push((name.to_owned(), append(&mut copy, &stream, 0)?));
        }
        for path in written {
            // What a log held before the run is no result of it.
            let start = footprint.appended.get(path).copied().unwrap_or(0);
            let name = path.strip_prefix(&project.folder).unwrap_or(path).display().to_string();
            contents.push((name, append(&mut copy, path, start)?));
        }
        Self::of(Contents(contents), &copy)
    }

    #[allow(unsafe_code)]
    fn of(contents: Contents, copy: &File) -> Result<Self> {
        // SAFETY: the file is our own. We replace such a file as a whole, and never write into it again.
        let bytes = unsafe { Mmap::map(copy) }?;
        let expected: usize = contents.0.iter().map(|(_, length)| length).sum();
        ensure!(bytes.len() == expected, "the copy of the run's results has {} bytes, not {expected}", bytes.len());
        Ok(Self { contents, bytes })
    }

    /// Returns what [`Results::load`] needs beside the file.
    pub fn save(&self, path: &Path) -> Result<Contents> {
        write_atomically(path, 0o600, |file| file.write_all(&self.bytes))?;
        Ok(self.contents.clone())
    }

    pub fn load(path: &Path, contents: Contents) -> Result<Self> {
        Self::of(contents, &File::open(path)?)
    }

    fn outputs(&self) -> Vec<Output<'_>> {
        let mut rest = &self.bytes[..];
        let mut outputs = Vec::new();
        for (name, length) in &self.contents.0 {
            let (bytes, later) = rest.split_at(*length);
            outputs.push(Output { name, bytes });
            rest = later;
        }
        outputs
    }
}

/// Copies the part of the file at `path` from `start` on, and returns its length.
fn append(copy: &mut File, path: &Path, start: u64) -> Result<usize> {
    let copied = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(start))?;
        std::io::copy(&mut file, copy)
    });
    Ok(copied.with_context(|| format!("cannot keep a copy of {}, which the run wrote", path.display()))? as usize)
}

/// A run of the program that is in place, with no probe armed.
pub struct WholeRun {
    pub results: Results,
    pub written: Vec<PathBuf>,
    /// The programs and libraries that it was seen to load, without symbolic links.
    pub loaded: Vec<PathBuf>,
    pub habits: Habits,
}

/// What a run of a hybrid, or of the plain build beside it, needs beyond an ordinary one.
#[derive(Clone, Copy, Default)]
pub struct Precautions {
    /// The run is ended after this long. Other results can keep a loop from ever converging.
    pub time_limit: Option<Duration>,
    pub has_static_program: bool,
}

impl Steps {
    /// Compares one run with runs of another build, within a relative `tolerance`.
    pub(super) fn compare_results(
        &self,
        reference: &[Results],
        other: &Results,
        tolerance: f64,
        fixed: &FixedText,
    ) -> Comparison {
        // Threads add in any order, and a few runs of the reference may happen to show only one.
        let has_teams = self.catalogue.iter().any(|(id, _)| self.catalogue.is_parallel(id));
        let printed = if has_teams { tolerance.max(Tolerance::USUAL.double) } else { tolerance };
        let tolerance = cere_results::Tolerance { printed, binary: tolerance };
        let reference: Vec<_> = reference.iter().map(Results::outputs).collect();
        cere_results::compare(&reference, &other.outputs(), tolerance, fixed)
    }

    /// `build` names the build in messages, and its log.
    pub(super) fn run_whole(&mut self, module: &str, build: &str, precautions: Precautions) -> Result<WholeRun> {
        let _progress = Progress::start(module, format_args!("Running the {build} build"));
        let folder = self.project.scratch()?;
        let mut command = shell::script(&self.project.config.run_cmd, &self.project.run_folder);
        // This is the mark by which the run's processes are found when they outlive the command.
        command.env(RUN_FOLDER, folder.path());
        self.finish_whole(command, folder.path(), module, build, precautions)
    }

    /// Runs the program at less than half its speed. A time with few digits can be the same in every ordinary run, and is
    /// not in this one. The build in place must be a dynamic one that announces itself, as all but a hybrid's do.
    pub(super) fn run_dragged(&mut self, module: &str) -> Result<Results> {
        let _progress = Progress::start(module, "Running more slowly, to tell times from results");
        let folder = self.project.scratch()?;
        let command = self.command_under(&RunPlan { regions: Vec::new(), task: Task::Drag }, folder.path())?;
        Ok(self.finish_whole(command, folder.path(), module, "dragged", Precautions::default())?.results)
    }

    fn finish_whole(
        &mut self,
        mut command: Command,
        folder: &Path,
        module: &str,
        build: &str,
        precautions: Precautions,
    ) -> Result<WholeRun> {
        let log = self.project.path(format!("logs/{build}.log"));
        let watch = self.watch()?;
        watch.attach(&mut command)?;
        let list_files = || Listing::of(&self.project.run_folder, &self.project.own_files());
        let before = precautions.has_static_program.then(list_files);
        let ((status, was_ended), habits) = Habits::observe(|| {
            within_limit(precautions.time_limit, folder, || {
                let status = shell::logged_with_its_input(&mut command, &log);
                survivors::wait(folder, module, || false);
                status
            })
        });
        let status = status?;
        let mut seen = watch.footprint()?;
        if let Some(before) = &before {
            seen.written.extend(list_files().changed_since(before));
        }
        let results = Results::collect(&self.project, &log, &seen)?;
        let footprint = self.inputs.learn(&self.project, &self.made_by_build, watch, false)?;
        self.inputs.save(&self.project)?;

        let text = &self.project.config.run_cmd;
        ensure!(
            !was_ended,
            "the {build} build had not finished `{text}` after {:.0} s, so it was ended",
            habits.seconds()
        );
        if let Ending::Crashed(signal) = Ending::of(status, &footprint) {
            bail!("the {build} build was ended by {signal} in `{text}`. {}", shell::tail(&log));
        }
        ensure!(status.success(), "`{text}` failed with the {build} build ({status}). {}", shell::tail(&log));
        let loaded = seen.loaded_by.iter().flat_map(|(_, path)| path.canonicalize()).collect();
        Ok(WholeRun { results, written: seen.written.into_iter().collect(), loaded, habits })
    }
}

/// Also returns whether the processes of the run in `folder` had to be ended.
fn within_limit<T>(limit: Option<Duration>, folder: &Path, run: impl FnOnce() -> T) -> (T, bool) {
    let (running, ended) = channel::<()>();
    let end_when_late = move || {
        let is_late = limit.is_some_and(|limit| ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout));
        if is_late {
            survivors::end(folder);
        }
        is_late
    };
    std::thread::scope(|scope| {
        let timer = scope.spawn(end_when_late);
        let outcome = run();
        drop(running);
        (outcome, timer.join().expect("waiting does not panic"))
    })
}
