//! The processes that descend from one, as `/proc` shows them.
//!
//! A process group would be simpler to stop, but `mpirun` and `timeout` put their children into groups of their own.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::path::PathBuf;
use std::time::Duration;

const POLL: Duration = Duration::from_micros(50);

/// Whether this kernel lists a thread's children, which takes `CONFIG_PROC_CHILDREN`.
pub fn is_listed() -> bool {
    std::fs::exists("/proc/thread-self/children").unwrap_or(false)
}

/// The folder of each of a process's threads. A process that has ended has none.
fn threads(process: Pid) -> impl Iterator<Item = PathBuf> {
    let entries = std::fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

pub fn children(process: Pid) -> Vec<Pid> {
    let mut found = Vec::new();
    for thread in threads(process) {
        let list = std::fs::read_to_string(thread.join("children")).unwrap_or_default();
        found.extend(list.split_whitespace().filter_map(|number| number.parse().ok()).map(Pid::from_raw));
    }
    found
}

/// Visits each descendant of `root` before its own children are looked up, and returns them in that order.
fn walk(root: Pid, mut visit: impl FnMut(Pid)) -> Vec<Pid> {
    let mut found = children(root);
    let mut next = 0;
    while let Some(&process) = found.get(next) {
        visit(process);
        found.extend(children(process));
        next += 1;
    }
    found
}

pub fn descendants(root: Pid) -> Vec<Pid> {
    walk(root, |_| ())
}

/// How many of a process's threads compute, or wait for a core to compute on.
pub fn runnable_threads(process: Pid) -> usize {
    let is_runnable = |thread: &PathBuf| {
        let line = std::fs::read(thread.join("stat")).unwrap_or_default();
        // The state follows the name, which stands in brackets and may hold anything.
        line.rsplit(|&byte| byte == b')').next().is_some_and(|rest| rest.starts_with(b" R"))
    };
    threads(process).filter(is_runnable).count()
}

/// Returns when no descendant computes any more. A parent stops before its children, so it cannot start one unseen.
pub fn stop(root: Pid) -> Vec<Pid> {
    walk(root, |process| {
        while kill(process, Signal::SIGSTOP).is_ok() && runnable_threads(process) > 0 {
            std::thread::sleep(POLL);
        }
    })
}

/// Children go on before their parents, so that no parent finds its child stopped.
pub fn resume(stopped: &[Pid]) {
    for &process in stopped.iter().rev() {
        // It may have ended as it was being stopped.
        let _ = kill(process, Signal::SIGCONT);
    }
}

/// Kills every descendant.
pub fn end(root: Pid) {
    for process in stop(root) {
        let _ = kill(process, Signal::SIGKILL);
    }
}
