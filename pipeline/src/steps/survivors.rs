//! The processes of a run, wherever they have gone: a daemon leaves its process group and its parent, and keeps its
//! environment.

use crate::log;
use cere_dumps_format::plan::RUN_FOLDER;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

pub const POLL: Duration = Duration::from_millis(20);
/// A process that has not computed for this long is taken for a server, which may never end.
const IDLE: Duration = Duration::from_secs(2);
/// Between `SIGTERM` and `SIGKILL`.
const GRACE: Duration = Duration::from_secs(2);

/// Each with the ticks that it has computed.
fn of_run(folder: &Path) -> Vec<(Pid, u64)> {
    let mark = [RUN_FOLDER.as_bytes(), b"=", folder.as_os_str().as_bytes()].concat();
    let describe = |entry: std::fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        std::fs::read(entry.path().join("environ")).ok()?.split(|&byte| byte == 0).find(|line| *line == mark)?;
        // The name before the last bracket may hold anything.
        let state = String::from_utf8_lossy(&std::fs::read(entry.path().join("stat")).ok()?).into_owned();
        let times = state.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        Some((Pid::from_raw(id), times.filter_map(|ticks| ticks.parse::<u64>().ok()).sum()))
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(describe).collect()
}

/// After the run command has ended: waits for as long as what it left behind computes.
pub fn wait(folder: &Path, module: &str, is_enough: impl Fn() -> bool) {
    let (mut last, mut changed, mut told) = (Vec::new(), Instant::now(), false);
    let started = changed;
    while let now @ [_, ..] = &of_run(folder)[..]
        && changed.elapsed() < IDLE
        && !is_enough()
    {
        if now != last {
            (last, changed) = (now.to_vec(), Instant::now());
        }
        if started.elapsed() > IDLE && !std::mem::replace(&mut told, true) {
            log::info(module, format_args!("Waiting for process {}, which outlives the run command", now[0].0));
        }
        std::thread::sleep(POLL);
    }
}

pub fn end(folder: &Path) {
    let (started, mut warned) = (Instant::now(), Vec::new());
    while let now @ [_, ..] = &of_run(folder)[..]
        && started.elapsed() < 3 * GRACE
    {
        for &(process, _) in now {
            if started.elapsed() > GRACE {
                let _ = kill(process, Signal::SIGKILL);
            } else if !warned.contains(&process) {
                warned.push(process);
                let _ = kill(process, Signal::SIGTERM);
            }
        }
        std::thread::sleep(POLL);
    }
}
