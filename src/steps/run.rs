//! Runs the application with the library preloaded, and reads what its processes left.

use super::Steps;
use crate::log::{self, Progress};
use crate::machine::TSC_HZ;
use crate::project::files_ending_in;
use crate::{payloads, shell};
use anyhow::{Context, Result, bail, ensure};
use cere_dumps_format::Cycles;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::journal::{Count, Header, MAX_WORDS};
use cere_dumps_format::plan::{MAX_REGIONS, PLAN_FILE, ProcessKey, RUN_FOLDER, RunPlan, Task};
use nix::errno::Errno;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use tempfile::TempDir;

pub struct Run {
    pub folder: TempDir,
    /// Those that hold code compiled by the wrappers, in order of starting.
    pub processes: Vec<Process>,
}

pub struct Process {
    pub key: ProcessKey,
    path: PathBuf,
    tally: Vec<u64>,
}

fn read_words(path: &Path, count: u64) -> Result<Vec<u64>> {
    let read = || {
        let (mut file, mut words) =
            (BufReader::with_capacity(1 << 16, std::fs::File::open(path)?), Vec::with_capacity(count as usize));
        let mut word = [0; 8];
        (0..count)
            .try_for_each(|_| file.read_exact(&mut word).map(|()| words.push(u64::from_ne_bytes(word))))
            .map(|()| words)
    };
    read().with_context(|| format!("cannot read {}: is the disk full?", path.display()))
}

impl Process {
    pub fn header(&self, which: Header) -> u64 {
        self.tally[which as usize]
    }

    pub fn count(&self, region: usize, which: Count) -> u64 {
        self.tally[which.word(region)]
    }

    pub fn file(&self, extension: &str) -> PathBuf {
        self.path.with_extension(extension)
    }

    pub fn journal(&self) -> Result<Vec<u64>> {
        match self.header(Header::JournalWords) {
            0 => Ok(Vec::new()),
            words => read_words(&self.file("journal"), words),
        }
    }
}

impl Run {
    /// The summed lifetimes of the application's processes. One that lives beside another, as a parent or a stage of a
    /// pipeline, mostly waits for it, and so counts with its processor time.
    pub fn cycles(&self) -> Cycles {
        let life = |one: &Process| one.header(Header::Started)..one.header(Header::LastSeen);
        let cycles = |one: &Process| {
            let (own, nanoseconds) = (life(one), one.header(Header::ProcessorTime));
            let lifetime = own.end.saturating_sub(own.start + one.header(Header::Overhead));
            let overlaps =
                |other: &Process| other.key != one.key && life(other).start < own.end && own.start < life(other).end;
            let computing = (nanoseconds as f64 * *TSC_HZ as f64 / 1e9) as u64;
            if nanoseconds > 0 && self.processes.iter().any(overlaps) { lifetime.min(computing) } else { lifetime }
        };
        Cycles(self.processes.iter().map(cycles).sum())
    }

    pub fn count(&self, region: usize, which: Count) -> u64 {
        self.processes.iter().map(|process| process.count(region, which)).sum()
    }

    /// Why the probes' figures for a region cannot be trusted.
    pub fn objection(&self, region: usize) -> Option<String> {
        if self.count(region, Count::OtherThread) > 0 {
            Some("it runs in a thread other than the first, and only serial regions can be replayed".into())
        } else if self.count(region, Count::Unfinished) > 0 {
            Some("an invocation never returned: an exception, `longjmp`, `fork` or `exit` left it".into())
        } else {
            None
        }
    }
}

impl Steps {
    pub(super) fn run(&mut self, plan: &RunPlan, module: &str, what: &str) -> Result<Run> {
        self.run_in(self.project.scratch()?, plan, module, what)
    }

    pub(super) fn run_in(&mut self, folder: TempDir, plan: &RunPlan, module: &str, what: &str) -> Result<Run> {
        ensure!(
            plan.regions.len() <= MAX_REGIONS,
            "one run can watch {MAX_REGIONS} regions, and {} were named",
            plan.regions.len()
        );
        let _progress = Progress::start(module, what);
        self.launch(folder.path(), plan, &module.to_lowercase())?;
        let text = &self.project.config.run_cmd;

        let words = Count::Invocations.word(plan.regions.len());
        let read = |path: PathBuf| {
            let tally = read_words(&path, words as u64)?;
            let process = Process { key: ProcessKey::load(&path.with_extension("process"))?, path, tally };
            match Errno::from_raw(process.header(Header::Failure) as i32) {
                Errno::UnknownErrno => Ok(process),
                Errno::EOVERFLOW => bail!(
                    "a trace holds at most {MAX_WORDS} invocations: name an enclosing region, or use a smaller input"
                ),
                errno => bail!("the application could not write its records: {}", errno.desc()),
            }
        };
        let mut processes =
            files_ending_in(folder.path(), "tally")?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        processes.sort_by_key(|process| process.header(Header::Started));
        ensure!(
            !processes.is_empty(),
            "the run command `{text}` started no program that the wrappers compiled. Check that it runs what the build \
             makes, linked dynamically, and that it does not clear LD_PRELOAD"
        );
        Ok(Run { folder, processes })
    }

    /// Runs the run command under `plan`. Returns the log of its output, which is called `name`.
    pub(super) fn launch(&mut self, folder: &Path, plan: &RunPlan, name: &str) -> Result<PathBuf> {
        let (project, text) = (&self.project, &self.project.config.run_cmd);
        plan.save(&folder.join(PLAN_FILE))?;
        let mut command = shell::script(text, &project.run_folder);
        command.env(RUN_FOLDER, folder).env("LD_PRELOAD", payloads::CAPTURE.preload()?);
        let log = project.path(format!("logs/{name}.log"));
        let status = shell::logged(&mut command, &log)?;
        self.inputs.proven |= status.success();
        self.inputs.forget_outputs(project)?;
        if !status.success() {
            let hint = match plan.task {
                Task::Sample => "mend it, or end it in `|| true` if that status is normal",
                _ => "check that it can run again and again, and end it in `|| true` if that status is normal",
            };
            bail!("the run command `{text}` failed ({status}): {hint}. {}", shell::tail(&log));
        }
        Ok(log)
    }

    /// Warns when a run printed something else than the plain one.
    pub(super) fn compare_output(&self, module: &str) {
        let lines = |name: &str| {
            let file = std::fs::File::open(self.project.path(format!("logs/{name}.log"))).ok()?;
            Some(BufReader::new(file).split(b'\n').map_while(Result::ok).map(Some).chain([None]))
        };
        let Some((plain, ours)) = lines("profile").zip(lines(&module.to_lowercase())) else { return };
        if let Some((index, (plain, ours))) = plain.zip(ours).enumerate().find(|(_, (plain, ours))| plain != ours) {
            let show = |line: Option<Vec<u8>>| {
                String::from_utf8_lossy(&line.unwrap_or_default()).trim().chars().take(100).collect::<String>()
            };
            let (number, plain, ours) = (index + 1, show(plain), show(ours));
            log::warn(
                module,
                format_args!(
                    "the outlined build's output differs from the plain build's, first in line {number}: {ours:?} for {plain:?}. \
                     That is harmless if it prints times; compare the logs in .cere/logs"
                ),
            );
        }
    }
}
