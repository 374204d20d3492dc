//! Sends a list of jobs as job arrays until each has its result.
//!
//! Tasks get lost, to pre-emption or to a failing node. So the jobs that still have no result when the array has left the
//! queue are sent again.

use super::array::{Array, State};
use super::batch::{BATCH_FILE, Batch, RESULT_EXTENSION, Work, job_of_result};
use crate::LOG_NAME;
use anyhow::{Result, bail};
use cere_console::log;
use cere_dumps_format::envelope::Record;
use cere_pipeline::store::Store;
use cere_pipeline::system::{files, shell};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// This hidden command of `cere` calls [`super::run_task`].
pub const TASK_COMMAND: &str = "slurm-task";
/// We give up when this many arrays in a row have brought nothing.
const ATTEMPTS: u32 = 3;
const LOOK_FOR_RESULTS_EVERY: Duration = Duration::from_millis(200);
/// The controller is asked less and less often, with pauses between these two.
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// How the user wants arrays to be submitted.
pub struct Submission {
    /// The user's own options for `sbatch`.
    pub options: Vec<String>,
    /// An array has up to this many tasks.
    pub tasks: usize,
}

pub struct Queue<'a> {
    pub store: &'a Store,
    pub submission: &'a Submission,
}

impl Queue<'_> {
    /// `take` gets each job's position and result as soon as that is known, and the number of tasks in its array.
    pub(super) fn run<R: Record>(&self, work: Work, mut take: impl FnMut(usize, R, usize) -> Result<()>) -> Result<()> {
        let (jobs, noun) = work.jobs();
        let mut batch = Batch { work, owed: (0..jobs).collect(), tasks: 0 };
        let mut fruitless_arrays = 0;
        while !batch.owed.is_empty() {
            let folder = self.store.scratch()?;
            let sent = batch.owed.len();
            batch.tasks = self.submission.tasks.min(sent);
            self.send(&mut batch, folder.path(), &mut take)?;

            let lost = batch.owed.len();
            fruitless_arrays = if lost == sent { fruitless_arrays + 1 } else { 0 };
            if fruitless_arrays == ATTEMPTS {
                bail!(
                    "{ATTEMPTS} job arrays in a row brought nothing. The nodes need this folder, this cere and clang. {}",
                    shell::tail(&folder.path().join("0.log"))
                );
            }
            if lost > 0 {
                log::warn(LOG_NAME, format_args!("Slurm lost {}: sending again", log::count(lost, noun)));
            }
        }
        Ok(())
    }

    /// Runs one array to its end. The batch then owes only the jobs that were lost.
    fn send<R: Record>(
        &self,
        batch: &mut Batch,
        folder: &Path,
        mut take: impl FnMut(usize, R, usize) -> Result<()>,
    ) -> Result<()> {
        batch.save(&folder.join(BATCH_FILE))?;
        let script = write_task_script(folder)?;
        let mut array = Array::submit(&script, folder, batch.tasks, &self.submission.options)?;
        let submitted = Instant::now();

        let mut next_question = Duration::ZERO;
        let mut absences = 0;
        // A network file system may show a file late, so the array must be missed twice.
        while !batch.owed.is_empty() && absences < 2 {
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
                    && batch.owed.remove(&number)
                {
                    take(number, R::load(&path)?, batch.tasks)?;
                }
            }
            // This may give up, so it comes after the results that have arrived are safe.
            if let Some(State::Waiting(reasons)) = state {
                array.report_waiting(reasons)?;
            }
        }
        Ok(())
    }
}

fn write_task_script(folder: &Path) -> Result<PathBuf> {
    let words = [std::env::current_exe()?, TASK_COMMAND.into(), folder.into()];
    let command = shlex::bytes::try_join(words.iter().map(|word| word.as_os_str().as_encoded_bytes()))?;
    let path = folder.join("task.sh");
    std::fs::write(&path, [b"#!/bin/sh\nexec ", &command[..], b" \"$SLURM_ARRAY_TASK_ID\"\n"].concat())?;
    Ok(path)
}
