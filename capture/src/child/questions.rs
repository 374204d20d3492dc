//! Answers the questions that a tracked region puts to the kernel, as they would have been answered in the application.

use super::job::Ids;
use super::tracker::Tracker;
use cere_dumps_format::dump::Failure;
use cere_process::questions::{Answer, Asked, FACTS};
use cere_process::{ForeignMemory, PAGE, Span};

const MAX_ANSWERS: usize = 1 << 20;

pub struct Questions {
    memory: ForeignMemory,
    ids: Ids,
    /// The answers that a replay must be given again. Readings of a clock are not among them.
    pub answers: Vec<Answer>,
}

impl Questions {
    pub fn new(memory: ForeignMemory, ids: Ids) -> Self {
        Self { memory, ids, answers: Vec::new() }
    }

    /// Returns the call's result. `thread` is the asking thread's number in its team.
    pub fn answer(&mut self, asked: Asked, thread: u32, tracker: &mut Tracker) -> Result<i64, Failure> {
        let question = asked.question();
        let destination = asked.destination();
        let thread_id = self.ids.threads[thread as usize];
        let mut room = [0; PAGE as usize];
        let (result, bytes) = match question.number {
            libc::SYS_getpid => (self.ids.process as i64, &[][..]),
            libc::SYS_getppid => (self.ids.parent as i64, &[][..]),
            libc::SYS_gettid => (thread_id as i64, &[][..]),
            _ => asked.on_behalf_of(thread_id).ask_kernel(&mut room),
        };
        if !bytes.is_empty() {
            tracker.load(Span::at(destination, bytes.len() as u64))?;
            self.memory.write(destination, bytes);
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
