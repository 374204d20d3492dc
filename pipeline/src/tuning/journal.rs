//! A region's trials on disk, each appended as soon as it ends, so that no interruption loses one.

use super::Executor;
use crate::log::Progress;
use anyhow::{Context, Result};
use cere_dumps_format::envelope::{read_framed, write_framed};
use cere_tune::history::{Entry, Job, Outcome};
use std::fs::File;
use std::io::Seek;
use std::path::Path;

pub struct Journal {
    file: File,
    pub history: Vec<Entry>,
}

impl Journal {
    pub fn open(path: &Path, afresh: bool) -> Result<Self> {
        let open = || {
            std::fs::create_dir_all(path.parent().unwrap_or(path))?;
            let mut file = File::options().read(true).append(true).create(true).open(path)?;
            let (mut history, mut whole) = (Vec::new(), 0);
            while !afresh && let Some(entry) = read_framed(&mut file) {
                history.push(entry);
                whole = file.stream_position()?;
            }
            // A kill may have left half an entry.
            file.set_len(whole).map(|()| Self { file, history })
        };
        open().with_context(|| format!("cannot keep the measurements in {}", path.display()))
    }

    pub fn run(&mut self, executor: &mut dyn Executor, jobs: &[Job], progress: &Progress) -> Result<()> {
        let is_judged = |entry: &&Entry| entry.outcome != Outcome::Repeated;
        let timed = self.history.iter().filter(is_judged).filter_map(|entry| entry.code).collect();
        executor.run(jobs, &timed, &mut |entry| {
            write_framed(&mut self.file, &entry).context("cannot keep a measurement")?;
            progress.say(format!("Trial {}: {}", self.history.len() + 1, entry.job.cells.mid_end));
            self.history.push(entry);
            Ok(())
        })
    }
}
