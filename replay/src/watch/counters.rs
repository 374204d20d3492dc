//! Counts the events of one call. A replay repeats, so each event gets calls of its own: none shares a counter with
//! another, and no count is scaled.

use super::task::Calls;
use crate::arch;
use crate::worker::Replay;
use anyhow::Result;
use cere_dumps_format::dump::Entry;
use cere_process::Addr;
use cere_replay_protocol::watch::Event;
use nix::errno::Errno;
use perf_event_open_sys::bindings as perf;
use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

const EMPTY_CALLS: usize = 16;

struct Counter(File);

impl Counter {
    /// Of this thread, outside the kernel: that needs no privilege.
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
        // SAFETY: the kernel uses only `attributes`, and the descriptor is new.
        unsafe {
            let descriptor = Errno::result(perf_event_open_sys::perf_event_open(&mut attributes, 0, -1, -1, 0))?;
            Ok(Self(File::from_raw_fd(descriptor)))
        }
    }

    /// The count, and the time for which it has not been counting.
    fn read(&self) -> Result<(u64, u64)> {
        let mut words = [[0; 8]; 3];
        (&self.0).read_exact(words.as_flattened_mut())?;
        let [count, enabled, running] = words.map(u64::from_ne_bytes);
        Ok((count, enabled.saturating_sub(running)))
    }

    /// `None` if the counter missed a part of it.
    fn during<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<Option<u64>> {
        let before = self.read()?;
        action()?;
        let after = self.read()?;
        Ok((after.1 == before.1).then(|| after.0 - before.0))
    }
}

fn refusal(errno: Errno) -> String {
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

/// The median over the calls, less what a call of nothing counts; or why there is no count.
pub fn count(replay: &mut Replay, event: &Event, calls: Calls) -> Result<Result<u64, String>> {
    extern "C" fn nothing() {}
    let counter = match Counter::open(event) {
        Ok(counter) => counter,
        Err(errno) => return Ok(Err(refusal(errno))),
    };
    let entry = replay.dump.snapshot.entry;
    // SAFETY: the function uses no memory but the word that it returns through.
    let call_nothing = || unsafe { arch::call_region(&Entry { thunk: Addr::of(nothing as *const ()), ..entry }) };
    let empty = (0..EMPTY_CALLS).map(|_| counter.during(|| call_nothing().map_err(anyhow::Error::msg)));
    let overhead = empty.collect::<Result<Vec<_>>>()?.into_iter().flatten().min();

    let mut counts = Vec::new();
    for _ in 0..calls.repetitions {
        replay.prepare(calls.warmup)?;
        counts.extend(counter.during(|| replay.call(entry.thunk))?);
    }
    replay.verify(", while it was counted");
    counts.sort_unstable();
    let count = counts.get(counts.len() / 2).zip(overhead).map(|(count, overhead)| count.saturating_sub(overhead));
    Ok(count.ok_or_else(|| "the counter was in other use, or is on another kind of core: try taskset".into()))
}
