//! Has Slurm's nodes try variants, and time changes on slices.
//!
//! Each task of a job array is `cere` itself, which compiles its share of the jobs on its node and times them against a
//! baseline of its own. It leaves a file for each job, in a folder that all nodes see.

mod array;
mod batch;
mod queue;

pub use batch::run_task;
pub(crate) use queue::Queue;
pub use queue::{Submission, TASK_COMMAND};

use crate::executor::{Conditions, Executor, Recorder};
use crate::forecast::{Answer, AnswerQuestions, Forecast, Question, SlicedRun};
use crate::subject::Subject;
use anyhow::Result;
use batch::Work;
use cere_search::history::{Entry, Job};
use std::collections::{BTreeMap, BTreeSet};

/// This many jobs repay the start of a task, which restores every member.
const JOBS_OF_A_TASK: usize = 8;

pub(crate) struct SlurmExecutor<'a> {
    pub queue: Queue<'a>,
    pub subject: &'a Subject,
    pub conditions: &'a Conditions,
}

impl Executor for SlurmExecutor<'_> {
    fn width(&self) -> usize {
        self.queue.submission.tasks * JOBS_OF_A_TASK
    }

    fn run(&mut self, jobs: &[Job], timed: &BTreeSet<u64>, record: Recorder) -> Result<()> {
        let work = Work::Variants {
            subject: Box::new(self.subject.clone()),
            conditions: self.conditions.clone(),
            timed: timed.clone(),
            jobs: jobs.to_vec(),
        };
        // Tasks run side by side, and waiting in the queue costs nothing.
        self.queue.run(work, |_, entry: Entry, tasks| record(Entry { seconds: entry.seconds / tasks as f64, ..entry }))
    }
}

pub(crate) struct SlurmForecaster<'a> {
    pub queue: Queue<'a>,
    pub run: &'a SlicedRun,
}

impl AnswerQuestions for SlurmForecaster<'_> {
    fn answer_all(&mut self, questions: &[Question]) -> Result<Vec<Answer>> {
        let mut run = Box::new(self.run.clone());
        run.sbatch_options = Some(self.queue.submission.options.clone());
        let mut answers = BTreeMap::new();
        let work = Work::Forecasts { run, questions: questions.to_vec() };
        let outcome = self.queue.run(work, |number, answer: Answer, tasks| {
            answers.insert(number, Answer { seconds: answer.seconds / tasks as f64, ..answer });
            Ok(())
        });
        // These tasks need more time and memory than those of variants, whose results are worth having all the same.
        let failure = outcome.err().map(|error| format!("Slurm has not timed the slices: {error:#}"));
        let unanswered = || Forecast::Unavailable(failure.clone().unwrap_or_default()).into();
        Ok((0..questions.len()).map(|number| answers.remove(&number).unwrap_or_else(unanswered)).collect())
    }
}
