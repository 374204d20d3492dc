//! Runs the tools of one compilation in a temporary folder, under a time limit.

use anyhow::{Context, Result, bail};
use cere_pipeline::system::guard;
use cere_pipeline::toolchain::LLVM_MAJOR;
use nix::sys::signal::Signal;
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const POLLING_PAUSE: Duration = Duration::from_millis(2);
const MAX_REASON_LETTERS: usize = 300;

pub struct Workspace(TempDir);

impl Workspace {
    pub fn new() -> Result<Self> {
        tempfile::tempdir().map(Self).context("cannot make a temporary folder: set TMPDIR to a writable one")
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    /// Returns all that the last tool has printed.
    pub fn output(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&std::fs::read(self.path("log"))?).into())
    }

    /// Runs one tool, here unless it has a folder already. The inner error is the tool's own reason for failing.
    pub fn run(&self, tool: &mut Command) -> Result<Result<(), String>> {
        self.run_within(TIME_LIMIT, tool)
    }

    pub fn run_within(&self, limit: Duration, tool: &mut Command) -> Result<Result<(), String>> {
        let log = File::create(self.path("log"))?;
        guard::tie(tool);
        if tool.get_current_dir().is_none() {
            tool.current_dir(&self.0);
        }
        tool.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let child = match tool.spawn() {
            Ok(child) => child,
            Err(error) => {
                let name = tool.get_program().display();
                return Ok(Err(format!(
                    "cannot run {name} ({error}): install llvm-{LLVM_MAJOR} and clang-{LLVM_MAJOR}"
                )));
            }
        };
        let Some(status) = wait_or_kill(child, limit)? else {
            return Ok(Err(format!("the compiler did not finish in {} s", limit.as_secs())));
        };
        if status.success() {
            return Ok(Ok(()));
        }
        // Ctrl-C reaches the compiler too, and is no verdict on the flags.
        let from_outside = [Signal::SIGINT, Signal::SIGKILL, Signal::SIGTERM].map(|signal| Some(signal as i32));
        if from_outside.contains(&status.signal()) {
            bail!("the compiler was stopped ({status})");
        }
        let reason = first_complaint(&self.output()?);
        Ok(Err(reason.unwrap_or_else(|| format!("the compiler failed ({status})"))))
    }
}

/// Returns `None` if the child ran past the time limit.
fn wait_or_kill(mut child: Child, limit: Duration) -> Result<Option<ExitStatus>> {
    let started = Instant::now();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        if started.elapsed() > limit {
            child.kill()?;
            child.wait()?;
            return Ok(None);
        }
        std::thread::sleep(POLLING_PAUSE);
    }
}

fn first_complaint(output: &str) -> Option<String> {
    let is_noise = |line: &str| line.trim().is_empty() || line.contains("warning:") || line.contains("PLEASE submit");
    let first_error = output.lines().find(|line| line.contains("error:"));
    let line = first_error.or_else(|| output.lines().find(|line| !is_noise(line)))?;
    Some(line.chars().take(MAX_REASON_LETTERS).collect())
}
