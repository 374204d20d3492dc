//! Sends batches of variants to Slurm as job arrays.
//!
//! Each task is `cere` itself, which compiles its share of the jobs on its node and times them against a baseline of its
//! own. It leaves a file for each job, in a folder that all nodes see. Tasks get lost, to pre-emption or to a failing
//! node. So the jobs that still have no result when the array has left the queue are sent again.

mod array;

use crate::LOG_NAME;
use crate::compile::Compiler;
use crate::executor::{Conditions, Executor, Recorder};
use crate::local::Local;
use crate::subject::Subject;
use anyhow::{Result, bail};
use array::{Array, State};
use cere_console::log;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::record;
use cere_pipeline::project::Project;
use cere_pipeline::system::{files, shell};
use cere_search::history::{Entry, Job};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// This hidden command of `cere` calls [`run_task`].
pub const TASK_COMMAND: &str = "slurm-task";
/// This many jobs repay the start of a task, which restores every member.
const JOBS_OF_A_TASK: usize = 8;
/// We give up when this many arrays in a row have brought nothing.
const ATTEMPTS: u32 = 3;
const LOOK_FOR_RESULTS_EVERY: Duration = Duration::from_millis(200);
/// The controller is asked less and less often, with pauses between these two.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
const BATCH_FILE: &str = "batch";
const RESULT_EXTENSION: &str = "result";

/// How the user wants arrays to be submitted.
pub struct Submission {
    /// The user's own options for `sbatch`.
    pub options: Vec<String>,
    /// An array has up to this many tasks.
    pub tasks: usize,
}

/// All that the tasks of one array need to know.
#[derive(Serialize, Deserialize)]
struct Batch {
    subject: Subject,
    conditions: Conditions,
    timed: BTreeSet<u64>,
    /// The jobs are dealt out to the tasks in turn.
    jobs: Vec<Job>,
    tasks: usize,
}
record!(Batch, b"CEREBTCH", "batch of variants");

fn result_path(folder: &Path, job: usize) -> PathBuf {
    folder.join(format!("{job}.{RESULT_EXTENSION}"))
}

fn job_of_result(path: &Path) -> Option<usize> {
    path.file_stem()?.to_str()?.parse().ok()
}

/// Runs one task of an array. Slurm may start it a second time after a pre-emption, and it then skips what it has done.
pub fn run_task(folder: &Path, task: usize, compiler: &Compiler) -> Result<()> {
    let batch = Batch::load(&folder.join(BATCH_FILE))?;
    let dealt = (task..batch.jobs.len()).step_by(batch.tasks);
    let numbers: Vec<_> = dealt.filter(|&number| !result_path(folder, number).exists()).collect();
    let jobs: Vec<_> = numbers.iter().map(|&number| batch.jobs[number].clone()).collect();

    let mut numbers = numbers.into_iter();
    Local::new(&batch.subject, &batch.conditions, compiler).run(&jobs, &batch.timed, &mut |entry| {
        let number = numbers.next().expect("each job has one entry, in their order");
        Ok(entry.save(&result_path(folder, number))?)
    })
}

pub(crate) struct Slurm<'a> {
    pub project: &'a Project,
    pub subject: &'a Subject,
    pub conditions: &'a Conditions,
    pub submission: &'a Submission,
}

impl Slurm<'_> {
    /// Runs one array to its end, and returns the jobs that it has lost.
    fn send(&self, batch: Batch, folder: &Path, record: Recorder) -> Result<Vec<Job>> {
        batch.save(&folder.join(BATCH_FILE))?;
        let script = write_task_script(folder)?;
        let mut array = Array::submit(&script, folder, batch.tasks, &self.submission.options)?;
        let submitted = Instant::now();

        let mut owed: BTreeMap<_, _> = batch.jobs.into_iter().enumerate().collect();
        let mut next_question = Duration::ZERO;
        let mut absences = 0;
        // A network file system may show a file late, so the array must be missed twice.
        while !owed.is_empty() && absences < 2 {
            std::thread::sleep(LOOK_FOR_RESULTS_EVERY);
            let mut state = None;
            if submitted.elapsed() > next_question {
                state = Some(array.state()?);
                absences = if state == Some(State::Gone) { absences + 1 } else { 0 };
                let age = submitted.elapsed();
                next_question = age + (age / 4).clamp(MIN_PAUSE, MAX_PAUSE);
            }
            for path in files::files_ending_in(folder, RESULT_EXTENSION)? {
                if let Some(number) = job_of_result(&path)
                    && owed.remove(&number).is_some()
                {
                    let entry = Entry::load(&path)?;
                    // Tasks run side by side, and waiting in the queue costs nothing.
                    record(Entry { seconds: entry.seconds / batch.tasks as f64, ..entry })?;
                }
            }
            // This may give up, so it comes after the results that have arrived are safe.
            if let Some(State::Waiting(reasons)) = state {
                array.report_waiting(reasons)?;
            }
        }
        Ok(owed.into_values().collect())
    }
}

fn write_task_script(folder: &Path) -> Result<PathBuf> {
    let words = [std::env::current_exe()?, TASK_COMMAND.into(), folder.into()];
    let command = shlex::bytes::try_join(words.iter().map(|word| word.as_os_str().as_encoded_bytes()))?;
    let path = folder.join("task.sh");
    std::fs::write(&path, [b"#!/bin/sh\nexec ", &command[..], b" \"$SLURM_ARRAY_TASK_ID\"\n"].concat())?;
    Ok(path)
}

impl Executor for Slurm<'_> {
    fn width(&self) -> usize {
        self.submission.tasks * JOBS_OF_A_TASK
    }

    fn run(&mut self, jobs: &[Job], timed: &BTreeSet<u64>, record: Recorder) -> Result<()> {
        let mut owed = jobs.to_vec();
        let mut fruitless_arrays = 0;
        while !owed.is_empty() {
            let folder = self.project.store.scratch()?;
            let sent = owed.len();
            let batch = Batch {
                subject: self.subject.clone(),
                conditions: self.conditions.clone(),
                timed: timed.clone(),
                jobs: owed,
                tasks: self.submission.tasks.min(sent),
            };
            owed = self.send(batch, folder.path(), record)?;

            fruitless_arrays = if owed.len() == sent { fruitless_arrays + 1 } else { 0 };
            if fruitless_arrays == ATTEMPTS {
                bail!(
                    "{ATTEMPTS} job arrays in a row brought nothing. The nodes need this folder, this cere and clang. {}",
                    shell::tail(&folder.path().join("0.log"))
                );
            }
            if !owed.is_empty() {
                log::warn(LOG_NAME, format_args!("Slurm lost {}: sending again", log::count(owed.len(), "variant")));
            }
        }
        Ok(())
    }
}
