//! Gives a replayed region the answers that the captured one got when it asked the kernel for a fact.

use cere_process::questions::{Answer, Asked, Question};
use cere_process::{Addr, ForeignMemory, PAGE};
use std::collections::BTreeMap;

/// The answers that one thread got to one question, in order. There is at least one.
#[derive(Default)]
struct Series {
    answers: Vec<&'static Answer>,
    given: usize,
}

impl Series {
    /// Returns the next answer, or the last one again.
    fn next(&mut self) -> &'static Answer {
        let answer = self.answers[self.given.min(self.answers.len() - 1)];
        self.given += 1;
        answer
    }
}

/// The recorded answers, by question and by the number of the thread that asked.
pub struct Answers(BTreeMap<(Question, usize), Series>);

impl Answers {
    pub fn new(recorded: &'static [Answer]) -> Self {
        let mut all = BTreeMap::<_, Series>::new();
        for answer in recorded {
            all.entry((answer.question, answer.thread as usize)).or_default().answers.push(answer);
        }
        Self(all)
    }

    pub fn rewind(&mut self) {
        for series in self.0.values_mut() {
            series.given = 0;
        }
    }

    /// Writes the answer where the region wants it, and returns the system call's result. Returns `None` if the
    /// captured region never asked that question.
    ///
    /// A variant, or another number of threads, may ask more often or on another thread, and then gets an answer again.
    pub fn give(&mut self, asked: &Asked, thread: usize, memory: ForeignMemory) -> Option<i64> {
        let question = asked.question();
        let own = (question, thread);
        let candidates = if self.0.contains_key(&own) { own..=own } else { (question, 0)..=(question, usize::MAX) };
        let (_, series) = self.0.range_mut(candidates).next()?;
        let answer = series.next();
        // The application waited for the kernel's answer, so the replay asks too, and throws the new answer away.
        asked.ask_kernel(&mut [0; PAGE as usize]);
        if asked.destination() != Addr(0) {
            memory.write(asked.destination(), &answer.bytes);
        }
        Some(answer.result)
    }
}
