//! Answers the questions that a tracked region puts to the kernel, as the application would have had them answered.

use super::tracker::Tracker;
use cere_dumps_format::dump::Failure;
use cere_process::questions::{Answer, Asked, FACTS};
use cere_process::{ForeignMemory, PAGE, Span, sys};

const MAX_ANSWERS: usize = 1 << 20;

/// The ids that a clone does not share with the application.
pub struct Ids {
    pub process: u64,
    pub parent: u64,
    /// By each thread's number in the team.
    pub threads: Vec<u64>,
}

impl Ids {
    /// In the application.
    pub fn of_caller(workers: impl Iterator<Item = u64>) -> Self {
        // SAFETY: takes no memory.
        let parent = unsafe { sys::call(libc::SYS_getppid, []) }.unwrap_or_default();
        Self { process: sys::process_id(), parent, threads: [sys::thread_id()].into_iter().chain(workers).collect() }
    }
}

pub struct Interview {
    memory: ForeignMemory,
    ids: Ids,
    pub answers: Vec<Answer>,
}

impl Interview {
    pub fn new(memory: ForeignMemory, ids: Ids) -> Self {
        Self { memory, ids, answers: Vec::new() }
    }

    /// Returns the call's result.
    pub fn answer(&mut self, mut asked: Asked, thread: u32, tracker: &mut Tracker) -> Result<i64, Failure> {
        let question = asked.question;
        let thread_id = self.ids.threads[thread as usize];
        if question.number == libc::SYS_sched_getaffinity && asked.arguments[0] as u32 == 0 {
            asked.arguments[0] = thread_id;
        }
        let mut room = [0; PAGE as usize];
        let (result, bytes) = match question.number {
            libc::SYS_getpid => (self.ids.process as i64, &[][..]),
            libc::SYS_getppid => (self.ids.parent as i64, &[][..]),
            libc::SYS_gettid => (thread_id as i64, &[][..]),
            _ => asked.put(&mut room),
        };
        if !bytes.is_empty() {
            tracker.load(Span::at(asked.destination(), bytes.len() as u64))?;
            self.memory.write(asked.destination(), bytes);
        }
        if FACTS.contains(&question.number) {
            if self.answers.len() == MAX_ANSWERS {
                return Err(Failure::Other(format!("one invocation makes more than {MAX_ANSWERS} system calls")));
            }
            self.answers.push(Answer { question, thread, result, bytes: bytes.into() });
        }
        Ok(result)
    }
}
