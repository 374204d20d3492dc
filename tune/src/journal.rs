//! Keeps a region's trials on disk. Each is appended as soon as it ends, so that no interruption loses one.

use crate::executor::Executor;
use anyhow::{Context, Result};
use cere_console::log::Progress;
use cere_dumps_format::envelope::{read_framed, write_framed};
use cere_pipeline::Reuse;
use cere_search::history::{Entry, Job, Outcome};
use std::fs::File;
use std::io::Seek;
use std::path::Path;

pub struct Journal {
    file: File,
    pub history: Vec<Entry>,
}

impl Journal {
    pub fn open(path: &Path, reuse: Reuse) -> Result<Self> {
        Self::read(path, reuse).with_context(|| format!("cannot keep the measurements in {}", path.display()))
    }

    fn read(path: &Path, reuse: Reuse) -> std::io::Result<Self> {
        std::fs::create_dir_all(path.parent().unwrap_or(path))?;
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        let mut history = Vec::new();
        let mut intact_bytes = 0;
        if reuse == Reuse::Allowed {
            while let Some(entry) = read_framed(&mut file) {
                history.push(entry);
                intact_bytes = file.stream_position()?;
            }
        }
        // A kill may have left half an entry.
        file.set_len(intact_bytes)?;
        Ok(Self { file, history })
    }

    /// Has `executor` run the jobs, and adds their entries.
    pub fn run(&mut self, executor: &mut dyn Executor, jobs: &[Job], progress: &Progress) -> Result<()> {
        let with_result = self.history.iter().filter(|entry| entry.outcome != Outcome::Repeated);
        let timed = with_result.filter_map(|entry| entry.code).collect();
        executor.run(jobs, &timed, &mut |entry| {
            write_framed(&mut self.file, &entry).context("cannot keep a measurement")?;
            progress.say(format!("Trial {}: {}", self.history.len() + 1, entry.job.cells.mid_end));
            self.history.push(entry);
            Ok(())
        })
    }
}
