//! What the tasks of one job array are told, and what each of them does on its node.

use crate::compile::Compiler;
use crate::executor::{Conditions, Executor};
use crate::forecast::{AnswerQuestions, Forecaster, Question, SlicedRun};
use crate::local::Local;
use crate::subject::Subject;
use anyhow::Result;
use cere_dumps_format::envelope::Record;
use cere_dumps_format::record;
use cere_search::history::Job;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub const BATCH_FILE: &str = "batch";
pub const RESULT_EXTENSION: &str = "result";

/// A list of jobs, which are known by their positions in it.
#[derive(Serialize, Deserialize)]
pub enum Work {
    Variants { subject: Box<Subject>, conditions: Conditions, timed: BTreeSet<u64>, jobs: Vec<Job> },
    Forecasts { run: Box<SlicedRun>, questions: Vec<Question> },
}

impl Work {
    /// Returns the number of jobs, and what the log calls one.
    pub fn jobs(&self) -> (usize, &'static str) {
        match self {
            Self::Variants { jobs, .. } => (jobs.len(), "variant"),
            Self::Forecasts { questions, .. } => (questions.len(), "prediction"),
        }
    }
}

/// All that the tasks of one array need to know.
#[derive(Serialize, Deserialize)]
pub struct Batch {
    pub work: Work,
    /// The jobs that have no result yet. They are dealt out to the tasks in turn.
    pub owed: BTreeSet<usize>,
    pub tasks: usize,
}
record!(Batch, b"CEREBTCH", "batch of jobs");

fn result_path(folder: &Path, job: usize) -> PathBuf {
    folder.join(format!("{job}.{RESULT_EXTENSION}"))
}

pub fn job_of_result(path: &Path) -> Option<usize> {
    path.file_stem()?.to_str()?.parse().ok()
}

/// Runs one task of an array. Slurm may start it a second time after a pre-emption, and it then skips what it has done.
pub fn run_task(folder: &Path, task: usize, compiler: &Compiler) -> Result<()> {
    let Batch { work, owed, tasks } = Batch::load(&folder.join(BATCH_FILE))?;
    let dealt = owed.into_iter().skip(task).step_by(tasks);
    let numbers: Vec<_> = dealt.filter(|&number| !result_path(folder, number).exists()).collect();
    match work {
        Work::Variants { subject, conditions, timed, jobs } => {
            let jobs: Vec<_> = numbers.iter().map(|&number| jobs[number].clone()).collect();
            let mut numbers = numbers.into_iter();
            Local::new(&subject, &conditions, compiler).run(&jobs, &timed, &mut |entry| {
                let number = numbers.next().expect("each job has one entry, in their order");
                Ok(entry.save(&result_path(folder, number))?)
            })
        }
        Work::Forecasts { run, questions } => {
            let mut forecaster = Forecaster::new(&run, compiler);
            for number in numbers {
                forecaster.answer_all(&questions[number..=number])?[0].save(&result_path(folder, number))?;
            }
            Ok(())
        }
    }
}
