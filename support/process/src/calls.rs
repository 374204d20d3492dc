//! The system calls that a region may make and still be replayed: those that only rearrange its own memory.

use crate::sys::Result;
use crate::{Access, Addr, ForeignMemory, Span, SpanSet};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Call {
    /// `brk`
    Break(Addr),
    /// `mmap` of private, anonymous memory.
    Map {
        bytes: u64,
        access: Access,
    },
    Unmap(Span),
    Remap {
        from: Span,
        bytes: u64,
    },
    Protect(Span, Access),
    /// `MADV_DONTNEED`
    Discard(Span),
    /// `rt_sigprocmask`. No signal reaches a replay, so the mask is only remembered.
    SignalMask {
        how: i32,
        new: Addr,
        old: Addr,
    },
    /// Succeeds and changes no memory: a hint, or waking the waiters of a futex, as every first `throw` does.
    Nothing,
}

/// The calls that [`Call::decode`] may take.
pub(crate) const NUMBERS: [i64; 8] = [
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
    libc::SYS_rt_sigprocmask,
    libc::SYS_futex,
];

/// How the threads of a team wait for each other. They make these in any number, so none is recorded.
pub const WAITS: [i64; 2] = [libc::SYS_futex, libc::SYS_sched_yield];

/// The OpenMP runtime moves its threads to cores of the capturing machine. The loader places them itself.
pub const PLACING: [i64; 2] = [libc::SYS_sched_getaffinity, libc::SYS_sched_setaffinity];

impl Call {
    /// `None` for a call that reaches outside the process.
    pub fn decode(number: u64, [a, b, c, d, ..]: [u64; 6]) -> Option<Self> {
        let span = Span::at(Addr(a), b).whole_pages();
        let kind = d as i32 & (libc::MAP_TYPE | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB);
        Some(match (number as i64, c as i32) {
            (libc::SYS_brk, _) => Self::Break(Addr(a)),
            (libc::SYS_mmap, _) if kind == libc::MAP_PRIVATE | libc::MAP_ANONYMOUS => {
                Self::Map { bytes: Addr(b).page_up().0, access: Access(c as u8) }
            }
            (libc::SYS_munmap, _) => Self::Unmap(span),
            (libc::SYS_mremap, _) => Self::Remap { from: span, bytes: Addr(c).page_up().0 },
            (libc::SYS_mprotect, _) => Self::Protect(span, Access(c as u8)),
            (libc::SYS_madvise, libc::MADV_DONTNEED) => Self::Discard(span),
            (libc::SYS_madvise, libc::MADV_NORMAL..=libc::MADV_WILLNEED | libc::MADV_FREE) => Self::Nothing,
            (libc::SYS_madvise, libc::MADV_DONTFORK..=libc::MADV_COLD) => Self::Nothing,
            (libc::SYS_rt_sigprocmask, _) => Self::SignalMask { how: a as i32, new: Addr(b), old: Addr(c) },
            (libc::SYS_futex, _) if b as i32 & !libc::FUTEX_PRIVATE_FLAG == libc::FUTEX_WAKE => Self::Nothing,
            _ => return None,
        })
    }
}

/// A call that the region made, and what it got back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recorded {
    pub call: Call,
    pub result: i64,
}

/// What the kernel would hold for the region, kept here because the real process is not the application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelState {
    pub heap_end: Addr,
    pub blocked_signals: u64,
}

/// How a move of the break changed the heap's pages.
pub enum HeapChange {
    Grew(Span),
    Shrank(Span),
    Same,
}

impl KernelState {
    /// Which pages moving the break to `to` adds or removes. Zero only asks where the break is.
    pub fn heap_change(&self, to: Addr) -> HeapChange {
        let (old, new) = (self.heap_end.page_up(), to.page_up());
        if to.0 == 0 || new == old {
            HeapChange::Same
        } else if new > old {
            HeapChange::Grew(Span::new(old, new))
        } else {
            HeapChange::Shrank(Span::new(new, old))
        }
    }

    /// Does what `rt_sigprocmask` does to memory. Both words must be accessible.
    pub fn mask_signals(&mut self, memory: ForeignMemory, how: i32, new: Addr, old: Addr) {
        const UNBLOCKABLE: u64 = 1 << (libc::SIGKILL - 1) | 1 << (libc::SIGSTOP - 1);
        let before = self.blocked_signals;
        if new.0 != 0 {
            let mut word = [0; 8];
            memory.read(Span::at(new, 8), |bytes| word.copy_from_slice(bytes));
            let given = u64::from_ne_bytes(word) & !UNBLOCKABLE;
            self.blocked_signals = match how {
                libc::SIG_BLOCK => before | given,
                libc::SIG_UNBLOCK => before & !given,
                _ => given,
            };
        }
        if old.0 != 0 {
            memory.write(old, &before.to_ne_bytes());
        }
    }
}

/// What these calls map and unmap.
pub fn disturbed_by(mut kernel: KernelState, calls: &[Recorded]) -> SpanSet {
    let mut disturbed = SpanSet::default();
    for recorded in calls.iter().filter(|recorded| recorded.result >= 0) {
        let result = Addr(recorded.result as u64);
        match recorded.call {
            Call::Break(_) => {
                if let HeapChange::Grew(span) | HeapChange::Shrank(span) = kernel.heap_change(result) {
                    disturbed.insert(span);
                }
                kernel.heap_end = result;
            }
            Call::Map { bytes, .. } => disturbed.insert(Span::at(result, bytes)),
            Call::Remap { from, bytes } => disturbed.extend([from, Span::at(result, bytes)]),
            Call::Unmap(span) | Call::Protect(span, _) | Call::Discard(span) => disturbed.insert(span),
            Call::SignalMask { .. } | Call::Nothing => {}
        }
    }
    disturbed
}

/// A result as the kernel returns it.
pub fn raw(result: Result<u64>) -> i64 {
    result.map_or_else(|errno| -i64::from(errno.into_raw()), |value| value as i64)
}
