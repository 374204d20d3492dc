//! Runs the application with the library preloaded.

use super::ending::Ending;
use super::inputs::Inputs;
use super::records::{self, Process};
use super::results::Results;
use super::{Steps, rank, survivors};
use crate::log::{self, Progress};
use crate::machine::TSC_HZ;
use crate::project::Project;
use crate::watch::Watch;
use crate::{payloads, shell};
use anyhow::{Result, bail, ensure};
use cere_dumps_format::Cycles;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::plan::{CapturePlan, MAX_REGIONS, PLAN_FILE, RUN_FOLDER, RunPlan, Task};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tempfile::TempDir;

const MEND_IT: &str = "mend it, or end it in `|| true` if that status is normal";
const MAKE_IT_REPEAT: &str = "check that it can run again and again, and end it in `|| true` if that status is normal";
const GIVE_IT_A_FILE: &str = "cere runs it several times and gives it none, so name a file in the run command, as in \
                              `./app < input.txt`, or `< /dev/null` if it needs none";

pub struct Run {
    pub folder: TempDir,
    processes: Vec<Process>,
    /// Whether we ended it.
    pub was_stopped: bool,
    /// Whether a signal or a timeout did.
    pub was_killed: bool,
    /// What a sampled or traced run printed and wrote, if it came to its end.
    pub results: Option<Results>,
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

/// A run command that has ended.
struct Ended<'a> {
    text: &'a str,
    status: ExitStatus,
    ending: Ending,
    has_read_input: bool,
    log: &'a Path,
}

impl Ended<'_> {
    /// The error for a run whose results cannot be used.
    fn failure(&self, advice: &str) -> anyhow::Error {
        let Self { text, status, .. } = self;
        let what = match self.ending {
            Ending::Crashed(signal) => format!(
                "the run of `{text}` was ended by {signal}, so it is not the whole run, and nothing of it is kept. Mend that, or \
                 take an earlier invocation with `cere capture --stop-early --invocation N`"
            ),
            _ => format!("the run command `{text}` failed ({status}): {advice}"),
        };
        let input =
            if self.has_read_input { format!(" It reads standard input. {GIVE_IT_A_FILE}.") } else { String::new() };
        anyhow::anyhow!("{what}.{input} {}", shell::tail(self.log))
    }

    /// A program that finds its input empty may go on with defaults, and we would report on other work than the user means.
    fn check_input(&self) -> Result<()> {
        if self.has_read_input {
            let text = self.text;
            ensure!(
                !shell::has_input_waiting(),
                "`{text}` reads standard input, and would not get cere's. {GIVE_IT_A_FILE}"
            );
            log::warn_once("Run", format!("`{text}` reads standard input, and found it empty. {GIVE_IT_A_FILE}"));
        }
        Ok(())
    }
}

/// Runs `command`, which is the run command, to a good end, and adds what it reads to `inputs`.
pub(super) fn run_to_a_good_end(
    project: &Project,
    inputs: &mut Inputs,
    made_by_build: &BTreeSet<OsString>,
    command: &mut Command,
    log: &Path,
) -> Result<()> {
    let watch = inputs.watch(project)?;
    if inputs.are_costly_to_watch() {
        command.stdin(Stdio::null());
    } else {
        watch.attach(command)?;
    }
    let status = shell::logged_with_its_input(command, log)?;
    let has_read_input = watch.has_read_standard_input();
    let footprint = inputs.learn(project, made_by_build, watch, status.success())?;
    let ending = Ending::of(status, &footprint);
    let ended = Ended { text: &project.config.run_cmd, status, ending, has_read_input, log };
    if !status.success() || ending != Ending::Exited {
        return Err(ended.failure(MEND_IT));
    }
    ended.check_input()
}

