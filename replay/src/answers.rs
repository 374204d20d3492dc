//! Gives a replayed region the answers that the captured one got from the kernel.

use cere_process::questions::{Answer, Asked, Question};
use cere_process::{ForeignMemory, PAGE};
use std::collections::BTreeMap;

/// One thread's answers to one question, in order.
#[derive(Default)]
struct Series {
    answers: Vec<&'static Answer>,
    given: usize,
}

pub struct Answers(BTreeMap<(Question, usize), Series>);

impl Answers {
    pub fn new(recorded: &'static [Answer]) -> Self {
        let mut all = BTreeMap::<_, Series>::new();
        for answer in recorded {
            all.entry((answer.question, answer.thread as usize)).or_default().answers.push(answer);
        }
        Self(all)
    }

    /// Before each call of the region.
    pub fn rewind(&mut self) {
        self.0.values_mut().for_each(|series| series.given = 0);
    }

    /// The call's result, or `None` if the captured region never asked that. A variant or another number of threads may ask
    /// more often, or on another thread, and then gets an answer again.
    pub fn give(&mut self, asked: &Asked, thread: usize, memory: ForeignMemory) -> Option<i64> {
        let question = asked.question();
        let threads = if self.0.contains_key(&(question, thread)) { thread..=thread } else { 0..=usize::MAX };
        let (_, series) = self.0.range_mut((question, *threads.start())..=(question, *threads.end())).next()?;
        let answer = series.answers[series.given.min(series.answers.len() - 1)];
        series.given += 1;
        // The application waited for the kernel's answer, so the replay does too.
        asked.ask_kernel(&mut [0; PAGE as usize]);
        if asked.destination().0 != 0 {
            memory.write(asked.destination(), &answer.bytes);
        }
        Some(answer.result)
    }
}
