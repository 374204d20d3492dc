//! The system calls that a region may make and still be replayed: those that only rearrange its own memory.

use crate::sys::Result;
use crate::{Access, Addr, ForeignMemory, Span, SpanSet};
use serde::{Deserialize, Serialize};

/// Such a call, with only the arguments that a replay must match.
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
    /// The call succeeds and changes no memory. It is a hint, or it wakes the waiters of a futex, as every first `throw` does.
    Nothing,
}

/// The numbers of the calls that [`Call::decode`] may accept.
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

/// The threads of a team wait for each other by these calls. They make these in any number, so none is recorded.
pub const WAITS: [i64; 2] = [libc::SYS_futex, libc::SYS_sched_yield];

/// By these calls the OpenMP runtime moves its threads to cores of the capturing machine. The loader places them itself.
pub const PLACING: [i64; 2] = [libc::SYS_sched_getaffinity, libc::SYS_sched_setaffinity];

impl Call {
    /// Returns `None` for a call that reaches outside the process.
    pub fn decode(number: u64, [first, second, third, fourth, ..]: [u64; 6]) -> Option<Self> {
        let span = Span::at(Addr(first), second).whole_pages();
        match number as i64 {
            libc::SYS_brk => Some(Self::Break(Addr(first))),
            libc::SYS_mmap if is_private_and_anonymous(fourth as i32) => {
                Some(Self::Map { bytes: Addr(second).page_up().0, access: Access(third as u8) })
            }
            libc::SYS_munmap => Some(Self::Unmap(span)),
            libc::SYS_mremap => Some(Self::Remap { from: span, bytes: Addr(third).page_up().0 }),
            libc::SYS_mprotect => Some(Self::Protect(span, Access(third as u8))),
            libc::SYS_madvise => Self::of_advice(span, third as i32),
            libc::SYS_rt_sigprocmask => {
                Some(Self::SignalMask { how: first as i32, new: Addr(second), old: Addr(third) })
            }
            libc::SYS_futex if second as i32 & !libc::FUTEX_PRIVATE_FLAG == libc::FUTEX_WAKE => Some(Self::Nothing),
            _ => None,
        }
    }

    fn of_advice(span: Span, advice: i32) -> Option<Self> {
        match advice {
            libc::MADV_DONTNEED => Some(Self::Discard(span)),
            libc::MADV_NORMAL..=libc::MADV_WILLNEED | libc::MADV_FREE | libc::MADV_DONTFORK..=libc::MADV_COLD => {
                Some(Self::Nothing)
            }
            _ => None,
        }
    }
}

fn is_private_and_anonymous(flags: i32) -> bool {
    flags & (libc::MAP_TYPE | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB) == libc::MAP_PRIVATE | libc::MAP_ANONYMOUS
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
    /// Returns the pages that moving the break to `to` adds or removes. A break of zero only asks where the break is.
    pub fn heap_change(&self, to: Addr) -> HeapChange {
        let old = self.heap_end.page_up();
        let new = to.page_up();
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
            let given = memory.word(new) & !UNBLOCKABLE;
            self.blocked_signals = match how {
                libc::SIG_BLOCK => before | given,
                libc::SIG_UNBLOCK => before & !given,
                _ => given,
            };
        }
        if old.0 != 0 {
            memory.set_word(old, before);
        }
    }
}

/// Returns the addresses that these calls map, unmap or protect.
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

/// Turns a result into the form in which the kernel returns it.
pub fn raw(result: Result<u64>) -> i64 {
    result.map_or_else(|errno| -i64::from(errno.into_raw()), |value| value as i64)
}
