//! Records a run's standard output and standard error, each by itself and both in one log.
//!
//! They are compared apart, because a message on one cuts into the other wherever a buffer happens to end. They go through
//! pipes, because a program that opens `/dev/stderr` would empty a regular file.

use anyhow::{Context, Result};
use std::fs::File;
use std::io::{PipeReader, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

/// A process that outlives the command keeps the pipes open, so we wait only this long for their end.
const PATIENCE: Duration = Duration::from_secs(1);

/// Where the two streams of the last run are, beside its `log`.
pub fn files(log: &Path) -> [PathBuf; 2] {
    ["last-run.stdout", "last-run.stderr"].map(|name| log.with_file_name(name))
}

pub struct Recording(Receiver<()>);

impl Recording {
    pub fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let create = |path: &Path| File::create(path).with_context(|| format!("cannot create {}", path.display()));
        let both = create(log)?;
        let (at_work, ended) = channel();
        let [stdout, stderr] = files(log).map(|path| -> Result<_> {
            // An earlier run's server may still be writing to the old file.
            super::files::remove_if_there(&path)?;
            let copies = [create(&path)?, both.try_clone()?];
            let (reader, writer) = std::io::pipe()?;
            let at_work = at_work.clone();
            std::thread::spawn(move || copy(reader, copies, at_work));
            Ok(writer)
        });
        command.stdout(stdout?).stderr(stderr?);
        Ok(Self(ended))
    }

    /// Call it once the command has ended.
    pub fn finish(self, command: &mut Command) {
        // The command holds the pipes' other ends.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let _ = self.0.recv_timeout(PATIENCE);
    }
}

/// After a failed write it goes on reading, so that the program is not held up. The caller checks for a full disk.
fn copy(mut pipe: PipeReader, mut copies: [File; 2], _at_work: Sender<()>) {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(length @ 1..) = pipe.read(&mut buffer) {
        for file in &mut copies {
            let _ = file.write_all(&buffer[..length]);
        }
    }
}
