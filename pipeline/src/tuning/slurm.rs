//! Sends batches of variants to Slurm as job arrays.
//!
//! Each task is `cere` itself, which compiles its share of the jobs on its node and times them against a baseline of its
//! own. It leaves a file for each, in a folder that all nodes see. What a task that has left the queue still owes is
//! sent again.

use super::compile::Compiler;
use super::local::Local;
use super::subject::{Subject, Terms};
use super::{Executor, MODULE};
use crate::project::Project;
use crate::{log, shell};
use anyhow::{Context, Result, bail, ensure};
use cere_dumps_format::envelope::Record;
use cere_dumps_format::record;
use cere_tune::history::{Entry, Job};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub const TASK_COMMAND: &str = "slurm-task";
/// Enough to repay a task's start, which restores every member.
const JOBS_OF_A_TASK: usize = 8;
/// How often in a row an array may bring nothing.
const ATTEMPTS: u32 = 3;
const LOOK_EVERY: Duration = Duration::from_millis(200);
/// The controller is asked less and less often, up to this.
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// How often the reason for waiting is shown while it stays the same.
const REMIND_EVERY: Duration = Duration::from_secs(600);

/// Whether a job that waits for this reason would wait for ever, because it asks for what its partition, its account or
/// its quality of service never gives. `InvalidAccount` is missing on purpose: a cluster without accounting may show it
/// for a job that starts soon after.
fn is_hopeless(reason: &str) -> bool {
    #[rustfmt::skip]
    const WHOLE: [&str; 11] = [
        "AccountNotAllowed", "BadConstraints", "DependencyNeverSatisfied", "InvalidQOS", "JobHoldMaxRequeue", "MaxMemPerLimit",
        "PartitionConfig", "PartitionNodeLimit", "PartitionTimeLimit", "QOSNotAllowed", "ReservationDeleted",
    ];
    WHOLE.contains(&reason)
        || reason.starts_with("QOSMin")
        || ["PerJob", "PerNode"].iter().any(|limit| reason.contains(limit))
        // A task whose launch has failed is held, until someone releases it by hand.
        || reason.replace('_', " ").ends_with("requeued held")
}

/// What the controller knows of an array.
enum Standing {
    Gone,
    /// Also when the controller does not answer, which is no reason to send anything twice.
    Active,
    /// Every task that is left waits, for these reasons.
    Waiting(BTreeSet<String>),
}

#[derive(Serialize, Deserialize)]
struct Batch {
    subject: Subject,
    terms: Terms,
    timed: BTreeSet<u64>,
    /// Task `n` takes every `tasks`th from the `n`th on.
    jobs: Vec<Job>,
    tasks: usize,
}
record!(Batch, b"CEREBTCH", "batch of variants");

fn result_path(folder: &Path, job: usize) -> PathBuf {
    folder.join(format!("{job}.result"))
}

/// One task of an array. Slurm may start it a second time, after a pre-emption.
pub fn run_task(folder: &Path, task: usize) -> Result<()> {
    let (Batch { subject, terms, timed, jobs, tasks }, compiler) =
        (Batch::load(&folder.join("batch"))?, Compiler::find()?);
    let own: Vec<_> = (task..jobs.len()).step_by(tasks).filter(|&job| !result_path(folder, job).exists()).collect();
    let (jobs, mut numbers): (Vec<_>, _) = (own.iter().map(|&job| jobs[job].clone()).collect(), own.iter());
    Local::new(&subject, &terms, &compiler).run(&jobs, &timed, &mut |entry| {
        Ok(numbers.next().into_iter().try_for_each(|&job| entry.save(&result_path(folder, job)))?)
    })
}

pub struct Slurm<'a> {
    pub project: &'a Project,
    pub subject: &'a Subject,
    pub terms: &'a Terms,
    /// The user's own, for `sbatch`.
    pub options: &'a [String],
    pub tasks: usize,
}

/// Cancelled when dropped, and when `cere` is interrupted.
struct Array {
    id: String,
    cluster: Option<String>,
}

impl Array {
    fn command(&self, tool: &str) -> Command {
        let mut command = Command::new(tool);
        command.args(self.cluster.iter().map(|name| format!("--clusters={name}")));
        // The user's defaults could hide the job.
        let is_default = |name: &OsString| {
            ["SQUEUE_", "SCANCEL_"].iter().any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
        };
        std::env::vars_os().filter(|(name, _)| is_default(name)).for_each(|(name, _)| _ = command.env_remove(name));
        command.stdin(Stdio::null()).stderr(Stdio::null());
        command
    }

    fn standing(&self) -> Result<Standing> {
        // Asking for a job that has been forgotten is an error, so the question is for all of ours.
        let listed = self.command("squeue").args(["--me", "--all", "--noheader", "--format=%F %T %r"]).output();
        let listed = listed.context("cannot run squeue")?;
        if !listed.status.success() {
            log::warn(MODULE, format_args!("squeue failed ({}): waiting on", listed.status));
            return Ok(Standing::Active);
        }
        let mut reasons = BTreeSet::new();
        for line in String::from_utf8_lossy(&listed.stdout).lines() {
            let (id, rest) = line.trim().split_once(' ').unwrap_or((line.trim(), ""));
            match rest.split_once(' ') {
                _ if id != self.id => {}
                Some(("PENDING", reason)) => _ = reasons.insert(reason.to_owned()),
                _ => return Ok(Standing::Active),
            }
        }
        Ok(if reasons.is_empty() { Standing::Gone } else { Standing::Waiting(reasons) })
    }