/// Whether the run's times are used, and its results compared.
fn is_timed(plan: &RunPlan) -> bool {
    matches!(plan.task, Task::Sample | Task::Trace)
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
        let run = self.run_in(self.project.scratch()?, plan, module, what)?;
        if !is_timed(plan) || !self.inputs.are_costly_to_watch() {
            return Ok(run);
        }
        // Only a watched run shows which files hold the results, and only an unwatched one has the program's own times.
        let what = format!("{what} again, without watching its files");
        let timed = self.run_once(self.project.scratch()?, plan, false, module, &what)?;
        Ok(Run { results: run.results, ..timed })
    }

    pub(super) fn run_in(&mut self, folder: TempDir, plan: &RunPlan, module: &str, what: &str) -> Result<Run> {
        let is_attached = match plan.task {
            _ if is_timed(plan) || !self.inputs.are_known() => true,
            // The watching library would be in every dump, so a run that captures goes by what the earlier runs did.
            Task::Capture(_) | Task::Pair(_) => false,
            _ => !self.inputs.are_costly_to_watch(),
        };
        self.run_once(folder, plan, is_attached, module, what)
    }

    fn run_once(
        &mut self,
        folder: TempDir,
        plan: &RunPlan,
        is_attached: bool,
        module: &str,
        what: &str,
    ) -> Result<Run> {
        ensure!(
            plan.regions.len() <= MAX_REGIONS,
            "one run can watch {MAX_REGIONS} regions, and {} were named",
            plan.regions.len()
        );
        let (_progress, path, stops_early) = (Progress::start(module, what), folder.path(), self.stops_early);
        let is_enough = || matches!(&plan.task, Task::Capture(plan) if stops_early && is_concluded(plan, path));
        let has_ended = AtomicBool::new(false);
        let log = self.project.path(format!("logs/{}.log", module.to_lowercase()));
        let mut command = self.command_under(plan, path)?;
        let watch = self.watch()?;
        let is_capture = matches!(plan.task, Task::Capture(_) | Task::Pair(_));
        if is_attached {
            watch.attach(&mut command)?;
        }
        let status = std::thread::scope(|scope| {
            scope.spawn(|| {
                while stops_early && !has_ended.load(Relaxed) {
                    if is_enough() {
                        return survivors::end(path);
                    }
                    std::thread::sleep(survivors::POLL);
                }
            });
            let launched = shell::logged_with_its_input(&mut command, &log);
            survivors::wait(path, module, is_enough);
            has_ended.store(true, Relaxed);
            launched
        })?;
        let was_stopped = is_enough();
        if was_stopped {
            survivors::end(path);
        }

        let processes = Process::read_all(path, plan.regions.len());
        let has_started = processes.as_ref().is_ok_and(|all| !all.is_empty());
        // An MPI launcher reads standard input in any case, to pass it on.
        let has_ranks = processes.iter().flatten().any(|process| process.rank().is_some());
        let has_read_input = watch.has_read_standard_input();
        let is_whole = is_attached && !was_stopped;
        let is_compared = is_attached && is_timed(plan) && status.success();
        let results = is_compared.then(|| Results::collect(&self.project, &log, &watch.footprint()?)).transpose()?;
        let footprint = self.inputs.learn(&self.project, &self.made_by_build, watch, is_whole)?;
        let ending = Ending::of(status, &footprint);
        let text = &self.project.config.run_cmd;
        let ended = Ended { text, status, ending, has_read_input, log: &log };
        // The dumps and pairs from before a crash are whole, and a profile or a trace is not.
        let cause = match ending {
            _ if was_stopped => None,
            Ending::Exited if status.success() => None,
            Ending::CutShort(cause) if has_started => Some(cause),
            Ending::Crashed(cause) if has_started && is_capture => Some(cause),
            _ => {
                self.inputs.save(&self.project)?;
                return Err(ended.failure(if self.inputs.proven { MAKE_IT_REPEAT } else { MEND_IT }));
            }
        };
        if let Some(cause) = cause {
            let tail = shell::tail(&log);
            log::warn(
                module,
                format_args!("the run was ended by {cause}; the results are of the part before that. {tail}"),
            );
        }
        if !has_ranks {
            ended.check_input()?;
        }
        let processes = processes?;
        self.inputs.proven |= has_started;
        if is_attached && is_timed(plan) {
            let cycles = records::cycles(&Vec::from_iter(&processes));
            self.inputs.weigh_cost(&footprint, cycles.float() / *TSC_HZ as f64);
        }
        self.inputs.save(&self.project)?;
        ensure!(
            !processes.is_empty(),
            "the run command `{text}` started no program that the wrappers compiled. Check that it runs what the build \
             makes, linked dynamically, and that it does not clear LD_PRELOAD"
        );
        self.check_rank(processes.iter().filter_map(Process::rank).max())?;
        if is_attached && matches!(plan.task, Task::Sample) {
            self.remember_plain_results(results.as_ref())?;
        }
        Ok(Run { folder, processes, was_stopped, was_killed: cause.is_some(), results })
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

    /// Runs `command`, which is the run command, to a good end.
    pub(super) fn run_command(&mut self, command: &mut Command, log: &Path) -> Result<()> {
        let ran = run_to_a_good_end(&self.project, &mut self.inputs, &self.made_by_build, command, log);
        self.inputs.save(&self.project)?;
        ran
    }

    /// The run command, with the library preloaded that follows `plan` and reports in `folder`.
    pub(super) fn command_under(&self, plan: &RunPlan, folder: &Path) -> Result<Command> {
        plan.save(&folder.join(PLAN_FILE))?;
        let mut command = shell::script(&self.project.config.run_cmd, &self.project.run_folder);
        command.env(RUN_FOLDER, folder).env("LD_PRELOAD", payloads::CAPTURE.preload()?).stdin(Stdio::null());
        Ok(command)
    }

    /// A watch for one run, which expects what the earlier runs did.
    pub fn watch(&self) -> Result<Watch> {
        self.inputs.watch(&self.project)
    }
}
