//! Programs that are shell scripts, and that write none of each other's files.

use crate::{Habits, Precision, Programs, Timing};
use anyhow::{Result, ensure};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Instant;

pub struct Scripts(Vec<Script>);

struct Script {
    text: String,
    shell: Command,
}

impl Scripts {
    /// Each script comes with a function that prepares its shell, for example with a folder or a variable.
    pub fn new<'a>(scripts: impl IntoIterator<Item = (&'a str, impl FnOnce(&mut Command))>) -> Self {
        let mut commands = Vec::new();
        for (script, prepare) in scripts {
            let mut shell = Command::new("sh");
            // The outer shell is the parent that is never stopped, so it must not replace itself with the script.
            shell.args(["-c", r#"sh -c "$0"; exit $?"#, script]).stdin(Stdio::null()).stdout(Stdio::null());
            prepare(&mut shell);
            commands.push(Script { text: script.to_owned(), shell });
        }
        Self(commands)
    }

    /// Runs each script once to learn its habits, and then compares them.
    pub fn compare(&mut self, precision: Precision) -> Result<Timing> {
        let mut all_habits = Vec::new();
        for program in 0..self.count() {
            let (outcome, habits) = Habits::observe(|| self.run_alone(program));
            outcome?;
            all_habits.push(habits);
        }
        crate::compare(self, &all_habits, precision)
    }
}

impl Programs for Scripts {
    fn count(&self) -> usize {
        self.0.len()
    }

    fn run_alone(&mut self, program: usize) -> Result<f64> {
        let started = Instant::now();
        let status = self.start(program)?.wait()?;
        let seconds = started.elapsed().as_secs_f64();
        self.conclude(program, status)?;
        Ok(seconds)
    }

    fn start(&mut self, program: usize) -> Result<Child> {
        Ok(self.0[program].shell.spawn()?)
    }

    fn conclude(&mut self, program: usize, status: ExitStatus) -> Result<()> {
        ensure!(status.success(), "`{}` failed ({status})", self.0[program].text);
        Ok(())
    }
}
