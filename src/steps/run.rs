//! Runs the application with the library preloaded.

use super::records::{self, Process};
use super::{Steps, rank, survivors};
use crate::log::{self, Progress};
use crate::{payloads, shell};
use anyhow::{Result, bail, ensure};
use cere_dumps_format::Cycles;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{CapturePlan, MAX_REGIONS, PLAN_FILE, RUN_FOLDER, RunPlan, Task};
use nix::sys::signal::Signal;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tempfile::TempDir;

/// How `timeout` ends when it has had to signal its command.
const TIMED_OUT: i32 = 124;

pub struct Run {
    pub folder: TempDir,
    processes: Vec<Process>,
    /// Whether we ended it.
    pub was_stopped: bool,
    /// Whether a signal or a timeout did.
    pub was_killed: bool,
}

impl Run {
    /// Those that hold code compiled by the wrappers, in order of starting.
    pub fn all(&self) -> Vec<&Process> {
        self.processes.iter().collect()
    }

    /// One rank's, and those that are no rank.
    pub fn of_rank(&self, rank: u32) -> Vec<&Process> {
        self.processes.iter().filter(|process| process.rank().is_none_or(|own| own == rank)).collect()
    }

    pub fn cycles(&self) -> Cycles {
        records::cycles(&self.all())
    }
}

/// What ended a command that did not end by itself. A shell and `mpirun` report a signal as 128 and its number.
fn violent_end(status: ExitStatus) -> Option<&'static str> {
    let signal =
        status.signal().or(status.code().map(|code| code - 128)).and_then(|number| Signal::try_from(number).ok());
    signal.map(Signal::as_str).or((status.code() == Some(TIMED_OUT)).then_some("a timeout"))
}

/// Whether every target has a dump, or has failed together with its spare.
fn is_concluded(plan: &CapturePlan, folder: &Path) -> bool {
    let has = |target: usize, ending: &str| folder.join(format!("{target}.{ending}")).exists();
    plan.targets.iter().enumerate().all(|(position, target)| {
        has(position, "done") || has(position, "failed") || target.spare_for.is_some_and(|first| has(first, "done"))
    })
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
        let (_progress, path, stops_early) = (Progress::start(module, what), folder.path(), self.stops_early);
        let is_enough = || matches!(&plan.task, Task::Capture(plan) if stops_early && is_concluded(plan, path));
        let has_ended = AtomicBool::new(false);
        let (status, log) = std::thread::scope(|scope| {
            scope.spawn(|| {
                while stops_early && !has_ended.load(Relaxed) {
                    if is_enough() {
                        return survivors::end(path);
                    }
                    std::thread::sleep(survivors::POLL);
                }
            });
            let launched = self.launch_anyhow(path, plan, &module.to_lowercase());
            survivors::wait(path, module, is_enough);
            has_ended.store(true, Relaxed);
            launched
        })?;
        let was_stopped = is_enough();
        if was_stopped {
            survivors::end(path);
        }

        let processes = Process::read_all(path, plan.regions.len());
        let cause = violent_end(status).filter(|_| processes.as_ref().is_ok_and(|all| !all.is_empty()));
        if let Some(cause) = cause.filter(|_| !was_stopped) {
            let tail = shell::tail(&log);
            log::warn(
                module,
                format_args!("the run was ended by {cause}; the results are of the part before that. {tail}"),
            );
        }
        self.conclude_run(status, was_stopped || cause.is_some(), plan, &log)?;
        let (processes, text) = (processes?, &self.project.config.run_cmd);
        ensure!(
            !processes.is_empty(),
            "the run command `{text}` started no program that the wrappers compiled. Check that it runs what the build \
             makes, linked dynamically, and that it does not clear LD_PRELOAD"
        );
        self.check_rank(processes.iter().filter_map(Process::rank).max())?;
        Ok(Run { folder, processes, was_stopped, was_killed: cause.is_some() })
    }

    /// A rank that the run does not have is not kept as the choice.
    pub(super) fn check_rank(&self, last: Option<u32>) -> Result<()> {
        let exists = |&rank: &u32| rank <= last.unwrap_or(0);
        if !exists(&self.rank) {
            rank::choose(&self.project, Some(self.former_rank).filter(exists).unwrap_or(0))?;
            let found = last.map_or("no MPI ranks".into(), |last| format!("ranks 0 to {last}"));
            bail!("there is no rank {}: the run has {found}", self.rank);
        }
        Ok(())
    }

    /// Runs the run command under `plan`, to a good end. Returns the log of its output, which is called `name`.
    pub(super) fn launch(&mut self, folder: &Path, plan: &RunPlan, name: &str) -> Result<PathBuf> {
        let (status, log) = self.launch_anyhow(folder, plan, name)?;
        self.conclude_run(status, false, plan, &log).map(|()| log)
    }

    fn launch_anyhow(&self, folder: &Path, plan: &RunPlan, name: &str) -> Result<(ExitStatus, PathBuf)> {
        let project = &self.project;
        plan.save(&folder.join(PLAN_FILE))?;
        let mut command = shell::script(&project.config.run_cmd, &project.run_folder);
        command.env(RUN_FOLDER, folder).env("LD_PRELOAD", payloads::CAPTURE.preload()?);
        let log = project.path(format!("logs/{name}.log"));
        Ok((shell::logged(&mut command, &log)?, log))
    }

    fn conclude_run(&mut self, status: ExitStatus, is_excused: bool, plan: &RunPlan, log: &Path) -> Result<()> {
        self.inputs.proven |= status.success() || is_excused;
        self.inputs.forget_outputs(&self.project)?;
        let hint = match plan.task {
            _ if status.success() || is_excused => return Ok(()),
            Task::Sample => "mend it, or end it in `|| true` if that status is normal",
            _ => "check that it can run again and again, and end it in `|| true` if that status is normal",
        };
        bail!("the run command `{}` failed ({status}): {hint}. {}", self.project.config.run_cmd, shell::tail(log));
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