    /// `shown` holds the reasons that were shown last, and when.
    fn report_waiting(&self, mut reasons: BTreeSet<String>, shown: &mut Option<(String, Instant)>) -> Result<()> {
        let id = &self.id;
        if let Some(reason) = reasons.iter().find(|reason| is_hopeless(reason)) {
            bail!("job array {id} can never start, and is cancelled. Slurm's reason is {reason}: change --sbatch");
        }
        // The scheduler has not looked at it yet.
        reasons.remove("None");
        let reasons = Vec::from_iter(reasons).join(", ");
        let is_known = shown.as_ref().is_some_and(|(last, when)| *last == reasons && when.elapsed() < REMIND_EVERY);
        if !reasons.is_empty() && !is_known {
            log::info(MODULE, format_args!("Job array {id} is waiting. Slurm's reason is {reasons}"));
            *shown = Some((reasons, Instant::now()));
        }
        Ok(())
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        shell::hold_interruptions().take().into_iter().for_each(|mut cancel| _ = cancel.status());
    }
}

impl Slurm<'_> {
    fn submit(&self, folder: &Path, tasks: usize) -> Result<Array> {
        let words = [std::env::current_exe()?, TASK_COMMAND.into(), folder.into()];
        let line = shlex::bytes::try_join(words.iter().map(|word| word.as_os_str().as_encoded_bytes()))?;
        std::fs::write(
            folder.join("task.sh"),
            [b"#!/bin/sh\nexec ", &line[..], b" \"$SLURM_ARRAY_TASK_ID\"\n"].concat(),
        )?;
        // The user's options go in the middle: they may rename the job, and not reshape the array.
        let mut sbatch = Command::new("sbatch");
        sbatch.arg("--job-name=cere").args(self.options).args(["--parsable", "--output=%a.log", "--chdir"]).arg(folder);
        sbatch.arg(format!("--array=0-{}", tasks - 1)).arg(folder.join("task.sh"));
        // No interruption may come between the job's birth and our knowing its number.
        let mut on_interruption = shell::hold_interruptions();
        let answer =
            shell::finish(sbatch.stdout(Stdio::piped()).stderr(Stdio::piped())).context("is this a Slurm cluster?")?;
        let said = String::from_utf8_lossy(&answer.stdout);
        let line =
            said.lines().rfind(|line| line.starts_with(|letter: char| letter.is_ascii_digit())).unwrap_or_default();
        ensure!(
            answer.status.success() && !line.is_empty(),
            "sbatch refused {}: {}. See --sbatch and --tasks",
            log::count(tasks, "task"),
            String::from_utf8_lossy(&answer.stderr).trim()
        );
        let (id, cluster) = line.split_once(';').map_or((line, None), |(id, cluster)| (id, Some(cluster.into())));
        let array = Array { id: id.into(), cluster };
        let mut cancel = array.command("scancel");
        cancel.arg(id);
        *on_interruption = Some(cancel);
        log::info(MODULE, format_args!("Submitted job array {id} with {}", log::count(tasks, "task")));
        Ok(array)
    }

    /// Returns the jobs that are still owed.
    fn send(&self, batch: Batch, folder: &Path, record: &mut dyn FnMut(Entry) -> Result<()>) -> Result<Vec<Job>> {
        batch.save(&folder.join("batch"))?;
        let array = self.submit(folder, batch.tasks)?;
        let mut owed: BTreeMap<_, _> = batch.jobs.into_iter().enumerate().collect();
        let (submitted, mut next_question, mut absences) = (Instant::now(), Duration::ZERO, 0);
        let mut shown = None;
        // A network file system may show a file late, so the array must be missed twice.
        while !owed.is_empty() && absences < 2 {
            std::thread::sleep(LOOK_EVERY);
            let mut waiting = None;
            if submitted.elapsed() > next_question {
                let standing = array.standing()?;
                absences = if matches!(standing, Standing::Gone) { absences + 1 } else { 0 };
                if let Standing::Waiting(reasons) = standing {
                    waiting = Some(reasons);
                }
                next_question =
                    submitted.elapsed() + (submitted.elapsed() / 4).clamp(Duration::from_secs(1), MAX_PAUSE);
            }
            for path in crate::project::files_ending_in(folder, "result")? {
                if path.file_stem().and_then(|stem| owed.remove(&stem.to_str()?.parse().ok()?)).is_some() {
                    let entry = Entry::load(&path)?;
                    // Tasks run side by side, and waiting in the queue costs nothing.
                    record(Entry { seconds: entry.seconds / batch.tasks as f64, ..entry })?;
                }
            }
            // The results that have come are safe by now, should this give up.
            if let Some(reasons) = waiting {
                array.report_waiting(reasons, &mut shown)?;
            }
        }
        Ok(owed.into_values().collect())
    }
}

impl Executor for Slurm<'_> {
    fn width(&self) -> usize {
        self.tasks * JOBS_OF_A_TASK
    }

    fn run(&mut self, jobs: &[Job], timed: &BTreeSet<u64>, record: &mut dyn FnMut(Entry) -> Result<()>) -> Result<()> {
        let (mut owed, mut failures) = (jobs.to_vec(), 0);
        while !owed.is_empty() {
            let (folder, sent) = (self.project.scratch()?, owed.len());
            let (subject, terms, tasks) = (self.subject.clone(), self.terms.clone(), self.tasks.min(sent));
            owed =
                self.send(Batch { subject, terms, timed: timed.clone(), jobs: owed, tasks }, folder.path(), record)?;
            failures = if owed.len() == sent { failures + 1 } else { 0 };
            if failures == ATTEMPTS {
                bail!(
                    "{ATTEMPTS} job arrays in a row brought nothing. The nodes need this folder, this cere and clang. {}",
                    shell::tail(&folder.path().join("0.log"))
                );
            } else if !owed.is_empty() {
                log::warn(MODULE, format_args!("Slurm lost {}: sending again", log::count(owed.len(), "variant")));
            }
        }
        Ok(())
    }
}
