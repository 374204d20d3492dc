//! Submits one job array, asks how it stands, and cancels it.

use crate::LOG_NAME;
use anyhow::{Context, Result, bail};
use cere_console::log;
use cere_pipeline::system::shell;
use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// The reason for waiting is shown this often while it stays the same.
const REMIND_EVERY: Duration = Duration::from_secs(600);

/// A job that waits for one of these asks for what its partition, its account or its quality of service never gives.
/// `InvalidAccount` is missing on purpose: a cluster without accounting may show it for a job that starts soon after.
#[rustfmt::skip]
const HOPELESS_REASONS: [&str; 11] = [
    "AccountNotAllowed", "BadConstraints", "DependencyNeverSatisfied", "InvalidQOS", "JobHoldMaxRequeue", "MaxMemPerLimit",
    "PartitionConfig", "PartitionNodeLimit", "PartitionTimeLimit", "QOSNotAllowed", "ReservationDeleted",
];

/// What the controller knows of an array.
#[derive(Debug, PartialEq)]
pub enum State {
    Gone,
    /// A task runs, or the controller does not answer, which is no reason to send anything twice.
    Active,
    /// Every task that is left waits, for these reasons.
    Waiting(BTreeSet<String>),
}

/// A job array. It is cancelled when this is dropped, and when `cere` is interrupted.
pub struct Array {
    id: String,
    cluster: Option<String>,
    last_reminder: Option<Reminder>,
}

struct Reminder {
    reasons: String,
    shown: Instant,
}

impl Array {
    /// Has `tasks` tasks run `script` in `folder`, where each leaves its log.
    pub fn submit(script: &Path, folder: &Path, tasks: usize, users_options: &[String]) -> Result<Self> {
        let mut sbatch = Command::new("sbatch");
        // The user's options go in the middle: they may rename the job, and may not reshape the array.
        sbatch.arg("--job-name=cere").args(users_options);
        sbatch.args(["--parsable", "--output=%a.log", "--chdir"]).arg(folder);
        sbatch.arg(format!("--array=0-{}", tasks - 1)).arg(script);
        sbatch.stdout(Stdio::piped()).stderr(Stdio::piped());

        // No interruption may come between the job's birth and our knowing its number.
        let mut on_interruption = shell::hold_interruptions();
        let answer = shell::finish(&mut sbatch).context("is this a Slurm cluster?")?;
        let printed = String::from_utf8_lossy(&answer.stdout);
        let number = printed.lines().rfind(|line| line.starts_with(|letter: char| letter.is_ascii_digit()));
        let Some(number) = number.filter(|_| answer.status.success()) else {
            let complaint = String::from_utf8_lossy(&answer.stderr);
            bail!("sbatch refused {}: {}. See --sbatch and --tasks", log::count(tasks, "task"), complaint.trim());
        };
        let (id, cluster) = match number.split_once(';') {
            Some((id, cluster)) => (id, Some(cluster.to_owned())),
            None => (number, None),
        };
        let array = Self { id: id.into(), cluster, last_reminder: None };
        let mut cancel = array.command("scancel");
        cancel.arg(id);
        *on_interruption = Some(cancel);
        log::info(LOG_NAME, format_args!("Submitted job array {id} with {}", log::count(tasks, "task")));
        Ok(array)
    }

    fn command(&self, tool: &str) -> Command {
        let mut command = Command::new(tool);
        if let Some(cluster) = &self.cluster {
            command.arg(format!("--clusters={cluster}"));
        }
        // The user's defaults could hide the job.
        for (name, _) in std::env::vars_os() {
            let bytes = name.as_encoded_bytes();
            if bytes.starts_with(b"SQUEUE_") || bytes.starts_with(b"SCANCEL_") {
                command.env_remove(name);
            }
        }
        command.stdin(Stdio::null()).stderr(Stdio::null());
        command
    }

    pub fn state(&self) -> Result<State> {
        // Asking for a job that has been forgotten is an error, so the question is for all of ours.
        let listed = self.command("squeue").args(["--me", "--all", "--noheader", "--format=%F %T %r"]).output();
        let listed = listed.context("cannot run squeue")?;
        if !listed.status.success() {
            log::warn(LOG_NAME, format_args!("squeue failed ({}): waiting on", listed.status));
            return Ok(State::Active);
        }
        Ok(state_in_queue(&self.id, &String::from_utf8_lossy(&listed.stdout)))
    }

    /// Tells the user why the array waits, and fails if it would wait for ever.
    pub fn report_waiting(&mut self, mut reasons: BTreeSet<String>) -> Result<()> {
        let id = &self.id;
        if let Some(reason) = reasons.iter().find(|reason| is_hopeless(reason)) {
            bail!("job array {id} can never start, and is cancelled. Slurm's reason is {reason}: change --sbatch");
        }
        // This reason means that the scheduler has not looked at the job yet.
        reasons.remove("None");
        let reasons = Vec::from_iter(reasons).join(", ");
        let is_recent = |last: &Reminder| last.reasons == reasons && last.shown.elapsed() < REMIND_EVERY;
        if !reasons.is_empty() && !self.last_reminder.as_ref().is_some_and(is_recent) {
            log::info(LOG_NAME, format_args!("Job array {id} is waiting. Slurm's reason is {reasons}"));
            self.last_reminder = Some(Reminder { reasons, shown: Instant::now() });
        }
        Ok(())
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        let mut on_interruption = shell::hold_interruptions();
        if let Some(mut cancel) = on_interruption.take() {
            let _ = cancel.status();
        }
    }
}

/// Each line of `queue` has the number of an array, the state of a task, and its reason.
fn state_in_queue(id: &str, queue: &str) -> State {
    let mut reasons = BTreeSet::new();
    for line in queue.lines() {
        let mut fields = line.trim().splitn(3, ' ');
        if fields.next() != Some(id) {
            continue;
        }
        let (Some("PENDING"), Some(reason)) = (fields.next(), fields.next()) else { return State::Active };
        reasons.insert(reason.to_owned());
    }
    if reasons.is_empty() { State::Gone } else { State::Waiting(reasons) }
}

fn is_hopeless(reason: &str) -> bool {
    HOPELESS_REASONS.contains(&reason)
        || reason.starts_with("QOSMin")
        || reason.contains("PerJob")
        || reason.contains("PerNode")
        // A task whose launch has failed is held, until someone releases it by hand.
        || reason.replace('_', " ").ends_with("requeued held")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_waits_only_while_none_of_its_tasks_runs() {
        let queue = "7 PENDING Priority\n8 PENDING launch failed requeued held\n7 RUNNING None\n";
        assert_eq!(state_in_queue("7", queue), State::Active);
        assert_eq!(state_in_queue("8", queue), State::Waiting(["launch failed requeued held".into()].into()));
        assert_eq!(state_in_queue("9", queue), State::Gone);
    }

    #[test]
    fn a_limit_on_one_job_is_hopeless_and_a_busy_cluster_is_not() {
        for reason in ["PartitionTimeLimit", "QOSMinGRES", "QOSMaxCpuPerJobLimit", "launch_failed_requeued_held"] {
            assert!(is_hopeless(reason), "{reason}");
        }
        for reason in ["Resources", "QOSMaxJobsPerUserLimit", "InvalidAccount"] {
            assert!(!is_hopeless(reason), "{reason}");
        }
    }
}
