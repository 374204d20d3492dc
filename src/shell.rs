//! Runs the user's commands, and everything else that must end when `cere` does.

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Output, Stdio};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};

const TAIL_LINES: usize = 15;
const INTERRUPTED: i32 = 130;

/// The process group that is running, or zero.
static GROUP: AtomicI32 = AtomicI32::new(0);

static UNDO: Mutex<Option<Command>> = Mutex::new(None);

/// The command that an interruption runs before `cere` ends. While this is held, an interruption waits.
pub fn hold_interruptions() -> MutexGuard<'static, Option<Command>> {
    UNDO.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Finished steps are on disk, and files are written atomically, so there is nothing to save.
pub fn end_children_when_interrupted() -> Result<()> {
    Ok(ctrlc::set_handler(|| {
        let mut held = hold_interruptions();
        held.take().into_iter().for_each(|mut undo| _ = undo.status());
        if let group @ 1.. = GROUP.load(SeqCst) {
            let _ = killpg(Pid::from_raw(group), Signal::SIGKILL);
        }
        crate::log::error("CERE", "interrupted; the steps that had finished are kept");
        std::process::exit(INTERRUPTED);
    })?)
}

/// Runs `command` in a process group of its own, with no input: every run must see the same.
pub fn finish(command: &mut Command) -> Result<Output> {
    let started = command.process_group(0).stdin(Stdio::null()).spawn();
    let child = started.with_context(|| format!("cannot start {}", command.get_program().display()))?;
    GROUP.store(child.id() as i32, SeqCst);
    let output = child.wait_with_output();
    GROUP.store(0, SeqCst);
    Ok(output?)
}

pub fn script(text: &str, folder: &Path) -> Command {
    let mut command = Command::new("/bin/sh");
    command.arg("-c").arg(text).current_dir(folder);
    command
}

/// Sends both of the command's outputs to `log`.
pub fn logged(command: &mut Command, log: &Path) -> Result<ExitStatus> {
    std::fs::create_dir_all(log.parent().unwrap_or(log))?;
    let file = std::fs::File::create(log).with_context(|| format!("cannot create {}", log.display()))?;
    Ok(finish(command.stdout(file.try_clone()?).stderr(file))?.status)
}

/// The end of a log, worded to follow an error.
pub fn tail(log: &Path) -> String {
    let mut bytes = Vec::new();
    let _ = std::fs::File::open(log).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(4096)))?;
        file.read_to_end(&mut bytes)
    });
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().map(|line| format!("\n    {line}")).collect();
    match lines.len() {
        0 => "It printed nothing.".into(),
        count => format!("The end of {}:{}", log.display(), lines[count.saturating_sub(TAIL_LINES)..].concat()),
    }
}
