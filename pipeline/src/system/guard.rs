//! Keeps a command, and everything that it starts, from outliving `cere`, even when `cere` is killed.
//!
//! Between `cere` and each command stands a guard: a fork of `cere`, in a process group of its own, that adopts every
//! orphan below it. So a process cannot leave its sight by `setsid` or by a double fork. It reports how the command
//! ended, and stays for as long as any descendant does. When `cere` ends, the kernel tells the guard, which ends them all.
#![allow(unsafe_code)]

use nix::errno::Errno;
use nix::libc;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill, killpg};
use nix::unistd::{ForkResult, Pid, fork, getpid, getppid, setpgid};
use std::io::{PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The time between `SIGTERM` and `SIGKILL`, in which `make` removes a half-made target, and `mpirun` and `srun` end their remote ranks.
pub const GRACE: Duration = Duration::from_secs(1);

/// Where a guard says how its command ended.
pub struct Report(PipeReader);

pub struct Ended {
    pub status: ExitStatus,
    /// Whether the command has left processes running, which the guard stays for.
    pub has_survivors: bool,
}

impl Report {
    /// `None` if the guard was told to end first, or was killed.
    pub fn wait(mut self) -> Option<Ended> {
        let mut message = [0; 5];
        self.0.read_exact(&mut message).ok()?;
        let [status @ .., has_survivors] = message;
        Some(Ended { status: ExitStatus::from_raw(i32::from_ne_bytes(status)), has_survivors: has_survivors != 0 })
    }
}

/// Returns the guard, which has the command's pipes. It keeps `lock` open, and acts when this thread ends or on `SIGTERM`.
pub fn spawn(command: &mut Command, lock: Option<RawFd>) -> std::io::Result<(Child, Report)> {
    let (reader, writer) = std::io::pipe()?;
    let writer = Arc::new(writer);
    let cere = getpid();
    // A command keeps its closures. This one does nothing once the pipe is closed.
    let report = Arc::downgrade(&writer);
    let split = move || {
        let Some(report) = report.upgrade() else { return Ok(()) };
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        follow(cere, Signal::SIGTERM)?;
        prctl::set_child_subreaper(true)?;
        let guard = getpid();
        // SAFETY: this process has one thread.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            watch(child, &report, lock);
        }
        follow(guard, Signal::SIGKILL)?;
        setpgid(Pid::from_raw(0), Pid::from_raw(0))?;
        Ok(mask.thread_set_mask()?)
    };
    // SAFETY: the closure and the guard make system calls and allocate, which glibc allows after `fork`. They take no
    // lock that another thread of `cere` could have held.
    let guard = unsafe { command.process_group(0).pre_exec(split) }.spawn()?;
    Ok((guard, Report(reader)))
}

/// For a command that starts no others, and so needs no guard: it is killed when the thread that starts it ends.
pub fn tie(command: &mut Command) -> &mut Command {
    let cere = getpid();
    // SAFETY: the closure makes two system calls.
    unsafe { command.pre_exec(move || Ok(follow(cere, Signal::SIGKILL)?)) }
}

/// Has the kernel send us `signal` when `parent` ends, and fails if it has ended already.
fn follow(parent: Pid, signal: Signal) -> nix::Result<()> {
    prctl::set_pdeathsig(signal)?;
    if getppid() == parent { Ok(()) } else { Err(Errno::ESRCH) }
}

/// The life of a guard.
fn watch(command: Pid, mut report: &PipeWriter, lock: Option<RawFd>) -> ! {
    // `pkill cere` must leave the guard to do its work.
    let _ = prctl::set_name(c"guard");
    // SAFETY: this process never returns to the code that owns its descriptors.
    let close = |descriptor| _ = unsafe { libc::close(descriptor) };
    for descriptor in numbers_in("/proc/self/fd") {
        if descriptor != report.as_raw_fd() && Some(descriptor) != lock {
            close(descriptor);
        }
    }
    let events = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    let mut is_running = true;
    loop {
        let mut status = None;
        let has_children = reap(|child, how| {
            if is_running && child == command {
                status.get_or_insert(how);
            }
        });
        // The lock is closed before the report, so that it does not outlast a `cere` that ends at once.
        if !has_children && let Some(lock) = lock {
            close(lock);
        }
        if let Some(status) = status {
            let _ = report.write_all(&[&status.to_ne_bytes()[..], &[has_children.into()]].concat());
            is_running = false;
        }
        if !has_children || events.wait() != Ok(Signal::SIGCHLD) {
            break;
        }
    }
    end_descendants(Some(command).filter(|_| is_running));
    // SAFETY: the exit handlers and the buffers are `cere`'s.
    unsafe { libc::_exit(0) }
}

/// Collects the children that have ended. Returns whether any are left.
fn reap(mut ended: impl FnMut(Pid, i32)) -> bool {
    loop {
        let mut status = 0;
        // SAFETY: the kernel writes one integer.
        match unsafe { libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::__WALL) } {
            child @ 1.. => ended(Pid::from_raw(child), status),
            other => return other == 0,
        }
    }
}

/// Goes down a generation at a time: the children of one that has ended become ours.
fn end_descendants(group: Option<Pid>) {
    let mut warned = Vec::new();
    if let Some(group) = group {
        let _ = killpg(group, Signal::SIGTERM);
        warned.push(group);
    }
    let started = Instant::now();
    // One that belongs to another user, or hangs in the kernel, cannot be ended.
    while reap(|_, _| ()) && started.elapsed() < 10 * GRACE {
        for child in children() {
            if started.elapsed() > GRACE {
                let _ = kill(child, Signal::SIGKILL);
            } else if !warned.contains(&child) {
                warned.push(child);
                let _ = kill(child, Signal::SIGTERM);
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let parent = |process: i32| {
        // The name before the last bracket may hold anything.
        let line = std::fs::read(format!("/proc/{process}/stat")).ok()?;
        String::from_utf8_lossy(&line).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
    };
    numbers_in("/proc").filter(move |&process| parent(process) == Some(getpid().as_raw())).map(Pid::from_raw)
}

fn numbers_in(folder: &str) -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect::<Vec<_>>().into_iter()
}
