//! Counts the processor's events in one call.
//!
//! A replay can be repeated at will, so each event gets calls of its own. No event then shares a counter with another,
//! and no count has to be scaled.

use super::task::Calls;
use crate::arch;
use crate::replay::Replay;
use anyhow::Result;
use cere_dumps_format::dump::Entry;
use cere_process::Addr;
use cere_replay_protocol::watch::Event;
use nix::errno::Errno;
use perf_event_open_sys::bindings as perf;
use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

/// The cost of calling and counting is the least that this many calls of an empty function count.
const EMPTY_CALLS: usize = 16;

struct Counter(File);

struct Reading {
    count: u64,
    /// The time in which the kernel had taken the counter away.
    missed_nanoseconds: u64,
}

impl Counter {
    /// Counts this thread outside the kernel, which needs no privilege.
    fn open(event: &Event) -> Result<Self, Errno> {
        let mut attributes = perf::perf_event_attr {
            size: size_of::<perf::perf_event_attr>() as u32,
            type_: event.kind,
            config: event.config,
            read_format: (perf::PERF_FORMAT_TOTAL_TIME_ENABLED | perf::PERF_FORMAT_TOTAL_TIME_RUNNING).into(),
            ..Default::default()
        };
        attributes.set_exclude_kernel(1);
        attributes.set_exclude_hv(1);
        // SAFETY: The kernel uses only `attributes`, and the descriptor is new.
        unsafe {
            let descriptor = Errno::result(perf_event_open_sys::perf_event_open(&mut attributes, 0, -1, -1, 0))?;
            Ok(Self(File::from_raw_fd(descriptor)))
        }
    }

    fn read(&self) -> Result<Reading> {
        let mut words = [[0; 8]; 3];
        (&self.0).read_exact(words.as_flattened_mut())?;
        let [count, enabled, running] = words.map(u64::from_ne_bytes);
        Ok(Reading { count, missed_nanoseconds: enabled.saturating_sub(running) })
    }

    /// Returns the count during `action`, or `None` if the counter missed a part of it.
    fn during<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<Option<u64>> {
        let before = self.read()?;
        action()?;
        let after = self.read()?;
        let is_whole = after.missed_nanoseconds == before.missed_nanoseconds;
        Ok(is_whole.then(|| after.count - before.count))
    }
}

fn explain_refusal(errno: Errno) -> String {
    match errno {
        Errno::ENOENT | Errno::ENODEV | Errno::EOPNOTSUPP | Errno::EINVAL => {
            "this machine has no counter for it; a virtual one often has none at all".into()
        }
        Errno::EACCES | Errno::EPERM => {
            "the kernel refuses: it needs kernel.perf_event_paranoid at 2 or less, and in Docker --cap-add PERFMON"
                .into()
        }
        Errno::ENOSYS => "this kernel has no perf_event_open".into(),
        other => format!("perf_event_open failed: {}", other.desc()),
    }
}

/// Returns what a call of an empty function counts, or `None` if the counter missed every such call.
fn overhead(counter: &Counter, region: Entry) -> Result<Option<u64>> {
    extern "C" fn nothing() {}
    let entry = Entry { thunk: Addr::of(nothing as *const ()), ..region };
    // SAFETY: The function uses no memory but the word that it returns through.
    let call_nothing = || unsafe { arch::call_region(&entry) }.map_err(anyhow::Error::msg);
    let mut counts = Vec::new();
    for _ in 0..EMPTY_CALLS {
        counts.push(counter.during(call_nothing)?);
    }
    Ok(counts.into_iter().flatten().min())
}

/// Returns the median count of the calls, less the overhead. The inner error says why the event cannot be counted.
pub fn count(replay: &mut Replay, event: &Event, calls: Calls) -> Result<Result<u64, String>> {
    let counter = match Counter::open(event) {
        Ok(counter) => counter,
        Err(errno) => return Ok(Err(explain_refusal(errno))),
    };
    let overhead = overhead(&counter, replay.dump.snapshot.entry)?;
    let mut counts = Vec::new();
    for _ in 0..calls.repetitions {
        replay.prepare(calls.warmup)?;
        if let Some(count) = counter.during(|| replay.call(replay.thunk()))? {
            counts.push(count);
        }
    }
    replay.verify_with_remark(", while it was counted");
    match (cere_statistics::middle_pair(counts), overhead) {
        (Some((_, upper_median)), Some(overhead)) => Ok(Ok(upper_median.saturating_sub(overhead))),
        _ => Ok(Err("the counter was in other use, or is on another kind of core: try taskset".into())),
    }
}
