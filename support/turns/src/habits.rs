//! How a program spends an ordinary run, which decides how it can be timed.
//!
//! The run's threads are looked at a few hundred times a second. One that waits for a core counts as computing, so the
//! answer does not depend on how busy the machine is.

use crate::family;
use nix::unistd::{Pid, getpid};
use std::collections::BTreeSet;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

const PERIOD: Duration = Duration::from_millis(5);
/// The list of connections is slow to read, so only every so many samples look at it.
const SAMPLES_BETWEEN_CONNECTIONS: usize = 40;
/// With more waiting than this share of the run, the waiting's own scatter would matter to the interval.
const MAX_WAITING_SHARE: f64 = 0.1;
/// With more threads at work than this on average, processor time no longer tells how long the run takes.
const MAX_SERIAL_THREADS: f64 = 1.05;

/// What was seen of one ordinary run.
#[derive(Clone, Debug, Default)]
pub struct Habits {
    seconds: f64,
    /// The samples in which the run had any process.
    samples: usize,
    /// The samples in which at least one of its threads computed.
    busy_samples: usize,
    /// The threads that computed, summed over the samples.
    busy_threads: usize,
    uses_other_machines: bool,
    leaves_processes: bool,
}

impl Habits {
    /// Watches the programs that `run` starts, each below a parent as [`crate::Programs::start`] describes.
    pub fn observe<T>(run: impl FnOnce() -> T) -> (T, Self) {
        let (running, ended) = channel::<()>();
        let earlier = family::children(getpid());
        let started_since = move || -> Vec<Pid> {
            family::children(getpid()).into_iter().filter(|one| !earlier.contains(one)).collect()
        };
        let watch = move || {
            let started = Instant::now();
            let mut habits = Self::default();
            while ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                habits.sample(started_since());
            }
            habits.seconds = started.elapsed().as_secs_f64();
            habits.leaves_processes = started_since().into_iter().any(has_children);
            habits
        };
        std::thread::scope(|scope| {
            let watcher = scope.spawn(watch);
            let result = run();
            drop(running);
            (result, watcher.join().expect("watching does not panic"))
        })
    }

    fn sample(&mut self, children: Vec<Pid>) {
        // The children themselves only start the program and wait for it.
        let processes: Vec<_> = children.into_iter().flat_map(family::descendants).collect();
        if processes.is_empty() {
            return;
        }
        let threads: usize = processes.iter().copied().map(family::runnable_threads).sum();
        self.samples += 1;
        self.busy_samples += usize::from(threads > 0);
        self.busy_threads += threads;
        if self.samples.is_multiple_of(SAMPLES_BETWEEN_CONNECTIONS) {
            self.uses_other_machines |= is_connected_elsewhere(&processes);
        }
    }

    pub fn seconds(&self) -> f64 {
        self.seconds
    }

    pub(crate) fn is_parallel(&self) -> bool {
        self.busy_threads as f64 > MAX_SERIAL_THREADS * self.busy_samples as f64
    }

    fn waiting_share(&self) -> f64 {
        (self.samples - self.busy_samples) as f64 / self.samples.max(1) as f64
    }

    /// The time in which none of the run's threads computed.
    pub(crate) fn waiting_seconds(&self) -> f64 {
        self.waiting_share() * self.seconds
    }

    /// Why turns would give this program a false time, if they would.
    pub(crate) fn obstacle_to_turns(&self) -> Option<String> {
        if !family::is_listed() {
            Some("this kernel does not list a process's children".into())
        } else if self.uses_other_machines {
            Some("the run works with another machine, which cannot be stopped".into())
        } else if self.leaves_processes {
            Some("the run leaves a process behind".into())
        } else if self.waiting_share() > MAX_WAITING_SHARE {
            Some(format!("the run waits for {:.0}% of its time", 100.0 * self.waiting_share()))
        } else {
            None
        }
    }
}

fn has_children(process: Pid) -> bool {
    !family::children(process).is_empty()
}

fn is_connected_elsewhere(processes: &[Pid]) -> bool {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| std::fs::read_to_string(path).unwrap_or_default());
    let remote: BTreeSet<_> = tables.iter().flat_map(|table| table.lines()).filter_map(remote_socket).collect();
    let descriptors = |process: &Pid| std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let mut targets = processes.iter().flat_map(descriptors).filter_map(|entry| entry.path().read_link().ok());
    targets.any(|target| remote.contains(&*target.to_string_lossy()))
}

/// For a line of `/proc/net/tcp` that is a connection to another address, the socket's name in `/proc/PID/fd`.
fn remote_socket(line: &str) -> Option<String> {
    const ESTABLISHED: &str = "01";
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, local, remote, state, _, _, _, _, _, inode, ..] = fields[..] else { return None };
    let is_elsewhere = local.split(':').next() != remote.split(':').next();
    (state == ESTABLISHED && is_elsewhere).then(|| format!("socket:[{inode}]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_established_connection_to_another_address_is_remote() {
        let line = |remote: &str, state: &str| {
            format!("3: 0A0200C0:9C40 {remote} {state} 00000000:00000000 00:00000000 00000000 1000 0 4711 1 0 20")
        };
        assert_eq!(remote_socket(&line("0B0200C0:0016", "01")), Some("socket:[4711]".into()));
        assert_eq!(remote_socket(&line("0A0200C0:0016", "01")), None);
        assert_eq!(remote_socket(&line("00000000:0000", "0A")), None);
    }
}
